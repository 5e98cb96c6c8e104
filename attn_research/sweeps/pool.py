"""Worker processes that take one job after another.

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

from attn_research.devices.process import python_path
from attn_research.errors import log
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps.agenda import Agenda
from attn_research.sweeps.jobs import Job
from attn_research.training.loop import Progress
from attn_research.training.stopping import Interrupted, stop_requests

BUSY_WAIT = 1.0  # seconds before a run that another launcher holds is tried again


@dataclass(frozen=True)
class Slot:
    cores: tuple[int, ...]
    gpu: str | None = None

    def environment(self) -> dict[str, str]:
        own = {"PYTHONPATH": python_path()}
        if self.gpu is None:
            return os.environ | own | {"JAX_PLATFORMS": "cpu"}
        return os.environ | own | {"CUDA_VISIBLE_DEVICES": self.gpu}


class _Worker:
    def __init__(self, slot: Slot, events: queue.Queue[tuple["_Worker", Any]]) -> None:
        self.slot = slot
        self.job: Job | None = None
        self.rows: set[str] = set()  # whose programs it has compiled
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

    def start(self, job: Job) -> None:
        assert self.process.stdin is not None
        self.job, message = job, cloudpickle.dumps(job)
        self.rows.add(job.row)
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
    def __init__(self, agenda: Agenda, slots: list[Slot]) -> None:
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
                    if not any(worker.job for worker in self.workers):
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
        idle = sum(worker.job is None for worker in self.workers)
        for slot in self.slots[len(self.workers) :][: max(0, len(self.waiting) - idle)]:
            self.workers.append(_Worker(slot, self.events))
        for index, worker in enumerate(self.workers):
            if worker.job is None and self.waiting:
                if worker.process.poll() is not None:
                    worker.dismiss()
                    worker = self.workers[index] = _Worker(worker.slot, self.events)
                job = self.waiting.pop(self._choice(worker))
                self.watchers[job.name] = self.display.watcher(job.name)
                worker.start(job)

    def _choice(self, worker: _Worker) -> int:
        """The first job whose programs no other worker has and this one lacks, if there is one."""
        theirs = set().union(*(other.rows for other in self.workers)) - worker.rows
        return next((n for n, job in enumerate(self.waiting) if job.row not in theirs), 0)

    def _handle(self, worker: _Worker, event: dict[str, Any], asked_to_stop: bool) -> None:
        if (job := worker.job) is None:
            return
        if "progress" in event:
            self.watchers[job.name](Progress(**event["progress"]))
            return
        if "notice" in event:
            log.log(event["level"], "%s: %s", job.name, event["notice"])
            return
        worker.job = None
        self.display.forget(job.name)
        if "busy" in event:
            self.waiting.append(job)
            time.sleep(BUSY_WAIT)
        elif "interrupted" in event or (asked_to_stop and "exit" in event):
            if not self.stopping:
                self._stop()
        else:
            if "done" not in event:
                job.record_failure(event.get("failed") or _cause_of_death(event["exit"]))
            self.agenda.ended(job, time.monotonic() - worker.started, len(self.workers))


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker exited with status {code}"
    hint = ", as the system does when memory runs out; try fewer --workers" if code == -9 else ""
    return f"its worker was ended by {signal.Signals(-code).name}{hint}"
