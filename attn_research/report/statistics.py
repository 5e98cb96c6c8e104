"""Intervals that cover both seed noise and the sampling of the held-out text.

Rows that share a seed share their data order and initial weights, so a row is compared with the
baseline seed by seed, and only the spread of its own differences is used. The sampling error
comes from leaving out one block of text at a time. The two margins add in quadrature.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from jaxtyping import Float
from scipy import special

ALPHA = 0.05  # the chance of any false verdict in one metric, over all rows and rounds
POWER = 0.8
Verdict = Literal["better", "worse", "no clear difference"]


@dataclass(frozen=True)
class Score:
    """One run in one metric."""

    value: float
    # How the value moves when each block is left out. None if the record has no counts.
    without_block: Float[np.ndarray, " #blocks"] | None
    diverged: bool = False


Scores = Mapping[int, Score]  # by seed


def rounds() -> Iterator[tuple[int, float]]:
    """The seeds that a row has after each round, and the share of ALPHA spent on looking then.

    The shares sum to 1 and do not depend on the budget, so a budget can be raised afterwards.
    """
    yield from ((3, 0.1), (5, 0.3))
    for later in itertools.count():
        yield math.floor(8 * 1.5**later), 0.3 / 2**later


def round_of(seeds: int) -> tuple[int, float]:
    """The first round with at least so many seeds."""
    return next(each for each in rounds() if each[0] >= seeds)


@dataclass(frozen=True)
class Errors:
    """The mean of the paired differences, and its standard errors."""

    estimate: float
    seeds: int
    of_seeds: float
    blocks: int
    of_sampling: float

    @classmethod
    def of(cls, row: Scores, baseline: Scores) -> Self | None:
        """None without two shared seeds and two blocks."""
        pairs = [(row[seed], baseline[seed]) for seed in row if seed in baseline]
        moves = [
            ours.without_block - theirs.without_block
            for ours, theirs in pairs
            if ours.without_block is not None and theirs.without_block is not None
        ]
        if len(pairs) < 2 or len(moves) < len(pairs):
            return None
        move = np.mean(np.broadcast_arrays(*moves), axis=0)
        if len(move) < 2:
            return None
        paired = np.array([ours.value - theirs.value for ours, theirs in pairs])
        of_seeds = paired.std(ddof=1) / math.sqrt(len(paired))
        jackknife = math.sqrt((len(move) - 1) * move.var())
        return cls(float(paired.mean()), len(paired), float(of_seeds), len(move), jackknife)

    def margin(self, miss: float) -> float:
        """Half of the interval that misses the truth so often."""
        t_seeds, t_blocks = special.stdtrit([self.seeds - 1, self.blocks - 1], miss / 2)
        return math.hypot(t_seeds * self.of_seeds, t_blocks * self.of_sampling)

    def detectable(self, miss: float) -> float:
        """The true effect whose interval would exclude zero with a chance of POWER."""
        return self.margin(miss) + self.margin(2 * (1 - POWER))

    def p_value(self) -> float:
        """The smallest chance of a miss at which the interval excludes zero, by bisection."""
        low, high = -100.0, 0.0  # logarithms
        for _ in range(40):
            middle = (low + high) / 2
            excludes = self.margin(math.exp(middle)) < abs(self.estimate)
            low, high = (low, middle) if excludes else (middle, high)
        return math.exp(high)


@dataclass(frozen=True)
class Difference:
    """A row less the baseline. It is better or worse exactly when the interval excludes zero."""

    estimate: float
    seeds: int  # that the estimate rests on
    margin: float | None = None  # half of the interval
    verdict: Verdict | None = None
    level: float | None = None  # the interval's confidence, after all corrections
    within_margin: bool | None = None  # the whole interval is within the metric's `tie` of zero
    detectable: float | None = None
    borrowed: bool = False  # never: a row's noise is its own

    @property
    def decided(self) -> bool:
        return self.verdict in ("better", "worse") or bool(self.within_margin)


def mostly_diverged(row: Scores) -> bool:
    return 2 * sum(score.diverged for score in row.values()) > len(row)


def compare(
    rows: Mapping[str, Scores],
    baseline: Scores,
    *,
    higher_is_better: bool,
    tie: float,
    in_rounds: Collection[str] = (),
) -> dict[str, Difference]:
    """Every row against the baseline, corrected over the rows by Holm's method.

    `in_rounds` are the rows whose number of seeds depended on their results.
    """
    found = {name: without_interval(row, baseline) for name, row in rows.items()}
    errors = {name: each for name, row in rows.items() if (each := Errors.of(row, baseline))}
    shares = {name: round_of(e.seeds)[1] if name in in_rounds else 1 for name, e in errors.items()}
    undecided = len(errors)
    order = list(errors)
    if len(order) > 1:
        order.sort(key=lambda name: errors[name].p_value() / shares[name])
    for name in order:
        own, miss = errors[name], ALPHA * shares[name] / undecided
        margin = own.margin(miss)
        verdict: Verdict = "no clear difference"
        if abs(own.estimate) > margin:
            verdict = "better" if (own.estimate > 0) == higher_is_better else "worse"
            undecided -= 1
        tied = abs(own.estimate) + margin <= tie
        # Against a baseline that diverges more often still, the sums alone could favour it.
        if not (mostly_diverged(rows[name]) and (tied or verdict == "better")):
            found[name] = Difference(
                own.estimate, own.seeds, margin, verdict, 1 - miss, tied, own.detectable(miss)
            )
    return found


def without_interval(row: Scores, baseline: Scores) -> Difference:
    shared = row.keys() & baseline.keys()
    ours, theirs = (
        [score.value for seed, score in scores.items() if seed in shared or len(shared) < 2]
        for scores in (row, baseline)
    )
    return Difference(float(np.mean(ours) - np.mean(theirs)), len(ours))
