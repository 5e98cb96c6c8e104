"""Intervals that cover seed noise, the sampling of the held-out set, and the choice of rate.

Rows that share a seed share their data order and initial weights, so two rows are compared seed
by seed. The sampling error comes from leaving out one block of the held-out set at a time. The
margins add in quadrature.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import scipy
from jaxtyping import Float

from attn_research.trial.measures import Measure

ALPHA = 0.05  # the chance of any false verdict in one metric, over all rows and rounds
POWER = 0.8
Verdict = Literal["better", "worse", "equal", "no clear difference", "unstable"]
_PRIOR_SEEDS = 2  # the usual noise weighs as much as so many further seeds
_UNUSUAL = 1.5  # a row whose own SD is so many times the usual goes by its own alone
_RATE_SHARE = 0.04  # of the seeds' variance: what the luck of the search adds to an estimate's
_BOWL = 0.06  # a search with a noise of s also ends s² over this above the best; see Measure.gap
_LOOKS = (2, 3, 4, 6, 8, 12)


@dataclass(frozen=True)
class Score:
    """One run in one metric."""

    value: float
    # How the value moves when each block is left out. None if that is not known.
    without_block: Float[np.ndarray, " #blocks"] | None


Scores = Mapping[int, Score]  # by seed


def look_from(seeds: int) -> int:
    """The fewest seeds, from so many on, at which a trial stops to look."""
    look = next((x for x in _LOOKS if x >= seeds), _LOOKS[-1])
    while look < seeds:
        look += look // 2
    return look


def share_at(seeds: int) -> float:
    """Of ALPHA. A look at every count of seeds would still keep to it, so any budget is safe."""
    return {2: 0.04, 3: 0.1}.get(seeds, 0.2 if seeds <= _LOOKS[-1] else 1 / seeds)


def seed_variance(paired: Sequence[float], usual: float | None) -> tuple[float, int]:
    """With its degrees of freedom. The `usual` SD can add to both, but never lowers the first."""
    own, freedom = float(np.var(paired, ddof=1)), len(paired) - 1
    if usual is None or own > (_UNUSUAL * usual) ** 2:
        return own, freedom
    both = freedom + _PRIOR_SEEDS
    return max(own, (_PRIOR_SEEDS * usual**2 + freedom * own) / both), both


@dataclass(frozen=True)
class PairedMean:
    """The mean of the paired differences, and its standard errors."""

    estimate: float
    seeds: int
    seed_error: float
    freedom: int  # of the seed error
    blocks: int
    sampling_error: float
    rate_error: float = 0.0
    least_alpha: float = 0.0  # below which the interval reaches zero, whatever the errors are

    @classmethod
    def of(
        cls, row: Scores, against: Scores, usual: float | None = None, tuned: Measure | None = None
    ) -> Self | None:
        """None without two shared seeds and two blocks. Rows that were `tuned` give the measure."""
        pairs = [(row[seed], against[seed]) for seed in row if seed in against]
        moves = [
            ours.without_block - theirs.without_block
            for ours, theirs in pairs
            if ours.without_block is not None and theirs.without_block is not None
        ]
        if (seeds := len(pairs)) < 2 or len(moves) < seeds:
            return None
        each = np.array(np.broadcast_arrays(*moves))
        if (blocks := each.shape[1]) < 2:
            return None
        paired = [ours.value - theirs.value for ours, theirs in pairs]
        variance, freedom = seed_variance(paired, usual)
        # How each seed happens to suit each block is in the seeds' variance already.
        twice = (each - each.mean(1, keepdims=True)).var(0, ddof=1).mean() / seeds
        sampling = math.sqrt((blocks - 1) * max(0, each.mean(0).var() - twice))
        of_seeds, of_rate = math.sqrt(variance / seeds), 0.0
        if tuned:
            missed = min(variance / tuned.gap(_BOWL), math.sqrt(variance) / 2)
            of_rate = math.hypot(math.sqrt(_RATE_SHARE * variance), missed)
        return cls(float(np.mean(paired)), seeds, of_seeds, freedom, blocks, sampling, of_rate)

    def margin(self, alpha: float, share: float = 1) -> float:
        """Half of the interval whose confidence is 1 − alpha · share."""
        alpha *= share
        t_seeds, t_blocks = scipy.special.stdtrit([self.freedom, self.blocks - 1], alpha / 2)
        of_rate = scipy.special.ndtri(alpha / 2) * self.rate_error
        margin = math.hypot(t_seeds * self.seed_error, t_blocks * self.sampling_error, of_rate)
        return max(margin, abs(self.estimate)) if alpha < self.least_alpha else margin

    def by_ranks_too(self, row: Scores, against: Scores) -> Self:
        """For seeds that fall into two camps, where a few can agree closely by chance."""
        sides = ([x[seed].value for seed in row if seed in against] for x in (row, against))
        return replace(self, least_alpha=scipy.stats.mannwhitneyu(*sides, method="exact").pvalue)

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
    """One row less another. Unless it is equal, an interval that excludes zero is a verdict."""

    estimate: float  # NaN if no seed of the row was sound
    seeds: int  # that the estimate rests on
    margin: float | None = None  # half of the interval
    verdict: Verdict | None = None
    level: float | None = None  # the interval's confidence, after all corrections
    within_margin: bool | None = None  # the 95% interval is within the metric's `tie` of zero
    detectable: float | None = None
    # For a verdict in another family: the margin at an error rate, allowing for rounds of seeds.
    margin_at: Callable[[float], float] | None = field(default=None, compare=False, repr=False)

    @property
    def ends(self) -> tuple[float, float] | None:
        margin = self.margin
        return None if margin is None else (self.estimate - margin, self.estimate + margin)


def decide(
    means: Mapping[str, PairedMean], measure: Measure, in_rounds: Collection[str], others: int
) -> dict[str, Difference]:
    """Verdicts that share the error rate by Holm's method.

    `in_rounds` are those whose number of seeds depended on their results. So many `others` get
    none but keep their share, or giving up on a row would narrow the remaining intervals.
    """
    shares = {name: share_at(x.seeds) if name in in_rounds else 1 for name, x in means.items()}
    found, order, remaining = {}, list(means), len(means) + others
    if len(order) > 1:
        order.sort(key=lambda name: means[name].p_value() / shares[name])
    for name in order:
        found[name] = _difference(means[name], measure, ALPHA / remaining, shares[name])
        remaining -= found[name].verdict in ("better", "worse")
    return found


def discover(
    batches: Iterable[tuple[Mapping[str, PairedMean], int]], measure: Measure
) -> dict[str, Difference]:
    """Verdicts of which a share of ALPHA at most is falsely "better", by Benjamini-Hochberg.

    Each batch comes with how many more of its ideas get no verdict. The nth has 1/(n(n + 1)) of
    the error rate, which sums to 1, and counts the discoveries before it with its own. So no
    later batch changes an earlier one's threshold.
    """
    found, earlier = {}, 0
    for number, (means, others) in enumerate((x for x in batches if any(x)), 1):
        # Twice, as only one side of an interval makes a discovery.
        step = 2 * ALPHA / (number * (number + 1)) / (len(means) + others)
        limits = [min(ALPHA, step * (earlier + rank)) for rank in range(1, len(means) + 1)]
        gains = (x for x in means.values() if measure.sign * x.estimate < 0)
        ranked = enumerate(sorted(x.p_value() / share_at(x.seeds) for x in gains))
        last = max((rank for rank, p in ranked if p < limits[rank]), default=0)
        for name, mean in means.items():
            found[name] = _difference(mean, measure, limits[last], share_at(mean.seeds))
        earlier = sum(x.verdict == "better" for x in found.values())
    return found


def _difference(mean: PairedMean, measure: Measure, alpha: float, share: float) -> Difference:
    """`share` is the part of the error rate that this round of seeds has."""
    alpha *= share
    tied = abs(mean.estimate) + mean.margin(ALPHA) <= measure.tie
    verdict: Verdict = "no clear difference"
    if abs(mean.estimate) > mean.margin(alpha):
        verdict = "better" if measure.sign * mean.estimate < 0 else "worse"
    elif tied:
        verdict, alpha = "equal", ALPHA
    margin, detectable = mean.margin(alpha), mean.detectable(alpha)
    found = mean.estimate, mean.seeds, margin, verdict, 1 - alpha, tied, detectable
    return Difference(*found, functools.partial(mean.margin, share=share))


def without_interval(row: Scores, against: Scores) -> Difference:
    shared = row.keys() & against.keys()
    ours, theirs = (
        [score.value for seed, score in scores.items() if seed in shared or len(shared) < 2]
        for scores in (row, against)
    )
    return Difference(float(np.mean(ours) - np.mean(theirs)) if ours else math.nan, len(ours))
