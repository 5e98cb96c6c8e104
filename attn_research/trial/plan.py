"""What a trial is asked to do, and what it is told of each run."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from attn_research.trial.dials import Dial, Settings
from attn_research.trial.intervals import Score
from attn_research.trial.measures import Measure

MAX_SEEDS = 12  # unless another number is asked for


class Pair(NamedTuple):
    """The two rows whose runs a verdict compares."""

    row: str
    against: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    rows: Sequence[str]  # to train; any other row that has results is only judged
    baseline: str
    measures: Sequence[Measure] = ()  # the main one first
    seeds: int = 1  # of each row, or the fewest if there are rounds
    first_seed: int = 0
    max_seeds: int | None = None  # adds seeds in rounds
    dials: Mapping[str, Sequence[Dial]] = field(default_factory=dict)  # by row, the rate first
    known: Mapping[str, Settings] = field(default_factory=dict)  # of rows that were tuned before
    # By name, the verdicts that are not that of a row against the baseline.
    pairs: Mapping[str, Pair] = field(default_factory=dict)
    references: Collection[str] = ()  # the rows that only serve as a pair's other side
    noise: Mapping[str, float] = field(default_factory=dict)  # a paired SD for this very base
    separate: bool = False  # whether each verdict has the whole error rate to itself
    # In a screen, the names of the ideas that each command added. See screening.py.
    batches: Sequence[Sequence[str]] = ()
    checks_seeds: bool = False  # whether a row might not use the seed that it is given
    in_rounds: Collection[str] = ()  # the verdicts that an earlier plan gave seeds in rounds
    edited: Collection[str] = ()  # the rows whose code is no longer that of their runs
    dropped: int = 0  # rows that were judged and then removed; they still share the error rate
    # A measure here is judged only between rows that cannot be compared in the one that it names.
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_adaptive(self) -> bool:
        """Whether later runs depend on the results of earlier ones."""
        return bool(self.dials) or self.max_seeds is not None

    def pairs_among(self, rows: Iterable[str]) -> dict[str, Pair]:
        """By name, each verdict that these rows can give."""
        present, unjudged = dict.fromkeys(rows), {self.baseline, *self.references}
        usual = {row: Pair(row, self.baseline) for row in present if row not in unjudged}
        return {name: x for name, x in {**usual, **self.pairs}.items() if present.keys() >= {*x}}


class RunKey(NamedTuple):
    row: str
    seed: int
    settings: Settings = ()  # those that are tuned
    tuning: bool = False  # such a run chooses the settings, and never judges

    @property
    def which(self) -> str:
        """Of its row's runs, in words."""
        values = ", ".join(f"{name} {value:g}" for name, value in self.settings)
        return f"at {values}" if self.tuning else f"seed {self.seed}"


@dataclass(frozen=True)
class RunResult:
    """A run is pending from when it is handed out. Each mapping is by the measures' keys."""

    status: Literal["pending", "failed", "diverged", "done"]
    loss: float = math.inf  # the main measure as it is judged, turned so that less is better
    scores: Mapping[str, Score] = field(default_factory=dict)
    unscored: Mapping[str, str] = field(default_factory=dict)  # why the run has no score
    # Two scores can be compared only if these agree, wherever neither is None.
    basis: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)
    trivial: float | None = None  # the loss that a model must beat to have learnt anything
    short_loss: float | None = None  # the loss of the same run on a shorter budget
    solved: bool | None = None  # for a run of a probe, whether it has solved the task
    cheated: bool = False  # whether it failed because it could see the answer

    @property
    def finished(self) -> bool:
        """A run that diverged would diverge again, so it is finished too."""
        return self.status in ("done", "diverged")


Results = Mapping[RunKey, RunResult]
BySeed = Mapping[int, RunResult]
PENDING = RunResult("pending")
