"""What a trial is asked to do, and what it is told of each run."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from attn_research.trial.intervals import Score
from attn_research.trial.measures import Measure

RATE = "rate"


@dataclass(frozen=True, kw_only=True)
class Plan:
    rows: Sequence[str]  # to train; any other row that has results is only judged
    baseline: str
    measures: Sequence[Measure] = ()  # the main one first
    seeds: int = 1  # of each row, or the fewest if there are rounds
    first_seed: int = 0
    max_seeds: int | None = None  # adds seeds in rounds
    first_rates: Mapping[str, float] = field(default_factory=dict)  # of the rows that are tuned
    in_rounds: Collection[str] = ()  # the rows that an earlier plan gave their seeds in rounds
    edited: Collection[str] = ()  # the rows whose code is no longer that of their runs
    dropped: int = 0  # rows that were judged and then removed; they still share the error rate
    # A measure here is judged only between rows that cannot be compared in the one that it names.
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_adaptive(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return bool(self.first_rates) or self.max_seeds is not None


class RunKey(NamedTuple):
    row: str
    seed: int
    settings: tuple[tuple[str, float], ...] = ()  # those that are tuned, by name
    tuning: bool = False  # such a run chooses the settings, and never judges


@dataclass(frozen=True)
class RunResult:
    """A run is pending from when it is handed out. Each mapping is by the measures' keys."""

    status: Literal["pending", "failed", "diverged", "done"]
    loss: float = math.inf  # the main measure as it is judged, turned so that less is better
    scores: Mapping[str, Score] = field(default_factory=dict)
    unscored: Mapping[str, str] = field(default_factory=dict)  # why the run has no score
    chance: Mapping[str, float] = field(default_factory=dict)  # the score for learning nothing
    # Two scores can be compared only if these agree, wherever neither is None.
    basis: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)
    trivial: float | None = None  # the loss that a model must beat to have learnt anything

    @property
    def finished(self) -> bool:
        """A run that diverged would diverge again, so it is finished too."""
        return self.status in ("done", "diverged")


Results = Mapping[RunKey, RunResult]
PENDING = RunResult("pending")
