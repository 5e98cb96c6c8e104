"""A sweep as a Slurm job array, through submitit."""

import logging
import math
import pickle
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from attn_research.core.errors import UserError, log, require
from attn_research.core.specs import parse_settings
from attn_research.runs.config import RunConfig
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps.groups import Group, Grouping
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.portability import check_portable, pickled
from attn_research.sweeps.schedule import JobQueue
from attn_research.training import process
from attn_research.training.stopping import Interrupted

_MOST_TIMEOUTS = 1000  # a long run may need many time limits' worth of queue
_LONGEST_POLL = 60.0  # seconds
_NEED_NO_VALUE = (
    "contiguous exclusive get-user-env hold nice no-kill overcommit oversubscribe propagate reboot "
    "requeue spread-job use-min-nodes"
)


@dataclass(frozen=True)
class _Task:
    job: Job

    def __reduce__(self) -> tuple[Any, ...]:
        """submitit has its own pickler, so it is handed what ours has made of the job."""
        return _task_of, (pickled(self.job),)

    def __call__(self) -> None:
        process.keep_freed_memory()
        process.quieten_libraries()
        log.addHandler(logging.StreamHandler())
        try:
            if Group((self.job,), lanes=1).run(ProgressDisplay().watcher(self.job.name)):
                log.info("another process is training %s", self.job.folder)
        except Interrupted as stopped:
            log.info("%s", stopped)
            if stopped.signal == signal.SIGUSR2:  # the time limit is near: submitit requeues
                signal.raise_signal(signal.SIGUSR2)
            # After SIGTERM Slurm itself requeues a preempted job. No result is left behind.
            logging.shutdown()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """The run folder holds the state, so the task is simply submitted again."""
        return submitit.helpers.DelayedSubmission(self)


def _task_of(job: bytes) -> _Task:
    return _Task(pickle.loads(job))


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


@dataclass(frozen=True)
class Slurm:
    options: Mapping[str, str | bool]  # sbatch's, without their dashes
    workers: int | None = None
    cores = None
    grouping = Grouping()

    def check(self, mesh: str | None, configs: list[RunConfig]) -> None:
        require(bool(shutil.which("sbatch")), "--executor slurm needs sbatch, which is not on PATH")
        require("time" in self.options, "give a time limit, such as --slurm time=4:00:00")
        minutes(str(self.options["time"]))
        for name in {"nodes", "ntasks", "ntasks-per-node", "array"} & self.options.keys():
            require(
                name != "array" and self.options[name] == "1",
                f"--slurm {name} is not for a sweep, whose runs are one task each",
            )
        check_portable(configs)

    def run(self, queue: JobQueue, out: Path) -> None:
        """One array at a time, so that `workers` limits them all."""
        while jobs := queue.new_jobs():
            _wait(self._submit(jobs, out), queue)

    def _submit(self, jobs: list[Job], out: Path) -> list[tuple[submitit.Job, Job]]:
        executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_MOST_TIMEOUTS)
        options = dict(self.options)
        cpus = options.get("cpus-per-task")  # which srun did not inherit from 22.05 to 23.11
        executor.update_parameters(
            job_name=options.pop("job-name", "attn"),
            time=minutes(str(options.pop("time"))),
            array_parallelism=self.workers or len(jobs),
            setup=[f"export PYTHONPATH={shlex.quote(process.python_path())}"],
            srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],
            additional_parameters=options | {"requeue": True, "ntasks": 1},  # for gpus-per-task
        )
        try:
            with executor.batch():
                submitted = [(executor.submit(_Task(job)), job) for job in jobs]
        except FailedJobError as error:
            raise UserError(f"sbatch refused the jobs: {error}") from None
        log.info(
            "submitted %s; their logs are in %s. They go on if this command is stopped",
            ", ".join(sorted({handle.job_id.split("_")[0] for handle, _ in submitted})),
            out / "slurm",
        )
        return submitted


def _queued(ids: set[str]) -> set[str] | None:
    """Those that Slurm still has waiting or running; None if it does not answer.

    submitit's own states come from sacct, which a cluster without accounting lacks.
    """
    query = ["squeue", "--all", "--noheader", "--array", "--me", "--format=%i"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    return ids & set(listing.stdout.split()) if listing.returncode == 0 else None


def _wait(submitted: list[tuple[submitit.Job, Job]], queue: JobQueue) -> None:
    waiting = {handle.job_id: (handle, job) for handle, job in submitted}
    started = time.monotonic()
    while waiting:
        time.sleep(min(_LONGEST_POLL, 1 + (time.monotonic() - started) / 20))
        if (queued := _queued(set(waiting))) is None:
            continue
        for id_ in waiting.keys() - queued:
            handle, job = waiting.pop(id_)
            record = job.record
            if record is None or record.status in ("running", "interrupted"):
                job.record_failure(f"Slurm job {id_} ended early; see {handle.paths.stderr.name}")
            queue.ended(job)
