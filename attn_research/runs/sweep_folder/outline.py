"""`sweep.json`."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from attn_research.core.errors import UserError, require
from attn_research.core.files import read_versioned, write_json
from attn_research.core.specs.fields import construct
from attn_research.runs.migration import files as migration
from attn_research.runs.record import Record
from attn_research.runs.settings import setting
from attn_research.runs.sweep_folder import archive, layout
from attn_research.runs.sweep_folder.results import STAND_INS
from attn_research.trial.dials import RATE, Dial, Settings
from attn_research.trial.plan import Pair, Plan

FORMAT = 3
FILE = "sweep.json"
TITLE = "Does this change matter?"  # of a trial that has no sweep file


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a report needs of the declaration, so that it runs none of the user's code."""

    title: str
    scale: str
    baseline: str
    rows: dict[str, dict[str, float]]  # in order, with their published figures
    published_on: str
    claims: list[dict[str, Any]]
    command: str = ""  # that trains more of this sweep
    programs: dict[str, str] = field(default_factory=dict)  # by row, in a trial of programs
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)  # from the baseline, by row
    tuned_from: dict[str, float] = field(default_factory=dict)  # each row's first rate
    dials: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # tuned besides the rate
    known_rates: dict[str, float] = field(default_factory=dict)  # of rows that need no search
    first_seed: int = 0
    pairs: dict[str, list[str]] = field(default_factory=dict)  # see Plan, for this and the next 3
    references: list[str] = field(default_factory=list)
    noise: dict[str, float] = field(default_factory=dict)
    separate: bool = False
    batches: list[list[str]] = field(default_factory=list)  # of a screen's ideas; see Plan
    broken: dict[str, str] = field(default_factory=dict)  # why an idea could not be screened
    split: str = "dev"  # that the verdicts are on
    built_in: list[str] = field(default_factory=list)  # the rows that are a published change alone
    match: str = ""
    matched_on: dict[str, str] = field(default_factory=dict)  # for rows with a `match` of their own
    matched_from: dict[str, int] = field(default_factory=dict)  # each row's d_ff as declared
    steps_from: dict[str, int] = field(default_factory=dict)  # each row's steps as declared
    step_times: dict[str, float] = field(default_factory=dict)  # as multiples of the baseline's
    seeds: dict[str, list[int]] = field(default_factory=dict)  # asked of each row at the outset
    in_rounds: list[str] = field(default_factory=list)  # rows whose results decided their seeds
    dropped: list[str] = field(default_factory=list)  # rows that had seeds, and are not declared
    # Rows with a user's code that the last command did not name: edited since, or not to be found.
    edited: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    size: float = 1.0
    sizes: list[float] = field(default_factory=list)  # the others of its ladder

    @classmethod
    def read(cls, folder: Path) -> Self:
        require((folder / FILE).is_file(), f"{folder} is not a sweep's folder: it has no {FILE}")
        fields, version = read_versioned(folder / FILE, version=FORMAT)
        try:
            fields = migration.outline(fields, version, _runs_in(folder))
            return construct(cls, fields, "")
        except (UserError, LookupError, TypeError) as error:
            raise UserError(f"{folder / FILE} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, dataclasses.asdict(self), version=FORMAT)

    def dials_of(self, row: str) -> list[Dial]:
        if row not in self.tuned_from:
            return []
        return [Dial(RATE, self.tuned_from[row]), *(Dial(**x) for x in self.dials.get(row, ()))]

    def tuned_settings(self, row: str, record: Record) -> Settings:
        return tuple(
            (x.name, record.peak_rate if x.name == RATE else setting(record.config, x.name))
            for x in self.dials_of(row)
        )

    def plan(self) -> Plan:
        """One that judges what the folder holds, and trains nothing."""
        return Plan(
            rows=(),
            baseline=self.baseline,
            first_seed=self.first_seed,
            dials={row: self.dials_of(row) for row in self.tuned_from},
            known={row: ((RATE, rate),) for row, rate in self.known_rates.items()},
            pairs={name: Pair(*rows) for name, rows in self.pairs.items()},
            references=set(self.references),
            noise=self.noise,
            separate=self.separate,
            batches=self.batches,
            checks_seeds=bool(self.programs),
            in_rounds=set(self.in_rounds),
            edited=self.edited,
            dropped=len(self.dropped),
            stand_ins=STAND_INS,
        )

    def over(self, other: Self) -> Self:
        """With what `other` knows of further rows and sizes."""
        was_matched = other.matched_from or other.steps_from
        return dataclasses.replace(
            self,
            changes=other.changes | self.changes,
            tuned_from=other.tuned_from | self.tuned_from,
            dials=other.dials | self.dials,
            known_rates=other.known_rates | self.known_rates,
            pairs=other.pairs | self.pairs,
            references=list(dict.fromkeys(other.references + self.references)),
            built_in=list(dict.fromkeys(other.built_in + self.built_in)),
            matched_on=other.matched_on | self.matched_on,
            match=self.match or (other.match if was_matched else ""),
            matched_from=other.matched_from | self.matched_from,
            steps_from=other.steps_from | self.steps_from,
            step_times=other.step_times | self.step_times,
            seeds=other.seeds | self.seeds,
            in_rounds=list(dict.fromkeys(other.in_rounds + self.in_rounds)),
            dropped=sorted({*other.dropped, *self.dropped} - self.rows.keys()),
            edited=sorted({*other.edited, *self.edited}),
            unchecked=sorted({*other.unchecked, *self.unchecked}),
            sizes=sorted({*other.sizes, *self.sizes}),
        )


def _runs_in(folder: Path) -> Callable[[str, bool], list[Record]]:
    """Gives a row's runs that judge; or, if asked, those that tune it."""
    packed = functools.cache(lambda: archive.read(folder))

    @functools.cache
    def runs(row: str, tuning: bool) -> list[Record]:
        if tuning:
            places, parent = layout.tuning_folders(folder, row), layout.tuning_parent(folder, row)
        else:
            places = list(layout.run_folders(folder, row).values())
            parent = layout.run_folder(folder, row, 0).parent
        return [
            *map(Record.read, places),
            *(x for at, x in packed().items() if at.parent == parent),
        ]

    return runs
