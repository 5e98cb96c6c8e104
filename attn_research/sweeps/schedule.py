"""Which runs an experiment calls for, from nothing but the records in its folder.

So a launcher that was killed, or a second one, comes to the same runs.
"""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from attn_research.report import folder as layout
from attn_research.report.rates import tuning_loss
from attn_research.report.statistics import round_of
from attn_research.report.summary import read_report
from attn_research.runs import identity
from attn_research.runs.config import RunConfig
from attn_research.runs.size import run_flops
from attn_research.sweeps import tuning
from attn_research.sweeps.experiment import Experiment
from attn_research.sweeps.jobs import Job


class Wanted(NamedTuple):
    """Plain values, so that the leading host can tell the others."""

    row: str
    rate: float | None  # None is the config's own
    seed: int | None  # counted from the config's; None is the tuning seed
    finished: bool = False


class Schedule:
    def __init__(self, experiment: Experiment, mesh: str | None) -> None:
        self.experiment, self.mesh = experiment, mesh
        self.rows = {row: experiment.configs[row] for row in experiment.selection.runs}
        self.flops = {
            row: run_flops(config, experiment.store(config).facts["vocab_size"])
            for row, config in self.rows.items()
        }
        self.totals: dict[str, tuple[int, int]] = {}  # the fewest and most runs of each row
        self._open = set(self.rows)  # those that may yet get more seeds
        self._losses: dict[Path, float] = {}  # of the runs known to have finished

    def job(self, wanted: Wanted) -> Job:
        (folder, config), size = self._run(wanted), self.experiment.size
        which = f"at rate {wanted.rate:g}" if wanted.seed is None else f"seed {config.seed}"
        row = wanted.row + f" at size {size:g}," * (size != 1)
        store = self.experiment.store(config)
        return Job(row, f"{row} {which}", config, store, folder, self.mesh, self.flops[wanted.row])

    def wanted(self, failed: Collection[str]) -> list[Wanted]:
        """The runs called for so far, finished or not. A row in `failed` holds up no other."""
        searches = {row: self._search(row) for row in self.rows}
        rates = {
            row: self._best_rate(runs)
            for row, runs in searches.items()
            if all(run.finished for run in runs)
        }
        seeds, baseline = self._seeds_begun(), self.experiment.baseline
        budget = self.experiment.trial.max_seeds

        def runs() -> list[Wanted]:
            if budget is not None:
                seeds[baseline] = max(seeds.values())
            judging = (Wanted(row, rates[row], n) for row in rates for n in range(seeds[row]))
            return [*(run for each in searches.values() for run in each), *map(self._look, judging)]

        found = runs()
        waits = (run for run in found if run.row == baseline or run.row not in failed)
        if budget is not None and all(run.finished for run in waits):
            more = [row for row in self._undecided() if row not in failed]
            seeds |= {row: min(budget, round_of(seeds[row] + 1)[0]) for row in more}
            found, self._open = runs(), {*more, baseline} if more else set()
        for row, search in searches.items():
            tuned = len(search) if row in rates else max(len(search), tuning.FEWEST_RUNS)
            most = budget if budget is not None and row in self._open else seeds[row]
            self.totals[row] = tuned + seeds[row], tuned + most
        return found

    def _run(self, wanted: Wanted) -> tuple[Path, RunConfig]:
        config, out, (row, rate, seed, _) = self.rows[wanted.row], self.experiment.folder, wanted
        if seed is None:
            assert rate is not None
            return layout.tuning_folder(out, row, rate), tuning.tuning_run(config, rate)
        config = dataclasses.replace(config, seed=config.seed + seed)
        folder = layout.run_folder(out, row, config.seed)
        return folder, config if rate is None else tuning.at_rate(config, rate)

    def _loss(self, wanted: Wanted) -> float | None:
        """None unless the run has finished. A folder that holds another run is refused."""
        folder, config = self._run(wanted)
        if folder not in self._losses:
            record = identity.existing_record(folder, config, self.experiment.store(config))
            if record is not None and record.finished:
                self._losses[folder] = tuning_loss(record)
        return self._losses.get(folder)

    def _look(self, wanted: Wanted) -> Wanted:
        return wanted._replace(finished=self._loss(wanted) is not None)

    def _search(self, row: str) -> list[Wanted]:
        """Replayed from its start, as far as the records go."""
        runs: list[Wanted] = []
        losses: dict[int, float] = {}
        while self.experiment.trial.tune and (steps := tuning.next_steps(losses)):
            for step in steps:
                run = Wanted(row, tuning.rate_at(self.experiment.first_rate(row), step), None)
                if (loss := self._loss(run)) is not None:
                    losses[step] = loss
                runs.append(run._replace(finished=loss is not None))
            if len(losses) < len(runs):
                break
        return runs

    def _best_rate(self, search: list[Wanted]) -> float | None:
        losses = {run.rate or 0: self._losses[self._run(run)[0]] for run in search}
        return tuning.best(losses) if losses else None

    def _seeds_begun(self) -> dict[str, int]:
        """In rounds, a row's seeds are those of the last round that has one of its runs."""
        experiment = self.experiment
        seeds = {row: len(runs) for row, runs in experiment.selection.runs.items()}
        if (budget := experiment.trial.max_seeds) is None:
            return seeds
        for row, config in self.rows.items():
            stored = (
                layout.run_folders(experiment.folder, row) if row != experiment.baseline else ()
            )
            begun = max(seeds[row], *(seed - config.seed + 1 for seed in (config.seed, *stored)))
            seeds[row] = min(budget, round_of(begun)[0])
        return seeds

    def _undecided(self) -> list[str]:
        """More seeds would not help a row that cannot have an interval."""
        report = read_report([self.experiment.folder])
        return [row.name for row in report.undecided if row.name in self.rows]
