"""Telling a tracker what the runs write in their folders.

A thread of the launching process reads the folders. So a tracker needs nothing of workers or Slurm
jobs, and whatever it does, no training step waits for it.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from attn_research.core.errors import describe, log
from attn_research.runs.record import FILE, Record
from attn_research.runs.trackers import RunUpdate, Tracker, tracker_for
from attn_research.training import hosts
from attn_research.training.metrics_log import read_metrics

Track = str | Tracker | None
_EVERY = 3.0  # seconds between looks at the folders
_PATIENCE = 120.0  # seconds that a command waits, at its end, for one call of a tracker


class Tracked(NamedTuple):
    folder: Path
    name: str
    row: str = ""
    sweep: str = ""


@dataclass
class _Told:
    stamps: list[tuple[int, int]]
    step: int = -1
    outcome: Any = None


class _Follower(threading.Thread):
    def __init__(self, track: str | Tracker, runs: Callable[[], Iterable[Tracked]]) -> None:
        super().__init__(daemon=True)
        self.tracker, self.runs = tracker_for(track), runs
        self.ending, self.given_up, self.heard = threading.Event(), False, time.monotonic()
        self._told: dict[Path, _Told] = {}

    def run(self) -> None:
        try:
            with self.tracker as tracker:
                last = False
                while not last:
                    last = self.ending.wait(_EVERY)
                    for run in self.runs():
                        if self.given_up:
                            return
                        self._tell(tracker, run)
                        self.heard = time.monotonic()
        except BaseException as error:  # even an exit, which the user's function may call
            self.give_up(describe(error))

    def give_up(self, reason: str) -> None:
        if not self.given_up:
            self.given_up = True
            _warn(reason)

    def _tell(self, tracker: Tracker, run: Tracked) -> None:
        if not (run.folder / FILE).exists():
            return
        files = (run.folder / name for name in (FILE, "metrics.jsonl"))
        stamps = [(x.st_mtime_ns, x.st_size) for x in (f.stat() for f in files if f.exists())]
        told = self._told.setdefault(run.folder, _Told([]))
        if told.stamps == stamps:
            return
        record = Record.read(run.folder)  # first, so that a finished run has all its steps
        steps = [line for line in read_metrics(run.folder) if line["step"] > told.step]
        outcome = record.status, record.metrics
        if steps or outcome != told.outcome:
            told.step = steps[-1]["step"] if steps else told.step
            tracker(
                RunUpdate(
                    **run._asdict(),
                    config=record.config,
                    status=record.status,
                    steps=steps,
                    scores=dict(record.metrics),
                )
            )
        told.stamps, told.outcome = stamps, outcome


def _warn(reason: str) -> None:
    log.warning(
        "tracking has stopped (%s). No run is affected, and the same command sends the rest", reason
    )


@contextlib.contextmanager
def tracking(track: Track, runs: Callable[[], Iterable[Tracked]]) -> Iterator[None]:
    """`runs` may give more as time goes on. At the end, the tracker has been told everything."""
    follower = None
    if track is not None and hosts.is_leader():
        try:
            follower = _Follower(track, runs)
            follower.start()
        except Exception as error:
            _warn(describe(error))
    try:
        yield
    finally:
        if follower is not None:
            follower.ending.set()
            while follower.is_alive() and time.monotonic() - follower.heard < _PATIENCE + _EVERY:
                follower.join(0.05)
            if follower.is_alive():
                follower.give_up(f"no answer in {_PATIENCE:g} seconds")
