"""The trial of programs: each run that `next_runs` asks for, and then the report."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from attn_research.core.errors import UserError, describe, log, require
from attn_research.core.files import local_path
from attn_research.programs.folder import BASE, declare
from attn_research.programs.program import Program, dials_of, programs_of
from attn_research.programs.run import ProgramRun
from attn_research.runs.record import FILE
from attn_research.runs.sweep_folder import layout
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.runs.sweep_folder.results import result_of
from attn_research.text.metrics.measures import PPL
from attn_research.training.stopping import Interrupted, stop_requests
from attn_research.trial import Plan, RunKey, next_runs
from attn_research.trial.plan import MAX_SEEDS, PENDING

if TYPE_CHECKING:
    from attn_research.report.result import Report


def run_trial(
    base: str | Callable[..., Any],
    changes: Mapping[str, str | Callable[..., Any]],
    *,
    out: str | os.PathLike[str],
    tune: Mapping[str, float] | None = None,
    max_seeds: int = MAX_SEEDS,
    workers: int | None = None,
    timeout: float | None = None,
    slurm: Mapping[str, str | bool] | None = None,
) -> "Report":
    """Tunes, seeds and judges any programs that give a loss, and returns the report.

    Args:
        base: A function that takes `seed` and `rate` by name, and returns its loss in nats. Or a
            command with {seed} and {rate} in it, whose last line of output is that loss.
        changes: By name, more of the same, to compare with the base.
        out: The folder. The same call goes on from what it holds.
        tune: Where each search starts, such as {"rate": 3e-3, "decay": 0.1}.
        max_seeds: The most seeds that a row is judged on.
        workers: Runs at a time; by default 1, or on Slurm all.
        timeout: The seconds after which a run has failed.
        slurm: Options for sbatch, such as {"time": "4:00:00"}, to make each run a job.

    Examples:
        >>> def loss(seed, rate, width=1):
        ...     luck = np.random.default_rng([seed, width]).normal(0, 0.002)
        ...     return 3 / width**0.05 + 0.1 * np.log(rate / 0.01) ** 2 + luck
        >>> wider = {"wider": lambda seed, rate: loss(seed, rate, width=2)}
        >>> report = run_trial(loss, wider, out="runs/wider", tune={"rate": 0.01})
        >>> report.as_dict()["differences"][0]["verdict"]
        'better'
    """
    require(isinstance(changes, Mapping) and bool(changes), "name at least one change, in a dict")
    require(BASE not in changes, "the base is always run; give the change another name")
    require(max_seeds >= 2, f"--max-seeds must be at least 2 for a verdict, not {max_seeds}")
    require(workers is None or workers >= 1, f"--workers must be at least 1, not {workers}")
    require(timeout is None or timeout > 0, f"--timeout must be above 0, not {timeout}")
    programs = programs_of({BASE: base, **changes}, tune := tune or {})
    in_process = (workers or 1) == 1 and timeout is None and slurm is None
    if slurm is not None:
        from attn_research.sweeps import cluster

        cluster.check_options(slurm)
    if not in_process:
        _check_portable(programs)
    outline = declare(folder := local_path(out), programs, dials_of(programs, tune))
    plan = dataclasses.replace(
        outline.plan(), rows=list(programs), measures=[PPL], max_seeds=max_seeds
    )
    queue = _RunQueue(plan, programs, folder, timeout, in_process)
    if slurm is not None:
        while runs := queue.new_runs():
            for run in (x for x in runs if (record := x.record) and not record.finished):
                (run.folder / FILE).unlink(missing_ok=True)  # or it would pass for a new failure
            for index, if_cut_short in cluster.run_array(runs, slurm, workers, folder):
                if runs[index].record is None:
                    runs[index].write(status="failed", error=if_cut_short)
                queue.ended(runs[index])
    elif in_process and any(program.function for program in programs.values()):
        for run in queue.one_by_one():
            run()
            queue.ended(run)
    else:
        _in_threads(queue, workers or 1)
    queue.check_base()
    from attn_research.report.write import report_on  # which is slow to import

    return report_on(folder)


def _check_portable(programs: Mapping[str, Program]) -> None:
    for row, program in programs.items():
        try:
            cloudpickle.dumps(program)
        except Exception as error:  # pickling runs the objects' own code
            raise UserError(
                f"{row} cannot be sent to another process ({describe(error)}), as workers, a "
                "timeout and Slurm need"
            ) from None


class _RunQueue:
    """Hands out each run that the trial needs once. One that failed before is tried again."""

    def __init__(
        self,
        plan: Plan,
        programs: Mapping[str, Program],
        folder: Path,
        timeout: float | None,
        in_process: bool,
    ) -> None:
        self._plan, self._programs, self._folder = plan, programs, folder
        self._timeout, self._in_process = timeout, in_process
        self._results = {
            key: result_of(record, [PPL])
            for key, record in read_sweep([folder]).declared_runs().items()
            if record.finished or key.row not in programs
        }
        self._keys: dict[Path, RunKey] = {}
        self._count, self._errors = 0, dict[str, str]()

    def new_runs(self) -> list[ProgramRun]:
        keys = [x for x in next_runs(self._plan, self._results) if x not in self._results]
        self._results |= dict.fromkeys(keys, PENDING)
        return list(map(self._run, keys))

    def one_by_one(self) -> Iterator[ProgramRun]:
        while runs := self.new_runs():
            yield from runs

    def _run(self, key: RunKey) -> ProgramRun:
        folder = layout.folder_of(self._folder, key)
        self._keys[folder], values = key, {"seed": key.seed, **dict(key.settings)}
        program = self._programs[key.row]
        name = f"{key.row} {key.which}"
        return ProgramRun(name, program, values, folder, self._timeout, self._in_process)

    def ended(self, run: ProgramRun) -> None:
        key, record = self._keys[run.folder], run.record
        assert record is not None
        self._results[key] = result_of(record, [PPL])
        self._count += 1
        said = f"{record.status}: {record.error}"
        if record.status == "done":
            said = f"loss {record.metrics['dev_loss']:.4f}"
        elif record.status == "failed":
            if key.row in self._errors:  # its output has been shown
                said = said.partition("\n")[0]
            self._errors.setdefault(key.row, f"{run.name} {said}")
        log.info("[%d] %s: %s", self._count, run.name, said)

    def check_base(self) -> None:
        """Without it there is nothing to report."""
        judging = (x for key, x in self._results.items() if key.row == BASE and not key.tuning)
        if BASE in self._errors and not any(result.finished for result in judging):
            raise UserError(self._errors[BASE])


def _in_threads(queue: _RunQueue, workers: int) -> None:
    """Each thread only waits for a process."""
    stop, running = threading.Event(), dict[Future[None], ProgramRun]()
    with stop_requests() as request, ThreadPoolExecutor(workers) as threads:
        try:
            waiting = queue.new_runs()
            while (waiting or running) and not request.is_set():
                while waiting and len(running) < workers:
                    run = waiting.pop(0)
                    running[threads.submit(run, stop)] = run
                for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    future.result()
                    queue.ended(running.pop(future))
                    waiting += [] if waiting else queue.new_runs()
        finally:
            stop.set()
    if request.is_set():
        raise Interrupted("the trial stopped, and its finished runs are kept", request.signal)
