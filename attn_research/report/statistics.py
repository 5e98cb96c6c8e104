"""Intervals that cover both seed noise and the sampling of the dev set.

A difference of row means has two independent errors. Seed noise is estimated from the rows that
have several seeds, with Student's t for its few degrees of freedom. Dev-set sampling is estimated
by a bootstrap that resamples the same sentences for both rows. The margins add in quadrature.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import special

LEVEL = 0.95
RESAMPLES = 1000
_UNUSUAL = 0.01  # how rarely, over all rows, equal noise would look this unequal

Counts = Float[np.ndarray, "seeds sentences counts"]
Statistic = Callable[[Float[np.ndarray, "*samples counts"]], Float[np.ndarray, "*samples"]]
Verdict = Literal["better", "worse", "no clear difference"]


@dataclass(frozen=True)
class Noise:
    """A variance between seeds, and its degrees of freedom."""

    variance: float
    freedom: int


@dataclass(frozen=True)
class Difference:
    """A row's mean less the baseline's. Without seed noise there is no interval and no verdict."""

    estimate: float
    margin: float | None  # half of the 95% interval
    verdict: Verdict | None  # corrected for the number of comparisons
    borrowed: bool  # the row has one seed, and its noise is that of the others


def _pool(noises: Sequence[Noise]) -> Noise | None:
    freedom = sum(noise.freedom for noise in noises)
    return (
        Noise(sum(n.variance * n.freedom for n in noises) / freedom, freedom) if freedom else None
    )


def seed_noise(
    values: Mapping[str, Float[np.ndarray, " seeds"]],
) -> tuple[Noise | None, dict[str, Noise]]:
    """The pooled noise, and each row's. A row that is far noisier than the rest keeps its own."""
    own = {row: Noise(float(x.var(ddof=1)), len(x) - 1) for row, x in values.items() if len(x) > 1}
    usual = dict(own)
    while len(usual) > 1:
        row = max(usual, key=lambda name: usual[name].variance)
        rest = _pool([noise for name, noise in usual.items() if name != row])
        assert rest is not None
        limit = special.fdtri(own[row].freedom, rest.freedom, 1 - _UNUSUAL / len(own))
        if own[row].variance <= limit * rest.variance:
            break
        del usual[row]
    pooled = _pool(list(usual.values()))
    if pooled is None:
        return None, {}
    noises = dict.fromkeys(values, pooled) | {row: own[row] for row in own.keys() - usual.keys()}
    for row in usual:
        noises[row] = Noise(max(own[row].variance, pooled.variance), pooled.freedom)
    return pooled, noises


def compare(
    rows: Mapping[str, Counts],
    baseline: str,
    statistic: Statistic,
    *,
    higher_is_better: bool,
    comparisons: int,
) -> tuple[dict[str, Difference], Noise | None]:
    """Every other row against the baseline. `comparisons` counts all that the report makes."""
    sentences = rows[baseline].shape[1]
    draws = np.random.default_rng(0).multinomial(sentences, [1 / sentences] * sentences, RESAMPLES)
    weights = draws.astype(float)
    values = {row: statistic(counts.sum(axis=1)) for row, counts in rows.items()}
    resampled = {row: statistic(weights @ counts).mean(axis=0) for row, counts in rows.items()}
    pooled, noises = seed_noise(values)

    def margin(row: str, miss: float) -> float:
        variance = np.var(resampled[row] - resampled[baseline]) * sentences / (sentences - 1)
        sampling = special.stdtrit(sentences - 1, 1 - miss / 2) ** 2 * variance
        seeds = sum(
            special.stdtrit(noises[each].freedom, 1 - miss / 2) ** 2
            * noises[each].variance
            / len(values[each])
            for each in (row, baseline)
        )
        return math.sqrt(seeds + sampling)

    differences = {}
    for row in (row for row in rows if row != baseline):
        estimate = float(values[row].mean() - values[baseline].mean())
        if pooled is None or sentences < 2:
            differences[row] = Difference(estimate, None, None, False)
            continue
        verdict: Verdict = "no clear difference"
        if abs(estimate) > margin(row, (1 - LEVEL) / comparisons):  # Bonferroni's correction
            verdict = "better" if (estimate > 0) == higher_is_better else "worse"
        borrowed = len(values[row]) == 1
        differences[row] = Difference(estimate, margin(row, 1 - LEVEL), verdict, borrowed)
    return differences, pooled
