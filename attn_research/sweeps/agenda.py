"""Hands a sweep's runs to an executor as they fall due, and says how far it has come."""

import collections
import functools
import math
from pathlib import Path

from attn_research.core.errors import counted, log
from attn_research.report.wording import headline
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.layout import SPARE
from attn_research.runs.tracking import Tracked
from attn_research.sweeps import tuning
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.schedule import Schedule, Wanted
from attn_research.training import hosts

_CORE_FLOPS = 6e10  # a second: a guess, until a run has been timed


def _span(low: float, high: float, form: str = "d") -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (low, high)))


def _duration(least: float, most: float) -> str:
    seconds, unit = (3600, "h") if most > 7200 else (60, "min")
    return f"{_span(math.ceil(least / seconds), math.ceil(most / seconds), ',')} {unit}"


class Agenda:
    def __init__(self, schedules: list[Schedule], shard: slice = slice(None)) -> None:
        self.schedules, self._shard = schedules, shard
        self._trial = schedules[0].experiment.trial
        self.jobs: dict[Path, Job] = {}  # all that were called for, finished or not
        self._rows: dict[Path, tuple[Schedule, str]] = {}
        self._over: collections.Counter[tuple[Schedule, str]] = collections.Counter()
        self._failed: set[tuple[Schedule, str]] = set()
        self._ended, self._seconds, self._flops = 0, 0.0, 0.0
        self._due: list[Job] = []
        self._look_ahead()

    def new_jobs(self) -> list[Job]:
        """Each unfinished run once. More may follow when these have ended."""
        due, self._due = self._due, []
        return due

    def tracked(self, sweep: str) -> list[Tracked]:
        """The runs called for so far, without the spare ones. Any thread may ask."""
        called = (x for x in self._rows.copy().items() if not (x[0] / SPARE).exists())
        return [Tracked(folder, self.jobs[folder].name, row, sweep) for folder, (_, row) in called]

    @property
    def most_runs(self) -> int:
        """Finished ones included."""
        if not self._trial.is_adaptive:
            return len(self.jobs)
        rows = sum(len(schedule.rows) for schedule in self.schedules)
        return rows * max(3, self._trial.max_seeds or 0)

    @functools.cached_property
    def at_a_time(self) -> dict[str, int]:
        """The most runs of each compiled program that can be due together."""
        counts = collections.Counter(job.program for job in self.jobs.values())
        if not self._trial.is_adaptive:
            return counts
        return dict.fromkeys(counts, self._trial.runs_at_a_time)

    def state_cost(self, out: Path, cores: int | None) -> None:
        """`cores` are those that will do the work, if it is done on this machine's CPU."""
        trial, (runs, flops) = self._trial, self._left()
        if not trial.is_adaptive:
            log.info(
                "%d of %s to train, in %s", len(self._due), counted(len(self.jobs), "run"), out
            )
            return
        steps = [
            *[f"tuned in {tuning.FEWEST_RUNS} runs or more"] * trial.tune,
            *[f"judged on up to {trial.max_seeds} seeds"] * bool(trial.max_seeds),
        ]
        rows = counted(len(self.schedules[0].rows), "row")
        sizes = f" at {len(self.schedules)} sizes" * (len(self.schedules) > 1)
        log.info("%s%s, each %s, in %s", rows, sizes, " and ".join(steps), out)
        noun = "run" if runs == (1, 1) else "runs"
        cost = f"{_span(*runs, ',')} {noun} to train, {_span(*flops, '.1e')} FLOPs"
        if cores and runs[1]:
            guess = _duration(*(each / cores / _CORE_FLOPS for each in flops))
            cost += f": roughly {guess} on {counted(cores, 'core')}"
        log.info("%s", cost)

    def ended(self, *jobs: Job, seconds: float | None = None, at_once: int = 1) -> None:
        """`seconds` is what they took together, with `at_once` such groups going on at a time."""
        records = [job.record for job in jobs]
        for job, record in zip(jobs, records, strict=True):
            self._over[row := self._rows[job.folder]] += 1
            if not hosts.on_leader(functools.partial(bool, record and record.finished)):
                self._failed.add(row)
        if self._trial.is_adaptive:
            self._look_ahead()
        for later, (job, record) in enumerate(zip(jobs, records, strict=True), 1 - len(jobs)):
            self._ended += 1
            if record is not None:
                self._announce(job, record, seconds and seconds / len(jobs), at_once, -later)

    def _announce(
        self, job: Job, record: Record, seconds: float | None, at_once: int, unannounced: int
    ) -> None:
        outcome = f"{record.status}: {record.error}"
        if record.status == "done":
            outcome = headline(record)
            if seconds is not None:
                self._seconds, self._flops = self._seconds + seconds, self._flops + job.flops
        runs, flops = self._left()
        if self._flops and runs[1]:
            pace = self._seconds / self._flops / at_once
            outcome += f"; about {_duration(*(pace * each for each in flops))} left"
        over = self._ended + unannounced
        total = _span(over + runs[0], over + runs[1])
        log.info("[%d/%s] %s: %s", self._ended, total, job.name, outcome)

    def _look_ahead(self) -> None:
        found = []
        for schedule in self.schedules:
            failed = {row for owner, row in self._failed if owner is schedule}
            told = hosts.on_leader(functools.partial(schedule.wanted, failed))
            found += [(schedule, Wanted(*each)) for each in told]
        # Seed by seed, so that a sweep cut short has every row; within a seed the costliest first.
        found.sort(key=lambda x: (-1 if x[1].seed is None else x[1].seed, -x[0].flops[x[1].row]))
        for schedule, wanted in found[self._shard]:
            if (job := schedule.job(wanted)).folder not in self.jobs:
                self.jobs[job.folder], self._rows[job.folder] = job, (schedule, wanted.row)
                if wanted.finished:
                    self._over[schedule, wanted.row] += 1
                else:
                    self._due.append(job)

    def _left(self) -> tuple[tuple[int, int], tuple[float, float]]:
        """The fewest and the most runs that are still to end, and their FLOPs."""
        if self._trial.is_adaptive:
            totals = {(s, row): total for s in self.schedules for row, total in s.totals.items()}
        else:
            totals = {row: (n, n) for row, n in collections.Counter(self._rows.values()).items()}
        runs, flops = [0, 0], [0.0, 0.0]
        for (schedule, row), total in totals.items():
            for end in (0, 1):
                left = max(0, total[end] - self._over[schedule, row])
                runs[end] += left
                flops[end] += left * schedule.flops[row]
        return (runs[0], runs[1]), (flops[0], flops[1])
