"""Which runs an experiment calls for, from nothing but the records in its folder.

So a launcher that was killed, or a second one, comes to the same runs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from attn_research.report.rates import half_steps_of, tuning_loss
from attn_research.report.statistics import round_of
from attn_research.report.summary import read_report
from attn_research.runs import identity
from attn_research.runs.config import RunConfig
from attn_research.runs.record import FILE
from attn_research.runs.size import run_flops
from attn_research.runs.sweep_folder import layout
from attn_research.sweeps import tuning
from attn_research.sweeps.experiment import Experiment
from attn_research.sweeps.jobs import Job


class Wanted(NamedTuple):
    """Plain values, so that the leading host can tell the others."""

    row: str
    rate: float | None  # None is the config's own
    seed: int | None  # counted from the config's; None is the tuning seed
    finished: bool = False
    spare: bool = False  # offered ahead of need


_Run = tuple[str, float | None, int | None]  # a row, a rate and a seed


class Schedule:
    """`lanes` runs of a row cost as much as one, so spare runs fill a row's up to that many.

    A spare run is hidden until the search or a round calls for it, and so changes no result.
    """

    def __init__(self, experiment: Experiment, mesh: str | None, *, lanes: int = 1) -> None:
        self.experiment, self.mesh, self.lanes = experiment, mesh, lanes
        self.rows = {row: experiment.configs[row] for row in experiment.selection.runs}
        self.flops = {
            row: run_flops(config, experiment.store(config).facts["vocab_size"])
            for row, config in self.rows.items()
        }
        self.totals: dict[str, tuple[int, int]] = {}  # the fewest and most runs of each row
        self._job = functools.cache(self._make_job)
        self._seeds = {row: len(runs) for row, runs in experiment.selection.runs.items()}
        self._open = set(self.rows)  # those that may yet get more seeds
        self._losses: dict[_Run, float] = {}  # of the runs known to have finished
        self._unfinished: dict[_Run, tuple[int, ...]] = {}  # with their records' times and sizes
        self._searched: dict[str, list[Wanted]] = {}  # the searches that have ended
        self._called: set[_Run] = set()
        self._ended: dict[_Run, Wanted] = {}  # of those called for
        self._offered: set[_Run] = set()
        self._judged: tuple[int, frozenset[str]] | None = None  # finished runs and failed rows then
        self._count_seeds_begun()

    def job(self, wanted: Wanted) -> Job:
        return self._job(*wanted[:3])

    def wanted(self, failed: Collection[str]) -> list[Wanted]:
        """The runs called for so far, finished or not, and each spare run once.

        A row in `failed` holds up no other.
        """
        searches = {row: self._search(row) for row in self.rows}
        rates = {
            row: self._best_rate(runs)
            for row, runs in searches.items()
            if all(run.finished for run in runs)
        }
        seeds, baseline = self._seeds, self.experiment.baseline
        budget = self.experiment.trial.max_seeds
        while True:
            if budget is not None:
                seeds[baseline] = max(seeds.values())
            judging = (self._call(row, rates[row], n) for row in rates for n in range(seeds[row]))
            found = [*(run for each in searches.values() for run in each), *judging]
            state = sum(run.finished for run in found), frozenset(failed)
            waits = (run for run in found if run.row == baseline or run.row not in failed)
            if budget is None or state == self._judged or not all(run.finished for run in waits):
                break
            if self._count_seeds_begun():  # by another launcher
                continue
            more = [row for row in self._undecided() if row not in failed and seeds[row] < budget]
            seeds |= {row: min(budget, round_of(seeds[row] + 1)[0]) for row in more}
            self._judged, self._open = state, {*more, baseline} if more else set()
        for row, search in searches.items():
            tuned = len(search) if row in rates else max(len(search), tuning.FEWEST_RUNS)
            most = budget if budget is not None and row in self._open else seeds[row]
            self.totals[row] = tuned + seeds[row], tuned + most
        return found + self._spares(found)

    def _make_job(self, row: str, rate: float | None, seed: int | None) -> Job:
        (folder, config), size = self._run(row, rate, seed), self.experiment.size
        which = f"at rate {rate:g}" if seed is None else f"seed {config.seed}"
        name = row + f" at size {size:g}," * (size != 1)
        store = self.experiment.store(config)
        return Job(f"{name} {which}", config, store, folder, self.mesh, self.flops[row])

    def _run(self, row: str, rate: float | None, seed: int | None) -> tuple[Path, RunConfig]:
        config, out = self.rows[row], self.experiment.folder
        if seed is None:
            assert rate is not None
            return layout.tuning_folder(out, row, rate), tuning.tuning_run(config, rate)
        config = dataclasses.replace(config, seed=config.seed + seed)
        folder = layout.run_folder(out, row, config.seed)
        return folder, config if rate is None else tuning.at_rate(config, rate)

    def _has_finished(self, run: _Run) -> bool:
        """A record is read only when it has changed. A folder with another run is refused."""
        if run in self._losses:
            return True
        job = self._job(*run)
        try:
            status = (job.folder / FILE).stat()
            seen: tuple[int, ...] = status.st_mtime_ns, status.st_size, status.st_ino
        except (FileNotFoundError, NotADirectoryError):
            seen = ()
        if self._unfinished.get(run) != seen:
            self._unfinished[run] = seen
            record = identity.existing_record(job.folder, job.config, job.store)
            if record is not None and record.finished:
                self._losses[run] = tuning_loss(record)
        return run in self._losses

    def _call(self, row: str, rate: float | None, seed: int | None) -> Wanted:
        if (run := (row, rate, seed)) in self._ended:
            return self._ended[run]
        wanted = Wanted(*run, self._has_finished(run))
        # At its end too, in case a second launcher has marked it meanwhile.
        if wanted.finished or run not in self._called:
            (self._job(*run).folder / layout.SPARE).unlink(missing_ok=True)
        self._called.add(run)
        if wanted.finished:
            self._ended[run] = wanted
        return wanted

    def _rate(self, row: str, half_steps: int) -> float:
        return tuning.rate_at(self.experiment.first_rate(row), half_steps)

    def _search(self, row: str) -> list[Wanted]:
        """Replayed from its start, as far as the records go."""
        if row in self._searched:
            return self._searched[row]
        runs: list[Wanted] = []
        losses: dict[int, float] = {}
        while self.experiment.trial.tune and (steps := tuning.next_steps(losses)):
            for step in steps:
                runs.append(run := self._call(row, self._rate(row, step), None))
                if run.finished:
                    losses[step] = self._losses[run[:3]]
            if len(losses) < len(runs):
                return runs
        return self._searched.setdefault(row, runs)

    def _best_rate(self, search: list[Wanted]) -> float | None:
        losses = {run.rate or 0: self._losses[run[:3]] for run in search}
        return tuning.best(losses) if losses else None

    def _count_seeds_begun(self) -> bool:
        """In rounds, a row's seeds are at least those of the last round that has one of its runs.

        Whether that is more than was known.
        """
        experiment, before = self.experiment, dict(self._seeds)
        if (budget := experiment.trial.max_seeds) is None:
            return False
        for row, config in self.rows.items():
            is_base = row == experiment.baseline
            stored = () if is_base else layout.run_folders(experiment.folder, row)
            begun = max(before[row], *(seed - config.seed + 1 for seed in (config.seed, *stored)))
            self._seeds[row] = min(budget, round_of(begun)[0])
        return self._seeds != before

    def _undecided(self) -> list[str]:
        """More seeds would not help a row that cannot have an interval."""
        report = read_report([self.experiment.folder])
        return [row.name for row in report.undecided if row.name in self.rows]

    def _spares(self, called: list[Wanted]) -> list[Wanted]:
        """Only beside runs that are new to the launcher, so that they never start a program."""
        new: dict[str, list[Wanted]] = {}
        for run in called:
            if not run.finished and run[:3] not in self._offered:
                new.setdefault(run.row, []).append(run)
                self._offered.add(run[:3])
        spares = []
        for runs in new.values():
            likely = (
                x
                for x in self._likely(runs[0])
                if not (x in self._offered or self._has_finished(x))
            )
            for spare in itertools.islice(likely, -len(runs) % self.lanes):
                folder = self._job(*spare).folder
                if not (folder / FILE).exists():
                    folder.mkdir(parents=True, exist_ok=True)
                    (folder / layout.SPARE).touch()
                self._offered.add(spare)
                spares.append(Wanted(*spare, spare=True))
        return spares

    def _likely(self, run: Wanted) -> Iterator[_Run]:
        """What may be called for after this run, the likeliest first."""
        if run.seed is not None:
            seeds = range(run.seed + 1, self.experiment.trial.max_seeds or 0)
            yield from ((run.row, run.rate, seed) for seed in seeds)
            return
        assert run.rate is not None
        near = half_steps_of(self.experiment.first_rate(run.row), run.rate)
        yield from ((run.row, self._rate(run.row, x), None) for x in tuning.steps_around(near))
