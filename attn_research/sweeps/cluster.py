"""Any tasks as a Slurm job array, through submitit. This needs no JAX."""

import math
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError

from attn_research.core.errors import UserError, log, require
from attn_research.core.specs import parse_settings
from attn_research.training import process

Options = Mapping[str, str | bool]  # sbatch's, without their dashes
_MOST_TIMEOUTS = 1000  # a long run may need many time limits' worth of queue
_LONGEST_POLL = 60.0  # seconds
_NEED_NO_VALUE = (
    "contiguous exclusive get-user-env hold nice no-kill overcommit oversubscribe propagate reboot "
    "requeue spread-job use-min-nodes"
)


def parse_options(words: Iterable[str]) -> dict[str, str | bool]:
    options: dict[str, str | bool] = {}
    for word in words:
        alone = word.replace("_", "-") in _NEED_NO_VALUE.split()
        options |= {word: True} if alone else parse_settings([word], flag="--slurm")
    return {name.replace("_", "-"): value for name, value in options.items()}


def minutes(limit: str) -> int:
    """submitit needs a number, and fails only once the limit is reached if it has none."""
    match = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", limit)
    if match is None:
        raise UserError(f"--slurm time looks like 90, 4:00:00 or 2-12, not {limit!r}")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(match[1] or 0) + sum(map(math.prod, zip(parts, units, strict=False)))
    require(seconds >= 300, f"--slurm time={limit} is under 5 minutes, too short to save and stop")
    return math.ceil(seconds / 60)


def check_options(options: Options) -> None:
    require(bool(shutil.which("sbatch")), "--executor slurm needs sbatch, which is not on PATH")
    require("time" in options, "give a time limit, such as --slurm time=4:00:00")
    minutes(str(options["time"]))
    for name in {"nodes", "ntasks", "ntasks-per-node", "array"} & options.keys():
        require(
            name != "array" and options[name] == "1",
            f"--slurm {name} is not for a sweep, whose runs are one task each",
        )


def run_array(
    tasks: Sequence[Callable[[], None]], options: Options, at_once: int | None, out: Path
) -> Iterator[tuple[int, str]]:
    """Yields each task's index as it leaves the queue, and what to say if it left no result."""
    handles = _submit(tasks, options, at_once, out)
    waiting, started = {x.job_id: n for n, x in enumerate(handles)}, time.monotonic()
    while waiting:
        time.sleep(min(_LONGEST_POLL, 1 + (time.monotonic() - started) / 20))
        if (queued := _queued(set(waiting))) is None:
            continue
        for id_ in waiting.keys() - queued:
            index = waiting.pop(id_)
            yield index, f"Slurm job {id_} ended early; see {handles[index].paths.stderr.name}"


def _submit(
    tasks: Sequence[Callable[[], None]], options: Options, at_once: int | None, out: Path
) -> list[submitit.Job]:
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_MOST_TIMEOUTS)
    options = dict(options)
    cpus = options.get("cpus-per-task")  # which srun did not inherit from 22.05 to 23.11
    executor.update_parameters(
        job_name=options.pop("job-name", "attn"),
        time=minutes(str(options.pop("time"))),
        array_parallelism=at_once or len(tasks),
        setup=[f"export PYTHONPATH={shlex.quote(process.python_path())}"],
        srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],
        additional_parameters=options | {"requeue": True, "ntasks": 1},  # for gpus-per-task
    )
    try:
        with executor.batch():
            handles = list(map(executor.submit, tasks))
    except FailedJobError as error:
        raise UserError(f"sbatch refused the jobs: {error}") from None
    log.info(
        "submitted %s; their logs are in %s. They go on if this command is stopped",
        ", ".join(sorted({handle.job_id.split("_")[0] for handle in handles})),
        out / "slurm",
    )
    return handles


def _queued(ids: set[str]) -> set[str] | None:
    """Those that Slurm still has waiting or running; None if it does not answer.

    submitit's own states come from sacct, which a cluster without accounting lacks.
    """
    query = ["squeue", "--all", "--noheader", "--array", "--me", "--format=%i"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return ids & set(listing.stdout.split()) if listing.returncode == 0 else None
