"""A sweep at one size: its rows as they will be trained, held against what its folder has."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from attn_research.arrays.task import ArrayTask
from attn_research.core.errors import UserError, log, require
from attn_research.core.locks import locked
from attn_research.core.specs import to_json
from attn_research.layers.kernels.plain import KernelUnavailable
from attn_research.report.write import REPORT_FILES
from attn_research.runs import datasets, identity, record, start
from attn_research.runs.config import RunConfig
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.settings import changed_fields
from attn_research.runs.sweep_folder import archive, layout
from attn_research.runs.sweep_folder.outline import FILE, Outline
from attn_research.sweeps import ladder, matching, tuning
from attn_research.sweeps.declaration import repeats, what_it_computes
from attn_research.sweeps.earlier_rows import State, state_of
from attn_research.sweeps.history import continued
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.opposed import is_published_change
from attn_research.sweeps.selection import Selection
from attn_research.sweeps.shipped import shipped_for
from attn_research.testing.check import CannotRun, check_config
from attn_research.text.data.config import DataConfig
from attn_research.training import hosts
from attn_research.training.workload import Dataset, Task
from attn_research.trial.dials import Dial, Settings
from attn_research.trial.plan import Plan, RunKey

_DataKey = tuple[Task, DataConfig, str | None]
Datasets = dict[_DataKey, Dataset]


def _data_key(config: RunConfig) -> _DataKey:
    """Equal for configs that share a dataset. A source brings its own tokenizer."""
    return config.task, config.data, config.start.digest if config.start else None


def _workers_differ() -> bool:
    """Whether this process keeps off the accelerators that its workers will use."""
    asked = os.environ.get("JAX_PLATFORMS", "")
    return jax.config.values["jax_platforms"] == "cpu" and not asked.startswith("cpu")


class SweepFolder:
    """The constructor makes the checks that need no data, and `prepare` makes the rest."""

    def __init__(self, selection: Selection, out: Path, size: float, prepared: Datasets) -> None:
        self.selection, self.trial = selection, selection.trial
        self.size, self._datasets, self._out = size, prepared, out
        self.at_size = f" at size {size:g}" * (size != 1)
        self.path, self.baseline = layout.size_folder(out, size), selection.sweep.baseline
        require(not self.path.is_file(), f"{self.path} is a file, not a folder")
        self.old = self._stored_outline()
        hosts.on_leader(lambda: archive.unpack(self.path))
        self._check_folder()
        # With the rows that were not asked for but would be reported.
        self.declared = {
            row: self._resized(selection.config(row))
            for row in selection.sweep.named_rows
            if row in selection.runs or row == self.baseline or self.runs_of(row)
        }
        self.configs, self._step_times = dict(self.declared), dict[str, float]()
        for row in selection.runs:
            self.configs[row].task.check_source(self.configs[row].data)
        if self.trial.tune:
            self._check_tuning()
        if self.trial.match is None:
            for folder, config in self.stored_runs():
                identity.existing_record(folder, config, None)
        for row in selection.runs:
            self._check_start(row)
            if not self.finished_runs(row):
                self._check_parts(row)

    def _resized(self, config: RunConfig) -> RunConfig:
        return ladder.resized(
            config, self.size, self.selection.sweep.scale_name(self.selection.scale)
        )

    def _stored_outline(self) -> Outline | None:
        return Outline.read(self.path) if (self.path / FILE).exists() else None

    def _check_start(self, row: str) -> None:
        if (config := self.configs[row]).start is None:
            return
        try:
            start.transfer(config)
        except UserError as error:
            raise UserError(f"row {row}{self.at_size}: {error}") from None

    def _check_parts(self, row: str) -> None:
        """Before any row trains. Each worker checks again, if its device is of another kind."""
        try:
            check_config(self.configs[row])
        except UserError as error:
            if not (isinstance(error, CannotRun | KernelUnavailable) and _workers_differ()):
                raise UserError(f"row {row}: {error}") from error
            log.warning("row %s will be checked on its own device; on this CPU, %s", row, error)

    def prepare(self, mesh: str | None = None, *, times_here: bool = True) -> None:
        """`times_here` is whether this process has the devices that will train."""
        self._mesh, self._times_here = mesh, times_here
        if self.trial.match is not None:
            matcher = matching.Matcher(self, self._step_times, mesh, times_here)
            self.configs = {row: matcher.matched(row) for row in self.declared}
        self._check_distinct()
        for row in self.selection.runs:
            if (config := self.configs[row]).start is not None:
                log.info("row %s, from %s: %s", row, config.start.source, start.transfer(config))
        for folder, config in self.stored_runs():
            identity.existing_record(folder, config, self.dataset(config))

    def save(self) -> None:
        """Writes `sweep.json`, with whatever another command has put there since it was read."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".sweep.lock", wait=True):
            if (now := self._stored_outline()) != self.old:
                self.old = now
                self._check_folder()
                self.prepare(self._mesh, times_here=self._times_here)
            self.outline.write(self.path)

    def mark_edits(self) -> None:
        """For a size that this command does not train, which is otherwise left as it is."""
        if self.old is not None:
            with locked(self.path / ".sweep.lock", wait=True):
                stored, now = Outline.read(self.path), self.outline
                marked = dataclasses.replace(stored, edited=now.edited, unchecked=now.unchecked)
                marked.write(self.path)

    def dataset(self, config: RunConfig) -> Dataset:
        if (key := _data_key(config)) not in self._datasets:
            alike = (row for row, other in self.declared.items() if _data_key(other) == key)
            earlier = (folder for row in alike for folder in self.runs_of(row))
            begun = self.old.rows if self.old else {}
            self._datasets[key] = datasets.prepared(
                config,
                earlier,
                beside=sorted(path.parent for path in self._out.rglob(record.FILE)),
                with_test=self.trial.tune and self.trial.max_seeds is not None,
                adds_rows=any(row not in begun for row in self.selection.runs),
            )
        return self._datasets[key]

    def first_rate(self, row: str) -> float:
        config = self.declared[row]
        return config.optimizer.peak(config.model.d_model)

    @functools.cached_property
    def flops(self) -> dict[str, float]:
        """Of one run of each row that was asked for."""
        configs = {row: self.configs[row] for row in self.selection.runs}
        return {row: x.task.cost(x, self.dataset(x)).flops for row, x in configs.items()}

    @property
    def plan(self) -> Plan:
        return dataclasses.replace(
            self.outline.plan(),
            rows=list(self.selection.runs),
            seeds=self.selection.seeds or self.selection.sweep.seeds,
            max_seeds=self.trial.max_seeds,
        )

    def job(self, run: RunKey, mesh: str | None) -> Job:
        config = self.configs[run.row]
        if run.tuning:
            config = tuning.tuning_run(config, run.settings)
        else:
            config = self._judging(config, run.settings, run.seed)
        name = f"{run.row}{self.at_size}{',' * (self.size != 1)} {run.which}"
        folder = layout.folder_of(self.path, run)
        return Job(name, run.row, config, self.dataset(config), folder, mesh, self.flops[run.row])

    @functools.cached_property
    def split(self) -> str:
        """That the verdicts are on. A screen has chosen its rows by the dev set."""
        if not self.trial.screen:
            return "dev"
        if self.old and self.runs_of(self.baseline):
            return self.old.split
        sizes = self.dataset(self.declared[self.baseline]).facts["examples"]
        return "test" if "test" in sizes else "dev"

    def _judging(self, config: RunConfig, settings: Settings, seed: int) -> RunConfig:
        config, on_test = tuning.at_settings(config, settings), self.split == "test"
        return dataclasses.replace(config, seed=seed, score_test=config.score_test or on_test)

    def stored_runs(self) -> Iterator[tuple[Path, RunConfig]]:
        """Every run of the rows in the folder, spare ones too, with the config it ought to have."""
        if (old := self.old) is None:
            return
        for row, config in self.configs.items():
            seeds = {x: seed for seed, x in layout.run_folders(self.path, row, spares=True).items()}
            for folder in self.runs_of(row):
                settings = old.tuned_settings(row, Record.read(folder))
                # A dial that the row has lost is named when the run is refused.
                own = tuple(x for n, x in enumerate(settings) if not n or tuning.has(config, x[0]))
                if folder in seeds:
                    yield folder, self._judging(config, own, seeds[folder])
                else:
                    yield folder, tuning.tuning_run(config, own)

    def _dials(self, base_is_tuned: bool) -> tuple[dict[str, list[Dial]], dict[str, float]]:
        """Each row's besides its rate, and the rates of those that need no search."""
        if not self.trial.tune:
            return {}, {}
        begun = [row for row in self.declared if self.runs_of(row)]
        had = {row: self.old.dials_of(row)[1:] for row in begun} if self.old else {}
        known = {x: r for x, r in self.old.known_rates.items() if x in had} if self.old else {}
        dials, needs_search = tuning.dials_for(
            self.declared, self.baseline, self.trial.also_tune, had, base_is_tuned
        )
        if not needs_search and self.baseline not in had:
            known[self.baseline] = self.first_rate(self.baseline)
        return dials, known

    def match_of(self, row: str) -> str:
        """Under "auto", a row that has begun goes on as it was matched."""
        if self.trial.match != "auto":
            return self.trial.match or ""
        if self.old and self.runs_of(row):
            return self.old.matched_on.get(row, self.trial.usual_match)
        return self.selection.sweep.named_rows[row].match

    @functools.cached_property
    def outline(self) -> Outline:
        selection, sweep, trial = self.selection, self.selection.sweep, self.trial
        named, pairs = sweep.named_rows, selection.pairs
        # A running command may have listed another side that it has yet to train.
        needed = {*self.configs, *(self.old.rows if self.old else ())}
        rows = {x: dict(row.published) for x, row in named.items() if row.judged or x in needed}
        in_rounds = [row for row in selection.runs if row != self.baseline and trial.max_seeds]
        measured = shipped_for(base := self.declared[self.baseline], self.dataset(base))
        dials, known = self._dials(measured.is_tuned)
        both = [(row, self.declared[row], config) for row, config in self.configs.items()]
        others, is_on_text = self._other_rows(), not isinstance(base.task, ArrayTask)
        outline = Outline(
            title=sweep.title,
            scale=sweep.scale_name(selection.scale),
            baseline=self.baseline,
            rows=self.old.rows | rows if self.old and selection.other_row else rows,
            published_on=sweep.published_on,
            claims=[dataclasses.asdict(claim) for claim in sweep.claims],
            command=selection.command,
            changes=self._changes(),
            tuned_from={row: self.first_rate(row) for row in self.configs if trial.tune},
            dials={x: list(map(dataclasses.asdict, own)) for x, own in dials.items() if own},
            known_rates=known,
            first_seed=base.seed,
            pairs={name: list(x) for name, x in pairs.items() if x != (name, self.baseline)},
            references=[row for row in self.configs if not named[row].judged],
            noise=measured.noise,
            separate=sweep.as_compare,
            batches=[list(pairs)] * trial.screen,
            broken=dict(selection.broken),
            split=self.split,
            built_in=[x for x in pairs if is_on_text and is_published_change(x, named[x])],
            match=trial.usual_match,
            matched_on={x: y for x in self.configs if (y := self.match_of(x)) != trial.usual_match},
            matched_from={row: x.model.d_ff for row, x, y in both if x.model.d_ff != y.model.d_ff},
            steps_from={row: x.train.steps for row, x, y in both if x.train.steps != y.train.steps},
            step_times=self._step_times and {self.baseline: 1.0} | self._step_times,
            seeds={row: [x.seed for x in runs] for row, runs in selection.runs.items()},
            in_rounds=in_rounds,
            edited=[row for row, state in others.items() if state == "edited"],
            unchecked=[row for row, state in others.items() if state == "unchecked"],
            size=self.size,
            sizes=sorted(set(trial.sizes) - {1}) if self.size == 1 else [],
        )
        if self.old is None:
            return outline
        return continued(outline, self.old, self.path, selection)

    def _other_rows(self) -> dict[str, State]:
        """Those that earlier commands left, and that are still reported."""
        if self.old is None or (other_row := self.selection.other_row) is None:
            return {}

        def declare(row: str) -> RunConfig | None:
            config = other_row(row, self._out)
            return config and self._resized(config)

        others = (row for row in self.old.rows if row not in self.configs)
        runs = {
            row: next(iter(layout.run_folders(self.path, row).values()), None) for row in others
        }
        return {row: state_of(row, run, declare, self.old) for row, run in runs.items() if run}

    def _changes(self) -> dict[str, dict[str, Any]]:
        base = to_json(self.configs[self.baseline])
        changes = {}
        for row, config in self.configs.items():
            changes[row] = changed_fields(base, own := to_json(config), tuned=self.trial.tune)
            reading = ("source", "columns", "header")  # which may change the text
            changes[row] |= {
                f"data.{x}": own["data"][x] for x in reading if own["data"][x] != base["data"][x]
            }
        return changes

    def runs_of(self, row: str) -> list[Path]:
        if self.old is None:
            return []
        judging = layout.run_folders(self.path, row, spares=True).values()
        return [*judging, *layout.tuning_folders(self.path, row, spares=True)]

    def finished_runs(self, row: str) -> int:
        return sum(Record.read(folder).finished for folder in self.runs_of(row))

    def _check_folder(self) -> None:
        old, folder, rows = self.old, self.path, self.selection.sweep.named_rows
        if old is None:
            ours = [name for name in (*REPORT_FILES, "record.json") if (folder / name).exists()]
            require(
                not ours,
                f"{folder} is not a sweep's folder, and holds {', '.join(ours)}; use a new one",
            )
            return
        require(not old.programs, f"{folder} holds a trial of programs; choose another --out")
        require(
            old.baseline in rows or not self.runs_of(old.baseline),
            f"{folder} holds another sweep, whose baseline is {old.baseline}; choose another --out",
        )
        if not (begun := list(filter(self.runs_of, old.rows))):
            return
        require(
            bool(old.tuned_from) == self.trial.tune,
            f"{folder} holds runs whose rates were {'not ' * self.trial.tune}tuned; "
            f"{'' if self.trial.tune else 'add --tune, or '}choose another --out",
        )
        require(
            bool(old.batches) == self.trial.screen,
            f"{folder} holds {'no' if self.trial.screen else 'a'} screen; choose another --out",
        )
        others = [row for row in begun if row not in rows]
        if self.selection.other_row:
            require(
                not others or old.match == self.trial.usual_match,
                f"{folder} holds rows with --match {old.match or 'none'}; choose another --out",
            )
            return
        for row in others:
            log.warning(
                "row %s is no longer declared, so it is not reported. Its runs stay, and it still "
                "shares the error rate",
                row,
            )

    def _check_tuning(self) -> None:
        untuned = ((row, tuning.at_rate(config, 1.0)) for row, config in self.declared.items())
        for row, first in repeats((row, what_it_computes(config)) for row, config in untuned):
            raise UserError(
                f"row {row} differs from row {first} only in its learning rate, which is tuned. "
                "To start the search at another rate, give it with --set"
            )
        self._dials(base_is_tuned=True)  # for its refusals
        for row in self.declared:
            before = self.old.tuned_from.get(row) if self.old and self.runs_of(row) else None
            require(
                before in (None, self.first_rate(row)),
                f"row {row} in {self.path} was tuned from a rate of {before or 0:.3g}, and would "
                f"now start from {self.first_rate(row):.3g}; choose another --out",
            )

    def _check_distinct(self) -> None:
        """Settings that differ can still give the same model and the same tokens."""

        def key(config: RunConfig) -> tuple[str | None, ...]:
            datasets.check_data(self._judging(config, (), 0), dataset := self.dataset(config))
            on_tokens = dataclasses.replace(
                config, data=DataConfig(max_length=config.data.max_length)
            )
            return *what_it_computes(on_tokens), *(dataset.facts.get(name) for name in DATA_HASHES)

        for row, first in repeats((row, key(self.configs[row])) for row in self.selection.runs):
            raise UserError(
                f"row {row} changes nothing{self.at_size}: it has the model and the tokens of "
                f"row {first}. Remove it, or choose other rows"
            )
