"""Giving groups of jobs to workers: this process's devices, or processes of their own.

multiprocessing's pools cannot say which job a killed worker held, and fork or re-run the main
module; a worker process here is a plain one that reads pickled jobs and writes JSON lines.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import jax

from attn_research.core.errors import UserError, describe, log
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps.groups import Group, Grouping
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.portability import pickled
from attn_research.sweeps.schedule import JobQueue
from attn_research.training.lane import Progress
from attn_research.training.process import python_path
from attn_research.training.stopping import Interrupted, StopRequest, stop_requests

_BUSY_WAIT = 1.0  # seconds before a run that another launcher holds is tried again
_Outcome = tuple[list[Job], list[Job], float]  # ended, held by another process, and seconds


@dataclass(eq=False, kw_only=True)
class Worker:
    """Trains in this process, which is how a TPU's chips must be used."""

    device: Any = None  # None is the job's whole mesh
    programs: set[str] = field(default_factory=set)  # that it has compiled

    def wake(self) -> None:
        """Gets ready for a group."""

    def run(self, group: Group, on_progress: Callable[[Progress], None]) -> list[int]:
        return group.run(on_progress, self.device)

    def stop(self) -> None:
        """Has the group saved. A run in this process hears the signal by itself."""

    def dismiss(self) -> None:
        """Ends it at once."""


@dataclass(eq=False, kw_only=True)
class WorkerProcess(Worker):
    cores: Sequence[int]
    gpu: str | None = None
    sharers: int = 1  # the workers on that GPU
    _process: Any = None

    def environment(self) -> dict[str, str]:
        own = {"PYTHONPATH": python_path()}
        if self.gpu is None:
            return os.environ | own | {"JAX_PLATFORMS": "cpu"}
        if self.sharers > 1:
            own["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
            own["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{0.75 / self.sharers:.4f}"
        return os.environ | own | {"CUDA_VISIBLE_DEVICES": self.gpu}

    def wake(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self.dismiss()
            self.programs.clear()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "attn_research.sweeps.worker", *map(str, self.cores)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self.environment(),
            )

    def run(self, group: Group, on_progress: Callable[[Progress], None]) -> list[int]:
        message = pickled(group)
        with contextlib.suppress(BrokenPipeError):  # its exit status says why
            self._process.stdin.write(len(message).to_bytes(8) + message)
            self._process.stdin.flush()
        for line in self._process.stdout:
            # A worker that was killed may leave half a line.
            match json.loads(line) if line.endswith(b"\n") else None:
                case {"progress": progress}:
                    on_progress(Progress(**progress))
                case {"notice": notice, "level": level}:
                    log.log(level, "%s: %s", group.name, notice)
                case {"busy": busy}:
                    return busy
                case {"failed": reason}:
                    raise UserError(reason)
                case {"interrupted": True}:
                    raise Interrupted("its worker was stopped")
        if (code := self._process.wait()) >= 0:
            raise UserError(f"its worker exited with status {code}")
        hint = ", as the system does when memory runs out; try fewer --workers" * (code == -9)
        raise UserError(f"its worker was ended by {signal.Signals(-code).name}{hint}")

    def stop(self) -> None:
        self._process.terminate()

    def dismiss(self) -> None:
        """A worker exits when its input closes, which also happens if the launcher is killed."""
        if self._process is not None:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
            self._process.wait()
            self._process.stdout.close()


def dispatch(queue: JobQueue, grouping: Grouping, workers: Sequence[Worker]) -> None:
    """Each worker takes one group after another, from a thread, until the queue has no more."""
    waiting, idle = queue.new_jobs(), list(workers)
    running: dict[Future[_Outcome], Worker] = {}
    turns: dict[Worker, tuple[Group, float]] = {}  # each one's last group, and when it began

    def group_for(worker: Worker) -> Group:
        """It leaves a program that only others have compiled to them, if there is other work."""
        worker.wake()
        theirs = set().union(*(other.programs for other in workers)) - worker.programs
        first = next((n for n, job in enumerate(waiting) if job.program not in theirs), 0)
        worker.programs.add(waiting[first].program)
        return grouping.take(waiting, first, queue.at_a_time)

    def settle(ended: list[Job], busy: list[Job], seconds: float) -> None:
        if ended:
            at_once = sum(bool(x.programs) for x in workers)
            under_way = [
                (job, (time.monotonic() - began) / len(group.jobs))
                for group, began in map(turns.__getitem__, running.values())
                for job in group.jobs
            ]
            queue.ended(*ended, seconds=seconds, at_once=at_once, under_way=under_way)
        waiting.extend([*busy, *queue.new_jobs()])

    with ProgressDisplay() as display, contextlib.ExitStack() as stack:
        if len(workers) == 1 and type(workers[0]) is Worker:  # it needs no thread
            while waiting:
                settle(*_carry_out(workers[0], group_for(workers[0]), display, StopRequest()))
            return
        stop, stopping = stack.enter_context(stop_requests()), False
        threads = stack.enter_context(ThreadPoolExecutor(len(workers)))
        for worker in workers:
            stack.callback(worker.dismiss)
        stack.callback(stop.set, signal.SIGTERM)  # so that no run outlives an error here
        while running or (waiting and not stop.is_set()):
            while waiting and idle and not stop.is_set():
                due = {job.program for job in waiting}
                idle.remove(worker := max(idle, key=lambda each: bool(each.programs & due)))
                turns[worker] = (group := group_for(worker)), time.monotonic()
                running[threads.submit(_carry_out, worker, group, display, stop)] = worker
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                idle.insert(0, running.pop(future))  # first, as it has compiled the most
                if not isinstance(future.exception(), Interrupted):
                    settle(*future.result())
                elif not stop.is_set():  # the signal went to that worker alone
                    stop.set(signal.SIGTERM)
            if stop.is_set() and not stopping:
                stopping = True
                log.info("stopping; the runs in progress are being saved")
                for worker in running.values():
                    worker.stop()
        if stop.is_set():
            raise Interrupted("the sweep stopped, and the runs in progress are saved", stop.signal)


def _carry_out(
    worker: Worker, group: Group, display: ProgressDisplay, stop: StopRequest
) -> _Outcome:
    started, busy = time.monotonic(), []
    try:
        busy = worker.run(group, display.watcher(group.name))
    except Exception as error:
        if jax.process_count() > 1:  # the other hosts may be anywhere in the run
            raise
        if stop.is_set():  # a worker that had not begun to train dies of the signal
            raise Interrupted("its worker was stopped") from error
        log.debug("%s failed", group.name, exc_info=True)
        for job in group.jobs:
            job.record_failure(describe(error))
    finally:
        display.forget(group.name)
    seconds = time.monotonic() - started
    time.sleep(_BUSY_WAIT * bool(busy))
    ended = [job for n, job in enumerate(group.jobs) if n not in busy]
    return ended, [group.jobs[n] for n in busy], seconds
