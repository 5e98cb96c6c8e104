"""Intervals that cover both seed noise and the sampling of the held-out set.

Rows that share a seed share their data order and initial weights, so a row is compared with the
baseline seed by seed, and only the spread of its own differences is used. The sampling error
comes from leaving out one block of it at a time. The two margins add in quadrature.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float

from attn_research.trial.measures import Measure

ALPHA = 0.05  # the chance of any false verdict in one metric, over all rows and rounds
POWER = 0.8
Verdict = Literal["better", "worse", "equal", "no clear difference"]


@dataclass(frozen=True)
class Score:
    """One run in one metric."""

    value: float
    # How the value moves when each block is left out. None if that is not known.
    without_block: Float[np.ndarray, " #blocks"] | None
    diverged: bool = False


Scores = Mapping[int, Score]  # by seed


class Round(NamedTuple):
    seeds: int  # that a row has after it
    share: float  # of ALPHA, spent on looking then


def rounds() -> Iterator[Round]:
    """The shares sum to 1 and do not depend on the budget, so a budget can be raised afterwards."""
    yield from (Round(3, 0.1), Round(5, 0.3))
    for later in itertools.count():
        yield Round(math.floor(8 * 1.5**later), 0.3 / 2**later)


def round_of(seeds: int) -> Round:
    """The first round with at least so many seeds."""
    return next(each for each in rounds() if each.seeds >= seeds)


@dataclass(frozen=True)
class PairedMean:
    """The mean of the paired differences, and its two standard errors."""

    estimate: float
    seeds: int
    seed_error: float
    blocks: int
    sampling_error: float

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
        seed_error = paired.std(ddof=1) / math.sqrt(len(paired))
        jackknife = math.sqrt((len(move) - 1) * move.var())
        return cls(float(paired.mean()), len(paired), float(seed_error), len(move), jackknife)

    def margin(self, alpha: float) -> float:
        """Half of the interval whose confidence is 1 − alpha."""
        t_seeds, t_blocks = scipy.special.stdtrit([self.seeds - 1, self.blocks - 1], alpha / 2)
        return math.hypot(t_seeds * self.seed_error, t_blocks * self.sampling_error)

    def detectable(self, alpha: float) -> float:
        """The true effect whose interval would exclude zero with a chance of POWER."""
        return self.margin(alpha) + self.margin(2 * (1 - POWER))

    def p_value(self) -> float:
        """The smallest alpha at which the interval excludes zero, by bisection."""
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

    @property
    def ends(self) -> tuple[float, float] | None:
        margin = self.margin
        return None if margin is None else (self.estimate - margin, self.estimate + margin)


def compare_rows(
    rows: Mapping[str, Scores],
    baseline: Scores,
    measure: Measure,
    in_rounds: Collection[str] = (),
    withheld: Collection[str] = (),
    dropped: int = 0,
) -> dict[str, Difference]:
    """Every row against the baseline, corrected over the rows by Holm's method.

    `in_rounds` are the rows whose number of seeds depended on their results. The `withheld` rows
    get only an estimate. They and the `dropped` ones keep their share of the error rate, or
    giving up on a row would narrow the others' intervals.
    """
    means = {name: mean for name, row in rows.items() if (mean := PairedMean.of(row, baseline))}
    shares = {
        name: round_of(x.seeds).share if name in in_rounds else 1 for name, x in means.items()
    }
    found, order, remaining = {}, [x for x in means if x not in withheld], len(means) + dropped
    if len(order) > 1:
        order.sort(key=lambda name: means[name].p_value() / shares[name])
    for name in order:
        mean, alpha = means[name], ALPHA * shares[name] / remaining
        margin = mean.margin(alpha)
        tied = abs(mean.estimate) + margin <= measure.tie
        verdict: Verdict = "equal" if tied else "no clear difference"
        if abs(mean.estimate) > margin:
            verdict = "better" if measure.sign * mean.estimate < 0 else "worse"
            remaining -= 1
        # Against a baseline that diverges more often still, the sums alone could favour it.
        mostly_diverged = 2 * sum(x.diverged for x in rows[name].values()) > len(rows[name])
        if not (mostly_diverged and (tied or verdict == "better")):
            found[name] = Difference(
                mean.estimate, mean.seeds, margin, verdict, 1 - alpha, tied, mean.detectable(alpha)
            )
    return {name: found.get(name) or without_interval(row, baseline) for name, row in rows.items()}


def without_interval(row: Scores, baseline: Scores) -> Difference:
    shared = row.keys() & baseline.keys()
    ours, theirs = (
        [score.value for seed, score in scores.items() if seed in shared or len(shared) < 2]
        for scores in (row, baseline)
    )
    return Difference(float(np.mean(ours) - np.mean(theirs)), len(ours))
