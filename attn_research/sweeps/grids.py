"""Rows for every combination of some values."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self

from attn_research.core.errors import require
from attn_research.core.files import digest
from attn_research.core.specs import to_json
from attn_research.core.specs.fields import is_spec
from attn_research.core.specs.serialise import display

MAX_RUNS = 10_000
_LONGEST_NAME = 80  # bytes
Changes = Mapping[str, Any]


class CellName(str):
    """Two grids can give different rows one name. As keys they stay apart, to be refused."""

    changes: Changes

    @classmethod
    def of(cls, text: str, changes: Changes) -> Self:
        name = cls(text)
        name.changes = changes
        return name

    def __eq__(self, other: object) -> bool:
        same_row = not isinstance(other, CellName) or vars(self) == vars(other)
        return str(self) == (str(other) if isinstance(other, str) else other) and same_row

    __hash__ = str.__hash__


def grid(axes: Mapping[str, Iterable[Any]]) -> dict[str, Changes]:
    """A row for every combination of the values, named after them.

    A combination that equals the base is the baseline's row, and is not trained twice.

    Args:
        axes: The values of each config path.

    Examples:
        >>> list(grid({"model.heads": [2, 4], "model.pre_norm": [True]}))
        ['heads=2 pre_norm=True', 'heads=4 pre_norm=True']
    """
    require(bool(axes), "a grid needs at least one axis")
    values = {}
    for path, axis in axes.items():
        require(
            isinstance(axis, Iterable) and not isinstance(axis, str),
            f"the grid's axis {path} must be a list of values, not {axis!r}",
        )
        values[path] = list(itertools.islice(axis, MAX_RUNS + 1))
        require(bool(values[path]), f"the grid's axis {path} has no values, so it has no rows")
    combinations = list(itertools.islice(itertools.product(*values.values()), MAX_RUNS + 1))
    require(len(combinations) <= MAX_RUNS, f"a grid is limited to {MAX_RUNS:,} rows")
    changes = [dict(zip(axes, each, strict=True)) for each in combinations]
    names = list(map(_name, changes))
    require(len(set(names)) == len(names), "two rows of the grid would have the same name")
    return {CellName.of(name, each): each for name, each in zip(names, changes, strict=True)}


def _name(changes: Changes) -> str:
    """In full if that is short enough; else with initials for the fields; else cut and hashed."""
    fields = [path.rpartition(".")[2] for path in changes]
    shown = [
        display({"@type": type(value).__name__} | to_json(value)) if is_spec(value) else value
        for value in changes.values()
    ]
    initials = ["".join(word[:1] for word in field.split("_")) for field in fields]
    for labels in (fields, initials):
        name = " ".join(f"{label}={value}" for label, value in zip(labels, shown, strict=True))
        if len(name.encode()) <= _LONGEST_NAME:
            return name
    return f"{name.encode()[:70].decode(errors='ignore')}~{digest(name)[:8]}"
