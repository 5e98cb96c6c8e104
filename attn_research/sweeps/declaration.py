"""A sweep is a list of named changes to one config."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from attn_research.errors import UserError, require, unknown
from attn_research.runs.config import SCALES, RunConfig
from attn_research.specs import fingerprint, override, to_json
from attn_research.specs.fields import is_spec
from attn_research.specs.serialise import display

MAX_RUNS = 10_000
MAX_NAME_BYTES = 80  # so that a name, escaped, is still a legal file name
Changes = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """`published` figures are shown beside the row's own. `at_scale` adds changes at one scale."""

    changes: Changes
    published: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    at_scale: Mapping[str, Changes] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Claim:
    """For each row "better", "worse" or "same" than the baseline; or that for each metric."""

    text: str
    expects: Mapping[str, str | Mapping[str, str]]

    def __post_init__(self) -> None:
        require(bool(self.expects), f"the claim {self.text!r} expects nothing")
        for expected in self.expects.values():
            for metric, word in (
                {"ppl": expected} if isinstance(expected, str) else expected
            ).items():
                if metric not in ("ppl", "bleu"):
                    raise unknown("metric", metric, ("ppl", "bleu"))
                if word not in ("better", "worse", "same"):
                    raise unknown("expectation", word, ("better", "worse", "same"))


def grid(axes: Mapping[str, Iterable[Any]]) -> dict[str, Changes]:
    """A row for every combination of the values, named after them."""

    def name(path: str, value: Any) -> str:
        shown = (
            display({"@type": type(value).__name__} | to_json(value)) if is_spec(value) else value
        )
        return f"{path.rpartition('.')[2]}={shown}"

    combinations = list(itertools.islice(itertools.product(*axes.values()), MAX_RUNS + 1))
    require(len(combinations) <= MAX_RUNS, f"a grid is limited to {MAX_RUNS:,} rows")
    changes = [dict(zip(axes, values, strict=True)) for values in combinations]
    rows: dict[str, Changes] = {" ".join(map(name, axes, each.values())): each for each in changes}
    require(len(rows) == len(changes), "two rows of the grid would have the same name")
    return rows


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """`base` is one config, or one for each scale. A baseline that is not a row is the base."""

    rows: Mapping[str, Changes | Row]
    title: str = "Ablations"
    base: RunConfig | Mapping[str, RunConfig] = field(default_factory=SCALES.copy)
    baseline: str = "base"
    seeds: int = 1
    baseline_seeds: int = 3  # at least; they measure the seed noise that other rows borrow
    claims: Sequence[Claim] = ()
    published_on: str = ""  # what the rows' published figures were measured on

    def __post_init__(self) -> None:
        require(isinstance(self.rows, Mapping), "rows must map each row's name to its changes")
        for name, row in self.named_rows.items():
            require(
                isinstance(name, str)
                and name == name.strip()
                and name.isprintable()
                and bool(name),
                f"a row's name must be printable text with no space at its ends, not {name!r}",
            )
            require(
                len(name.encode()) <= MAX_NAME_BYTES, f"{name!r} is over {MAX_NAME_BYTES} bytes"
            )
            require(
                isinstance(row.changes, Mapping) and all(isinstance(k, str) for k in row.changes),
                f'row {name} must be a dict such as {{"model.heads": 4}}, not {row.changes!r}',
            )
            require("seed" not in row.changes, f"row {name} sets the seed; use seeds instead")
        names = [name.casefold() for name in self.named_rows]
        require(len(set(names)) == len(names), "two rows' names differ only in case")
        require(min(self.seeds, self.baseline_seeds) >= 1, "seeds must be at least 1")
        for claim in self.claims:
            self.select(claim.expects)

    @property
    def named_rows(self) -> dict[str, Row]:
        """With the baseline first."""
        rows = {self.baseline: {}, **self.rows}
        return {name: row if isinstance(row, Row) else Row(row) for name, row in rows.items()}

    def select(self, names: Iterable[str] | None) -> list[str]:
        known = self.named_rows
        wanted = set(known if names is None else names)
        for name in sorted(wanted - known.keys()):
            raise unknown("row", name, known)
        require(bool(wanted), "no row was chosen")
        return [name for name in known if name in wanted]

    def scale_name(self, scale: str | None) -> str:
        """Empty for a sweep with one base. The default is the first scale, `demo` if built in."""
        if isinstance(self.base, RunConfig):
            require(scale is None, f"this sweep has one base config, so --scale {scale} is no use")
            return ""
        if scale is not None and scale not in self.base:
            raise unknown("scale", scale, self.base)
        return scale or next(iter(self.base))

    def config(
        self, row: str, *, scale: str | None = None, settings: Changes | None = None
    ) -> RunConfig:
        """`settings` change the base, and the row's changes are made on top of them."""
        name, chosen = self.scale_name(scale), self.named_rows[self.select([row])[0]]
        base = self.base if isinstance(self.base, RunConfig) else self.base[name]
        base = override(base, settings or {})
        try:
            return override(base, {**chosen.changes, **chosen.at_scale.get(name, {})})
        except UserError as error:
            raise UserError(f"row {row}: {error}") from None

    def configs(
        self, rows: Iterable[str] | None, *, scale: str | None, settings: Changes | None
    ) -> dict[str, RunConfig]:
        """The chosen rows, which must differ from the baseline and from each other."""
        chosen = self.select(rows)
        configs = {
            name: self.config(name, scale=scale, settings=settings)
            for name in self.select([self.baseline, *chosen])
        }
        seen: dict[tuple[str, str], str] = {}
        for name, config in configs.items():
            first = seen.setdefault((fingerprint(config), config.data.source), name)
            require(
                first == name,
                f"row {name} changes nothing: it is the same as row {first}. "
                "Remove it, or choose other rows with --rows",
            )
        return {name: configs[name] for name in chosen}
