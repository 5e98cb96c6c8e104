"""The edge between a trial and its folder: records become results, and the next runs become jobs.

All that decides a run is in the folder, so a launcher that was killed, or a second one, comes to
the same runs.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from attn_research.core.errors import counted, log
from attn_research.runs import identity
from attn_research.runs.record import FILE, Record
from attn_research.runs.sweep_folder.layout import SPARE
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.runs.sweep_folder.results import has_leaked, headline, measures_in, result_of
from attn_research.runs.tracking import Tracked
from attn_research.sweeps.folder import SweepFolder
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.pace import Pace
from attn_research.training import hosts
from attn_research.trial import RunKey, RunResult
from attn_research.trial.measures import Measure
from attn_research.trial.plan import PENDING
from attn_research.trial.schedule import likely_runs, outlook

_PLENTY = 8


class Scheduler:
    """Drives the trial of one size.

    `lanes` runs of a row cost as much as one, so spare runs fill a row's up to that many. They
    also go to the `workers` that a round would leave idle. A spare run is hidden until the trial
    needs it, and so changes no result.
    """

    def __init__(
        self, folder: SweepFolder, mesh: str | None, lanes: int = 1, workers: int = 1
    ) -> None:
        self.folder, self.plan, self.lanes, self.workers = folder, folder.plan, lanes, workers
        self.job = functools.cache(functools.partial(folder.job, mesh=mesh))
        self.results: dict[RunKey, RunResult] = {}
        # The fewest and the most that are likely after the runs that have been handed out.
        self.later_runs, self.later_flops = [0, 0], [0.0, 0.0]
        self._records: dict[RunKey, Record] = {}
        self._measures: set[Measure] = set()
        self._needed: dict[str, set[RunKey]] = {row: set() for row in self.plan.rows}
        self._offered: set[RunKey] = set()
        self._ended: set[RunKey] = set()
        self._pending: set[RunKey] = set()
        self._unseen = 0  # tuning runs that have ended since the trial was last asked

    def advance(self, ended: list[RunKey]) -> list[tuple[RunKey, bool]]:
        """Returns the runs that are new to the launcher, and whether each has finished.

        The first call has no ended runs.
        """
        self._ended.update(ended)
        new = [] if ended or not self.plan.is_adaptive else self._read_folder()
        changed = [run for run in ended if run in self.results]  # which leaves out the spares
        for run in changed:
            self._read(run)
        # Asking takes time for every row. A search can go on alone, so it waits only while the
        # workers have plenty to do. Seeds come in rounds, so they wait until all have ended.
        self._unseen += sum(run.tuning for run in changed)
        is_due = _PLENTY * self._unseen > len(self._pending) or not self._pending
        look = not ended or (self.plan.is_adaptive and bool(changed) and is_due)
        while look:
            self._unseen = 0
            needed, later = outlook(self.plan, self.results)
            runs = [x for x in needed if x not in self._needed[x.row]]
            for run in runs:
                self._read(run)
            new += runs
            self.later_runs = [sum(x[end] for x in later.values()) for end in (0, 1)]
            each = [(self.job(RunKey(row, 0)).work, n) for row, n in later.items() if n[1]]
            self.later_flops = [sum(flops * n[end] for flops, n in each) for end in (0, 1)]
            look = self.plan.is_adaptive and not self._pending.issuperset(runs)
        new = [run for run in new if run not in self._offered]
        self._offered.update(new)
        found = [(run, self.results[run].finished) for run in new]
        return found + [(x, False) for x in self._spares([run for run, done in found if not done])]

    def _read_folder(self) -> list[RunKey]:
        """Rows that are not being trained count too, since they share the error rate."""
        for run, record in read_sweep([self.folder.path]).declared_runs().items():
            self._take(run, record)
        return [
            x for x, result in self.results.items() if result.finished and x.row in self._needed
        ]

    def _read(self, run: RunKey) -> None:
        """A folder that holds another run is refused."""
        job = self.job(run)
        # At the run's end too, in case a second launcher has marked it meanwhile.
        (job.folder / SPARE).unlink(missing_ok=True)
        self._needed[run.row].add(run)
        self._take(run, identity.existing_record(job.folder, job.config, job.dataset))
        (self._pending.add if self.results[run] is PENDING else self._pending.discard)(run)

    def _take(self, run: RunKey, record: Record | None) -> None:
        if record is None or not record.finished:
            # A failed run of a row that is being trained is tried again.
            stays = record is not None and record.status == "failed" and run.row not in self._needed
            failure = RunResult("failed", cheated=record is not None and has_leaked(record))
            self.results[run] = failure if stays or run in self._ended else PENDING
            return
        self._records[run], stale = record, [run]
        if not self._measures.issuperset(measures := measures_in([record])):
            self._measures.update(measures)
            known, stale = measures_in(list(self._records.values())), list(self._records)
            self.plan = dataclasses.replace(self.plan, measures=known)
        for each in stale:
            measures = [] if each.tuning else list(self.plan.measures)
            self.results[each] = result_of(self._records[each], measures, self.folder.split)

    def _likely(self, run: RunKey) -> Iterator[RunKey]:
        likely = (x for x in likely_runs(self.plan, run) if x not in self._offered)
        return (x for x in likely if not self.job(x).finished)

    def _spares(self, new: list[RunKey]) -> list[RunKey]:
        """They go only beside new runs, so that they never start a program or outlast those."""
        by_row, spares = collections.defaultdict(list), list[RunKey]()
        for run in new:
            by_row[run.row].append(run)
        likely = [self._likely(runs[0]) for runs in by_row.values()]
        for runs, untrained in zip(by_row.values(), likely, strict=True):
            spares += itertools.islice(untrained, -len(runs) % self.lanes)
        if self._pending == set(new) and all(self.job(x).record is None for x in new):
            in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*likely)))
            spares += itertools.islice(in_turn, -len(new) % self.workers)
        for folder in (self.job(run).folder for run in spares):
            if not (folder / FILE).exists():
                folder.mkdir(parents=True, exist_ok=True)
                (folder / SPARE).touch()
        self._offered.update(spares)
        return spares


class JobQueue:
    """Hands every size's jobs to an executor as they fall due, and says how far it has come."""

    def __init__(self, schedulers: list[Scheduler], shard: slice = slice(None)) -> None:
        self._schedulers, self._shard = schedulers, shard
        self._trial = schedulers[0].folder.trial
        self.jobs: dict[Path, Job] = {}  # all that were asked for, finished or not
        self._unended: dict[Path, tuple[Scheduler, RunKey, Job]] = {}
        self._due: list[Job] = []
        self._ended, self._pace = 0, Pace()
        self._advance({scheduler: [] for scheduler in schedulers})

    def new_jobs(self) -> list[Job]:
        """Each unfinished run once. More may follow when these have ended."""
        due, self._due = self._due, []
        return due

    def ended(
        self,
        *jobs: Job,
        seconds: float | None = None,
        at_once: int = 1,
        under_way: Iterable[tuple[Job, float]] = (),
    ) -> None:
        """`seconds` is what they took together, with `at_once` such groups going on at a time.

        `under_way` has the jobs that are still training, with their share of the seconds so far.
        """
        ended = collections.defaultdict(list)
        for scheduler, run, _ in (self._unended.pop(job.folder) for job in jobs):
            ended[scheduler].append(run)
        self._advance(ended)
        records = [(job, record) for job in jobs if (record := job.record) is not None]
        if seconds is not None and {record.status for _, record in records} == {"done"}:
            self._pace.took(jobs, seconds, sum(record.train_seconds for _, record in records))
        (runs, flops), left = self._left(), ""
        if self._pace.is_timed and runs[1]:
            spent = sum(x for job, x in under_way if not job.is_spare)
            left = f"; about {self._wait(runs, flops, at_once, spent)} left"
        total = _span(*(self._ended + sum(not x.is_spare for x in jobs) + each for each in runs))
        for job, record in records:
            self._ended += not job.is_spare
            count = "spare" if job.is_spare else f"{self._ended}/{total}"
            outcome = f"{record.status}: {record.error}"
            outcome = headline(record) if record.status == "done" else outcome
            log.info("[%s] %s: %s%s", count, job.name, outcome, left)

    def _advance(self, ended: dict[Scheduler, list[RunKey]]) -> None:
        found = []
        for scheduler, runs in ended.items():
            told = hosts.on_leader(functools.partial(scheduler.advance, runs))
            for (row, seed, settings, tuning), finished in told:  # as JSON, on the other hosts
                run = RunKey(row, seed, tuple(map(tuple, settings)), tuning)
                found.append((scheduler.job(run), scheduler, run, finished))
        # Seed by seed, so that a sweep cut short has every row; within a seed the costliest first.
        found.sort(key=lambda x: (not x[2].tuning, x[2].seed, -x[0].flops))
        for job, scheduler, run, finished in found[self._shard]:
            self.jobs[job.folder] = job
            if not finished:
                self._unended[job.folder] = scheduler, run, job
                self._due.append(job)
                self._pace.expect(job)

    @property
    def needed(self) -> list[Job]:
        """The runs asked for so far, without the spare ones. Any thread may ask."""
        return [job for job in self.jobs.copy().values() if not job.is_spare]

    def tracked(self, sweep: str) -> list[Tracked]:
        return [Tracked(job.folder, job.name, job.row, sweep) for job in self.needed]

    @property
    def most_runs(self) -> int:
        """Finished ones included."""
        if not self._trial.is_adaptive:
            return len(self.jobs)
        rows = sum(len(scheduler.plan.rows) for scheduler in self._schedulers)
        return rows * max(3, self._trial.max_seeds or 0)

    @functools.cached_property
    def at_a_time(self) -> dict[str, int]:
        """The most runs of each compiled program that can be due together."""
        if not self._trial.is_adaptive:
            return collections.Counter(job.program for job in self.jobs.values())
        # A row may have no run yet, and a setting that is tuned may need further programs.
        rows = (s.job(RunKey(row, 0)).program for s in self._schedulers for row in s.plan.rows)
        runs = self._trial.runs_at_a_time
        return collections.defaultdict(lambda: runs, dict.fromkeys(rows, runs))

    def state_cost(self, out: Path, cores: int | None) -> None:
        """`cores` are those that will do the work, if it is done on this machine's CPU."""
        trial, (runs, flops), sizes = self._trial, self._left(), len(self._schedulers)
        if not trial.is_adaptive:
            log.info(
                "%d of %s to train, in %s", len(self._due), counted(len(self.jobs), "run"), out
            )
            return
        steps = [
            *["screened" if trial.screen else "tuned"] * trial.tune,
            *[f"{'if it is kept ' * trial.screen}judged on up to {trial.max_seeds} seeds"]
            * bool(trial.max_seeds),
        ]
        rows = counted(len(self._schedulers[0].plan.rows), "row") + f" at {sizes} sizes" * (
            sizes > 1
        )
        log.info("%s, each %s, in %s", rows, " and ".join(steps), out)
        noun = "run" if runs == [1, 1] else "runs"
        cost = f"{_span(*runs, form=',')} {noun} to train, {_span(*flops, form='.1e')} FLOPs"
        if cores and runs[1]:
            cost += f": roughly {self._wait(runs, flops, cores)} on {counted(cores, 'core')}"
        log.info("%s", cost)

    def _wait(self, runs: list[int], flops: list[float], workers: int, spent: float = 0) -> str:
        ends = zip(runs, flops, strict=True)
        waits = ((self._pace.seconds(n, x) - spent) / max(1, min(workers, n)) for n, x in ends)
        return _duration(*waits)

    def _left(self) -> tuple[list[int], list[float]]:
        """The fewest and the most runs that are still to end, and their FLOPs."""
        due = [job.work for s, run, job in self._unended.values() if run in s.results]
        runs = [len(due) + sum(s.later_runs[end] for s in self._schedulers) for end in (0, 1)]
        flops = [sum(due) + sum(s.later_flops[end] for s in self._schedulers) for end in (0, 1)]
        return runs, flops


def _span(*ends: float, form: str = "d") -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in ends))


def _duration(least: float, most: float) -> str:
    seconds, unit = (3600, "h") if most > 7200 else (60, "min")
    return f"{_span(*(max(1, round(x / seconds)) for x in (least, most)), form=',')} {unit}"
