"""A comparison at several sizes, with each gain given as compute saved."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from attn_research.report import wording
from attn_research.report.statistics import ALPHA, Difference, Errors
from attn_research.report.summary import Report, RowSummary
from attn_research.report.table import Column
from attn_research.runs.cost import training_tokens
from attn_research.text.metrics.measures import PPL

Curve = list[tuple[float, float]]  # the baseline's FLOPs and loss, by rising FLOPs


@dataclass(frozen=True)
class Gain:
    """`saved` is the baseline's compute for the row's loss, as a multiple of the row's own."""

    size: float
    row: RowSummary
    loss: float | None = None
    difference: Difference | None = None
    saved: float | None = None
    bounds: tuple[float, float] | None = None
    extrapolated: bool = False  # it or its interval lies outside the baseline's losses


def flops_for(loss: float, curve: Curve) -> float | None:
    """By a power law between neighbouring sizes, continued beyond the ends.

    None unless the loss falls from each size to the next.
    """
    if len(curve) < 2 or loss <= 0 or curve[-1][1] <= 0:
        return None
    pairs = list(itertools.pairwise(np.log(curve)))
    if any(large[0] <= small[0] or large[1] >= small[1] for small, large in pairs):
        return None
    small, large = next((pair for pair in pairs if math.log(loss) >= pair[1][1]), pairs[-1])
    share = (math.log(loss) - small[1]) / (large[1] - small[1])
    return math.exp(min(700, small[0] + share * (large[0] - small[0])))


def _loss(row: RowSummary) -> float | None:
    values = [score.value for score in row.scores.get(PPL.key, {}).values()]
    return float(np.mean(values)) if values else None


def _curve(bases: dict[float, RowSummary], size: float, tilt: int) -> Curve:
    """With a tilt of 1 or -1, as steep or as flat around `size` as the baseline's seeds allow."""
    curve = []
    for other, base in bases.items():
        errors = Errors.of(base.scores[PPL.key], bases[size].scores[PPL.key])
        doubt = math.inf if errors is None else errors.margin(ALPHA)
        shift = tilt * math.copysign(doubt, size - other) if tilt and other != size else 0
        curve.append((base.flops, (_loss(base) or 0) + shift))
    return curve


def _gain(bases: dict[float, RowSummary], size: float, row: RowSummary) -> Gain:
    found = row.differences.get(PPL.key)
    if found is None or size not in bases:
        return Gain(size, row, _loss(row))
    curve, loss = _curve(bases, size, 0), (_loss(bases[size]) or 0) + found.estimate
    if (flops := flops_for(loss, curve)) is None:
        return Gain(size, row, loss, found)
    ends = [loss] if found.margin is None else [loss - found.margin, loss + found.margin]
    tilted = [flops_for(end, _curve(bases, size, tilt)) for end in ends for tilt in (-1, 1)]
    known = [each / row.flops for each in tilted if each is not None]
    bounds = (min(known), max(known)) if len(known) == 4 else None
    outside = min(ends) < curve[-1][1] or max(ends) > curve[0][1]
    return Gain(size, row, loss, found, flops / row.flops, bounds, outside)


def gains(report: Report) -> list[Gain]:
    """Row by row, from the smallest size. Empty without a ladder."""
    if not report.ladder:
        return []
    sizes = dict(sorted((report.ladder | {1.0: report}).items()))
    bases = {
        size: each.baseline
        for size, each in sizes.items()
        if each.baseline is not None and PPL.key in each.baseline.scores
    }
    return [
        _gain(bases, size, row)
        for name in report.outline.rows
        for size, each in sizes.items()
        if (row := each.row(name)) is not None
    ]


def saved_text(gain: Gain) -> str:
    if gain.saved is None:
        return ""
    bounds = "no interval" if gain.bounds is None else "{:.3g}, {:.3g}".format(*gain.bounds)
    return f"×{gain.saved:.3g} [{bounds}]{', extrapolated' * gain.extrapolated}"


def columns(report: Report) -> list[Column]:
    found = gains(report)
    changes = [gain.difference for gain in found]
    tokens = (training_tokens(gain.row.record.config) for gain in found)
    every = [
        Column("", "row", [gain.row.name for gain in found], "text"),
        Column("size", "run", [f"{gain.size:g}" for gain in found]),
        Column("parameters", "run", [f"{gain.row.record.params:,}" for gain in found]),
        Column("tokens", "run", [f"{count:,}" for count in tokens]),
        Column("training FLOPs", "run", [f"{gain.row.flops:.2e}" for gain in found]),
        Column("peak rate", "run", [f"{gain.row.peak_rate:.3g}" for gain in found]),
        Column("seeds", "run", [str(len(gain.row.done)) for gain in found]),
        Column("Δ PPL", "ppl", [wording.change(PPL, x) if x else "" for x in changes]),
        Column(
            "interval", "ppl", [wording.interval(PPL, x) if x else "" for x in changes], "interval"
        ),
        Column("verdict", "ppl", [wording.verdict(x) if x else "" for x in changes], "verdict"),
        Column("compute saved", "saved", list(map(saved_text, found)), "text"),
    ]
    return [column for column in every if any(column.cells)]


def notes(report: Report) -> list[str]:
    found, name = gains(report), report.outline.baseline
    if not found:
        return []
    texts = [
        f"Compute saved is the training FLOPs that {name} needs for a row's loss, as a multiple "
        f"of the row's own, by a power law between {name}'s sizes. Its interval covers the row's "
        "interval and the doubt in that law's slope. Each size has its own verdicts."
    ]
    if any(gain.extrapolated for gain in found):
        texts.append(
            f"Extrapolated: the loss or its interval lies beyond those of {name}'s sizes, so the "
            "nearest stretch of the law is continued. A further size would measure it."
        )
    if any(gain.difference and gain.bounds is None for gain in found):
        texts.append(
            f"Compute saved has no interval without one for the row, or where {name}'s loss does "
            f"not clearly fall with size; and no value where it does not fall at all."
        )
    return texts
