"""The fit over sizes, which gives a row's gain as the compute that it saves."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from attn_research.trial.intervals import ALPHA, Difference, PairedMean, Scores
from attn_research.trial.measures import Measure

Curve = list[tuple[float, float]]  # the baseline's FLOPs and loss, by rising FLOPs
Ladder = Mapping[float, tuple[float, Scores]]  # the baseline's FLOPs and scores, by rising size


class Saving(NamedTuple):
    factor: float  # the baseline's compute for the row's loss, as a multiple of the row's own
    bounds: tuple[float, float] | None
    extrapolated: bool  # it or its interval lies outside the baseline's losses


def compute_saved(
    measure: Measure, ladder: Ladder, size: float, flops: float, difference: Difference
) -> Saving | None:
    """For a row that took `flops` at `size`. None unless the baseline improves with each size."""
    curve = _curve(measure, ladder, size, 0)
    loss = measure.sign * (mean_of(ladder[size][1]) + difference.estimate)
    if not flops or (needed := _flops_for(measure, loss, curve)) is None:
        return None
    margin = difference.margin
    ends = [loss] if margin is None else [loss - margin, loss + margin]
    tilted = [_curve(measure, ladder, size, tilt) for tilt in (-1, 1)]
    known = [x / flops for end in ends for each in tilted if (x := _flops_for(measure, end, each))]
    bounds = (min(known), max(known)) if len(known) == 4 else None
    return Saving(needed / flops, bounds, min(ends) < curve[-1][1] or max(ends) > curve[0][1])


def mean_of(scores: Scores) -> float:
    return float(np.mean([score.value for score in scores.values()]))


def _curve(measure: Measure, ladder: Ladder, size: float, tilt: int) -> Curve:
    """With a tilt of 1 or -1, as steep or as flat around `size` as the baseline's seeds allow."""
    curve = []
    for other, (flops, scores) in ladder.items():
        paired = PairedMean.of(scores, ladder[size][1])
        margin = math.inf if paired is None else paired.margin(ALPHA)
        shift = tilt * math.copysign(margin, size - other) if tilt and other != size else 0
        curve.append((flops, measure.sign * mean_of(scores) + shift))
    return curve


def _flops_for(measure: Measure, loss: float, curve: Curve) -> float | None:
    """By a straight line in log FLOPs between neighbouring sizes, continued beyond the ends.

    The line is in the logarithm of an error or a cross-entropy, and so is a power law.
    """
    flops, losses = np.array(curve).T
    if not measure.higher_is_better and (measure.per_token or not measure.is_log):
        if min(loss, *losses) <= 0:
            return None
        loss, losses = math.log(loss), np.log(losses)
    pairs = list(itertools.pairwise(zip(np.log(flops), losses, strict=True)))
    falls = all(large[0] > small[0] and large[1] < small[1] for small, large in pairs)
    if not (pairs and falls and np.isfinite(losses).all()):
        return None
    small, large = next((pair for pair in pairs if loss >= pair[1][1]), pairs[-1])
    share = (loss - small[1]) / (large[1] - small[1])
    return math.exp(min(700, small[0] + share * (large[0] - small[0])))
