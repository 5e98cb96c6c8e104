"""`sweep.json`."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from attn_research.core.errors import UserError, require
from attn_research.core.files import read_versioned, write_json
from attn_research.core.specs.fields import construct
from attn_research.runs.migration import files as migration
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder import archive, layout

FORMAT = 3
FILE = "sweep.json"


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
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)  # from the baseline, by row
    tuned_from: dict[str, float] = field(default_factory=dict)  # each row's first rate
    match: str = ""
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
            fields = migration.outline(fields, version, functools.partial(_any_config, folder))
            return construct(cls, fields, "")
        except (UserError, LookupError, TypeError) as error:
            raise UserError(f"{folder / FILE} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, dataclasses.asdict(self), version=FORMAT)

    def over(self, other: Self) -> Self:
        """With what `other` knows of further rows and sizes."""
        was_matched = other.matched_from or other.steps_from
        return dataclasses.replace(
            self,
            changes=other.changes | self.changes,
            tuned_from=other.tuned_from | self.tuned_from,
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


def _any_config(folder: Path, row: str) -> dict[str, Any] | None:
    for place in (*layout.run_folders(folder, row).values(), *layout.tuning_folders(folder, row)):
        return Record.read(place).config
    parent = layout.run_folder(folder, row, 0).parent
    return next((x.config for at, x in archive.read(folder).items() if at.parent == parent), None)
