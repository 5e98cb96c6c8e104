"""What one command asks of a sweep."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from attn_research.core.errors import require, unknown
from attn_research.runs.config import RunConfig
from attn_research.sweeps.declaration import Sweep
from attn_research.sweeps.grids import MAX_RUNS, Changes
from attn_research.trial.plan import MAX_SEEDS, Pair

SIZES = (1 / 16, 1024)  # the least and the most
SCREEN_SEEDS = 6
MAX_PASSES = 4  # up to which repeated text is about as good as new (Muennighoff et al. 2023)
_LIKELY_RATES = 7
_MATCHES = ("auto", "params", "flops", "time")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The steps of a fair trial. Each only decides which ordinary runs come next."""

    tune: bool = False
    also_tune: Sequence[str] = ()  # paths, or fields of a row's own parts
    match: str | None = None  # "auto" is each row's own
    max_seeds: int | None = None
    sizes: Sequence[float] = ()
    max_passes: float | None = None  # over the training text
    screen: bool = False  # whether only the rows that look good on the tuning seed are judged

    def __post_init__(self) -> None:
        if self.match not in (None, *_MATCHES):
            raise unknown("thing to match", str(self.match), _MATCHES)
        require(
            self.max_passes is None or self.max_passes > 0,
            f"--max-passes must be above 0, not {self.max_passes}",
        )
        require(
            self.max_seeds is None or self.max_seeds >= 2,
            f"--max-seeds must be at least 2, as one seed gives no verdict, not {self.max_seeds}",
        )
        for size in self.sizes:
            require(SIZES[0] <= size <= SIZES[1], f"a size must be from 1/16 to 1024, not {size}")
        require(
            not self.sizes or set(self.sizes) != {1},
            "--sizes needs a size besides 1, as in 0.5,1,2",
        )

    def as_compare(self) -> Self:
        """With the steps of `attn compare`, where none was asked for."""
        return dataclasses.replace(
            self,
            tune=True,
            match=self.match or "auto",
            max_seeds=self.max_seeds or (SCREEN_SEEDS if self.screen else MAX_SEEDS),
            max_passes=self.max_passes or MAX_PASSES,
        )

    @property
    def usual_match(self) -> str:
        return "params" if self.match == "auto" else self.match or ""

    @property
    def runs_at_a_time(self) -> int:
        """Of one row, if it is adaptive: a search's likely rates, or all its seeds."""
        return max(_LIKELY_RATES * self.tune, self.max_seeds or 1)

    @property
    def is_adaptive(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return self.tune or self.max_seeds is not None


@dataclass(frozen=True)
class Selection:
    sweep: Sweep
    scale: str | None = None
    settings: Changes | None = None
    rows: Iterable[str] | None = None
    seeds: int | None = None
    trial: Trial = Trial()
    command: str = ""  # for the report's advice on what to run next
    # With this, the folder's rows that the sweep does not declare are kept. Given such a row's name
    # and the folder, it loads the row anew from the files in that name, or returns None.
    other_row: Callable[[str, Path], RunConfig | None] | None = None
    broken: Mapping[str, str] = dataclasses.field(default_factory=dict)  # ideas left out, and why

    @functools.cached_property
    def _resolved(self) -> tuple[dict[str, RunConfig], dict[str, Pair]]:
        rows = self.rows
        if rows is not None and self.trial != Trial():
            rows = [self.sweep.baseline, *rows]
        return self.sweep.resolved(rows, scale=self.scale, settings=self.settings)

    @property
    def pairs(self) -> dict[str, Pair]:
        """By the names of the chosen rows that are judged."""
        return self._resolved[1]

    @functools.cached_property
    def runs(self) -> dict[str, list[RunConfig]]:
        """As declared: before any resizing, matching, tuning or further seeds."""
        sweep, most = self.sweep, self.trial.max_seeds
        require(
            self.seeds is None or self.seeds >= 1, f"--seeds must be at least 1, not {self.seeds}"
        )
        require(
            most is None or (self.seeds or 0) <= most,
            f"--seeds {self.seeds} is more than --max-seeds {most}",
        )
        configs, seeds = self._resolved[0], self.seeds or sweep.seeds
        total = max(seeds, most or 0) * len(configs)
        require(
            total * len({1, *self.trial.sizes}) <= MAX_RUNS,
            f"a sweep is limited to {MAX_RUNS:,} runs",
        )
        return {
            row: [dataclasses.replace(config, seed=config.seed + n) for n in range(seeds)]
            for row, config in configs.items()
        }

    def set_by(self, row: str) -> set[str]:
        """The paths that the row itself sets, which matching leaves alone."""
        declared = self.sweep.named_rows[row]
        return {*declared.changes, *declared.at_scale.get(self.sweep.scale_name(self.scale), {})}

    def config(self, row: str) -> RunConfig:
        if row in self.runs:
            return self.runs[row][0]
        return self.sweep.config(row, scale=self.scale, settings=self.settings)
