"""A sweep is a list of named changes to one config."""

import dataclasses
import functools
import math
import numbers
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from attn_research.core.errors import UserError, log, require, unknown
from attn_research.core.specs import fingerprint, override
from attn_research.parts.catalogue import CATALOGUE
from attn_research.runs.config import RunConfig
from attn_research.runs.scales import SCALES
from attn_research.sweeps.grids import CellName, Changes
from attn_research.text.decoding.config import DecodeConfig
from attn_research.text.metrics.measures import MEASURES
from attn_research.trial.plan import Pair

MAX_NAME_BYTES = 1000


@dataclass(frozen=True)
class Row:
    """A sweep's row, where a plain dict of changes is not enough.

    Args:
        changes: New values by config path.
        published: Figures by metric, such as {"bleu": 25.8}, to show beside the row's own.
        at_scale: By the name of one of the sweep's scales, further changes that are made only
            there. They win over `changes`.
        against: The row that it is compared with; by default the baseline.
        judged: False for a row that only serves as another's `against`.
        match: What it gets as much of as the baseline where the trial's `match` is "auto":
            "params", "flops" or "none".

    Examples:
        >>> row = Row({"model.layers": 4}, at_scale={"paper": {"model.layers": 8}})
        >>> sweep = Sweep(rows={"deeper": row})
        >>> [sweep.config("deeper", scale=x).model.layers for x in ("small", "paper")]
        [4, 8]
    """

    changes: Changes
    published: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    at_scale: Mapping[str, Changes] = field(default_factory=dict, kw_only=True)
    against: str | None = field(default=None, kw_only=True)
    judged: bool = field(default=True, kw_only=True)
    match: str = field(default="params", kw_only=True)

    def __post_init__(self) -> None:
        if self.match not in (choices := ("params", "flops", "none")):
            raise unknown("thing to match", str(self.match), choices)
        for name, figure in self.published.items():
            require(
                isinstance(figure, numbers.Real) and math.isfinite(figure),
                f"the published {name} must be a number, not {figure!r}; leave it out if unknown",
            )


@dataclass(frozen=True)
class Claim:
    """A statement that the report checks against the results.

    Args:
        text: The statement, as the report shows it.
        expects: For each row "better", "worse" or "same" than the baseline; or a dict with one of
            those for each metric.

    Examples:
        >>> claim = Claim("Dropout helps", {"no-dropout": "worse"})
        >>> sweep = Sweep(rows={"no-dropout": {"model.dropout": 0.0}}, claims=[claim])
    """

    text: str
    expects: Mapping[str, str | Mapping[str, str]]

    def __post_init__(self) -> None:
        require(bool(self.expects), f"the claim {self.text!r} expects nothing")
        for expected in self.expects.values():
            for word in [expected] if isinstance(expected, str) else expected.values():
                if word not in ("better", "worse", "same"):
                    raise unknown("expectation", word, ("better", "worse", "same"))


def _as_row(row: Changes | Row) -> Row:
    return row if isinstance(row, Row) else Row(row)


def what_it_computes(config: RunConfig) -> tuple[str, str]:
    """The same for configs that differ only in fields which play no part in the dev scores."""
    decode = config.decode if config.task.has_source else DecodeConfig()
    plain = dataclasses.replace(config, decode=decode, score_test=False, metrics=())
    return fingerprint(plain), config.data.source


def repeats(rows: Iterable[tuple[str, Hashable]]) -> Iterator[tuple[str, str]]:
    """Of rows with their keys: each whose key an earlier one has, and that earlier row."""
    seen: dict[Hashable, str] = {}
    for row, key in rows:
        if (first := seen.setdefault(key, row)) != row:
            yield row, first


def _looks_like(name: str, other: str) -> bool:
    """A slip of the keys, rather than a sibling such as `n2` beside `n4`."""
    near = abs(len(name) - len(other)) <= 1 and SequenceMatcher(None, name, other).ratio() > 0.8
    same_digits = re.findall("[0-9]", name) == re.findall("[0-9]", other)
    return same_digits and (near or sorted(name) == sorted(other))


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A base config, and named rows of changes to it.

    Args:
        rows: By name, each row's changes by config path, or a `Row`.
        title: Of the report.
        base: One config, or one for each scale; by default `SCALES`.
        baseline: The row that the others are compared with, or a name for the unchanged base.
        seeds: For each row.
        claims: Statements for the report to check.
        published_on: What the rows' published figures were measured on.
        as_compare: Whether each row gets the trial that `attn compare` would give it alone:
            matched, tuned, seeded in rounds, and with the whole error rate to itself.

    Examples:
        >>> sweep = Sweep(rows={"deeper": {"model.layers": times(2)}})
        >>> sweep.config("deeper", scale="paper").model.layers
        12
    """

    rows: Mapping[str, Changes | Row]
    title: str = "Ablations"
    base: RunConfig | Mapping[str, RunConfig] = field(default_factory=lambda: SCALES)
    baseline: str = "base"
    seeds: int = 1
    claims: Sequence[Claim] = ()
    published_on: str = ""
    as_compare: bool = False

    def __post_init__(self) -> None:
        require(isinstance(self.rows, Mapping), "rows must map each row's name to its changes")
        cells = [str(name) for name in self.rows if isinstance(name, CellName)]
        for name, count in Counter(cells).items():
            require(
                count == 1, f"two grids give different rows the name {name!r}; join or rename them"
            )
        scales = [] if isinstance(self.base, RunConfig) else list(self.base)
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
            if row.against is not None:
                require(
                    row.against != name != self.baseline, f"row {name} cannot have that `against`"
                )
                self.select([row.against])
            for scale in row.at_scale:
                require(bool(scales), f"row {name} has at_scale, but the sweep has one base config")
                if scale not in scales:
                    raise UserError(f"row {name}, at_scale: {unknown('scale', scale, scales)}")
        if self.baseline != "base" and self.baseline not in self.rows:
            for name in (name for name in self.rows if _looks_like(self.baseline, name)):
                raise unknown("baseline", self.baseline, [name])
        names = [name.casefold() for name in self.named_rows]
        require(len(set(names)) == len(names), "two rows' names differ only in case")
        require(self.seeds >= 1, "seeds must be at least 1")
        for claim in self.claims:
            self.select(claim.expects)
            for named in (each for each in claim.expects.values() if not isinstance(each, str)):
                for metric in sorted(named.keys() - set(known := self._metric_names())):
                    raise unknown("metric", metric, known)

    def _metric_names(self) -> list[str]:
        bases = [self.base] if isinstance(self.base, RunConfig) else self.base.values()
        own = (metric.name for base in bases for metric in (*base.task.metrics, *base.metrics))
        return [*(measure.key for measure in MEASURES), *own]

    @functools.cached_property
    def named_rows(self) -> dict[str, Row]:
        """With the baseline first."""
        rows = {self.baseline: {}, **self.rows}
        return {str(x) if isinstance(x, CellName) else x: _as_row(row) for x, row in rows.items()}

    def select(self, names: Iterable[str] | None) -> list[str]:
        """The rows of those names, or all for None, in the sweep's order."""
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
        """One row's config.

        Args:
            row: Its name.
            scale: Which of the sweep's bases; by default its first.
            settings: Changes to the base. The row's are made on top of them.
        """
        if row != self.baseline and row not in self.rows:
            raise unknown("row", row, self.named_rows)
        name, chosen = self.scale_name(scale), _as_row(self.rows.get(row, {}))
        base = self.base if isinstance(self.base, RunConfig) else self.base[name]
        base = override(base, settings or {})
        try:
            return override(base, {**chosen.changes, **chosen.at_scale.get(name, {})})
        except UserError as error:
            raise UserError(f"row {row}: {error}") from None

    def configs(
        self, rows: Iterable[str] | None, *, scale: str | None, settings: Changes | None
    ) -> dict[str, RunConfig]:
        return self.resolved(rows, scale=scale, settings=settings)[0]

    def resolved(
        self, rows: Iterable[str] | None, *, scale: str | None, settings: Changes | None
    ) -> tuple[dict[str, RunConfig], dict[str, Pair]]:
        """The distinct configs that the chosen rows need, and the two that each is judged by."""
        named, chosen = self.named_rows, self.select(rows)
        wanted = {*chosen, *filter(None, (named[name].against for name in chosen))}
        # A row that is not judged takes the runs of any equal one.
        order = sorted(self.select([self.baseline, *wanted]), key=lambda x: not named[x].judged)
        configs = {name: self.config(name, scale=scale, settings=settings) for name in order}
        same = dict(repeats((name, what_it_computes(x)) for name, x in configs.items()))
        pairs = {
            name: Pair(*(same.get(x, x) for x in (name, named[name].against or self.baseline)))
            for name in chosen
            if name != self.baseline and named[name].judged
        }
        cells = {str(name) for name in self.rows if isinstance(name, CellName)}
        for name, pair in list(pairs.items()):
            twin = pairs.get(same.get(name, ""))
            if pair.row != pair.against and pair != twin:
                continue
            # A row of the catalogue is written for any base, so it is no mistake that this has it.
            listed = named[name].changes is CATALOGUE.get(name)
            require(
                listed or (pair.row == self.baseline and name in cells),
                f"row {name} changes nothing that its model uses: it is the same as row "
                f"{pair.row}. Remove it, or choose other rows with --rows",
            )
            if listed and pair.row == self.baseline:
                log.warning("the base already has %s, so that row is left out", name)
            else:
                log.info("%s is the same as %s, and runs under that name", name, pair.row)
            del pairs[name]
        wanted = {same.get(name, name) for name in wanted}
        return {name: configs[name] for name in named if name in wanted}, pairs
