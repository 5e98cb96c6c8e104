"""Whether an effect lasts: the same seeds, on a shorter budget and on the whole."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import scipy

from attn_research.trial.intervals import ALPHA, seed_variance
from attn_research.trial.measures import Measure
from attn_research.trial.plan import BySeed

Course = Literal["holds", "fades", "grows", "reverses"]
_MOVED = 1 / 3  # of the larger effect, or the measure's tie if that is more
_NOISIER = 1.5  # a change between two budgets, against the usual noise of an effect


class Trend(NamedTuple):
    """Effects are differences in the loss, so a gain is negative."""

    short: float
    whole: float
    course: Course
    is_clear: bool  # whether the seeds show that course, at 95%


def course_of(small: float, large: float, margin: float, measure: Measure) -> tuple[Course, bool]:
    """`margin` is that of the change from the effect on the small budget to that on the large."""
    change, least = abs(large - small), max(measure.tie, _MOVED * max(abs(small), abs(large)))
    if change <= least:
        return "holds", change + margin <= 2 * least
    if small * large < 0 and min(abs(small), abs(large)) > measure.tie:
        return "reverses", change > margin
    return "fades" if abs(large) < abs(small) else "grows", change > margin


def trend(row: BySeed, against: BySeed, measure: Measure, usual: float | None) -> Trend | None:
    """None without two shared seeds that have both budgets."""
    effects = [
        (ours.short_loss - theirs.short_loss, ours.loss - theirs.loss)
        for ours, theirs in ((row[seed], against[seed]) for seed in row if seed in against)
        if ours.short_loss is not None and theirs.short_loss is not None
    ]
    if len(effects) < 2:
        return None
    changes: Sequence[float] = [whole - short for short, whole in effects]
    variance, freedom = seed_variance(changes, usual and _NOISIER * usual)
    margin = scipy.special.stdtrit(freedom, 1 - ALPHA / 2) * math.sqrt(variance / len(changes))
    short, whole = map(statistics.fmean, zip(*effects, strict=True))
    return Trend(short, whole, *course_of(short, whole, float(margin), measure))
