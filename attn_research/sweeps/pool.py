"""Worker processes that take one group of jobs after another.

multiprocessing's pools cannot say which job a killed worker held, and fork or re-run the main
module; a worker here is a plain process that reads pickled jobs and writes JSON lines.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

import cloudpickle

from attn_research.core.errors import log
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps.agenda import Agenda
from attn_research.sweeps.groups import Group, Grouping
from attn_research.sweeps.jobs import Job
from attn_research.training.lane import Progress
from attn_research.training.process import python_path
from attn_research.training.stopping import Interrupted, stop_requests

BUSY_WAIT = 1.0  # seconds before a run that another launcher holds is tried again


@dataclass(frozen=True)
class Slot:
    cores: tuple[int, ...]
    gpu: str | None = None
    sharers: int = 1  # the workers on that GPU

    def environment(self) -> dict[str, str]:
        own = {"PYTHONPATH": python_path()}
        if self.gpu is None:
            return os.environ | own | {"JAX_PLATFORMS": "cpu"}
        if self.sharers > 1:
            own["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
            own["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{0.75 / self.sharers:.4f}"
        return os.environ | own | {"CUDA_VISIBLE_DEVICES": self.gpu}


class _Worker:
    def __init__(self, slot: Slot, events: queue.Queue[tuple["_Worker", Any]]) -> None:
        self.slot = slot
        self.group: Group | None = None
        self.programs: set[str] = set()  # that it has compiled
        self.started = 0.0
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "attn_research.sweeps.worker", *map(str, slot.cores)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=slot.environment(),
        )
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def _listen(self, events: queue.Queue[tuple["_Worker", Any]]) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # half a line from a worker that was killed
                    events.put((self, json.loads(line)))
        events.put((self, {"exit": self.process.wait()}))

    def start(self, group: Group) -> None:
        assert self.process.stdin is not None
        self.group, message = group, cloudpickle.dumps(group)
        self.programs.add(group.jobs[0].program)
        self.started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # its exit is on the way as an event
            self.process.stdin.write(len(message).to_bytes(8) + message)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        """A worker exits when its input closes, which also happens if the launcher is killed."""
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()


class Pool:
    def __init__(self, agenda: Agenda, slots: list[Slot], grouping: Grouping) -> None:
        self.grouping = grouping
        self.agenda, self.slots, self.display = agenda, slots, ProgressDisplay()
        self.waiting: list[Job] = []
        self.events: queue.Queue[tuple[_Worker, Any]] = queue.Queue()
        self.workers: list[_Worker] = []
        self.watchers: dict[str, Any] = {}
        self.stopping = False

    def run(self) -> None:
        try:
            with stop_requests() as stop, self.display:
                while True:
                    if stop.is_set() and not self.stopping:
                        self._stop()
                    if not self.stopping:
                        self._hand_out()
                    if not any(worker.group for worker in self.workers):
                        break
                    with contextlib.suppress(queue.Empty):
                        self._handle(*self.events.get(timeout=0.2), stop.is_set())
        finally:
            for worker in self.workers:
                worker.dismiss()
        if self.stopping:
            raise Interrupted("the sweep stopped, and the runs in progress are saved")

    def _stop(self) -> None:
        self.stopping = True
        log.info("stopping; the runs in progress are being saved")
        for worker in self.workers:
            worker.process.terminate()

    def _hand_out(self) -> None:
        self.waiting += self.agenda.new_jobs()
        while self.waiting:
            idle = [worker for worker in self.workers if worker.group is None]
            if not idle and len(self.workers) == len(self.slots):
                return
            due = {job.program for job in self.waiting}
            if not idle:
                self.workers.append(worker := _Worker(self.slots[len(self.workers)], self.events))
            elif (
                worker := max(idle, key=lambda x: bool(x.programs & due))
            ).process.poll() is not None:
                worker.dismiss()
                index = self.workers.index(worker)
                worker = self.workers[index] = _Worker(worker.slot, self.events)
            group = self.grouping.take(self.waiting, self._choice(worker), self.agenda.at_a_time)
            self.watchers[group.name] = self.display.watcher(group.name)
            worker.start(group)

    def _choice(self, worker: _Worker) -> int:
        """The first job whose program no other worker has and this one lacks, if there is one."""
        theirs = set().union(*(other.programs for other in self.workers)) - worker.programs
        return next((n for n, job in enumerate(self.waiting) if job.program not in theirs), 0)

    def _handle(self, worker: _Worker, event: dict[str, Any], asked_to_stop: bool) -> None:
        if (group := worker.group) is None:
            return
        if "progress" in event:
            self.watchers[group.name](Progress(**event["progress"]))
            return
        if "notice" in event:
            log.log(event["level"], "%s: %s", group.name, event["notice"])
            return
        worker.group = None
        self.display.forget(group.name)
        if "interrupted" in event or (asked_to_stop and "exit" in event):
            if not self.stopping:
                self._stop()
            return
        busy = event.get("busy", [])
        ended = [job for n, job in enumerate(group.jobs) if n not in busy]
        for job in () if "done" in event else ended:
            job.record_failure(event.get("failed") or _cause_of_death(event["exit"]))
        if ended:
            seconds = time.monotonic() - worker.started
            self.agenda.ended(*ended, seconds=seconds, at_once=len(self.workers))
        if busy:
            self.waiting += [group.jobs[n] for n in busy]
            time.sleep(BUSY_WAIT)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker exited with status {code}"
    hint = ", as the system does when memory runs out; try fewer --workers" if code == -9 else ""
    return f"its worker was ended by {signal.Signals(-code).name}{hint}"
