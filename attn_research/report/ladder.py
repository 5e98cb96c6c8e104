"""A comparison at several sizes, with each gain given as compute saved."""

import math
from typing import NamedTuple

from attn_research.report import wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.trial.budget import course_of
from attn_research.trial.intervals import Difference
from attn_research.trial.scaling import Ladder, Saving, compute_saved, mean_of


class Gain(NamedTuple):
    size: float
    row: RowSummary
    score: float | None  # in the main measure, as it is judged
    difference: Difference | None
    saving: Saving | None
    report: Summary  # of that size


def gains(report: Summary) -> list[Gain]:
    """Row by row, from the smallest size. Empty without a ladder."""
    if not report.ladder:
        return []
    sizes, main, found = dict(sorted((report.ladder | {1.0: report}).items())), report.main, []
    for name in report.outline.rows:
        for size, each in sizes.items():
            if (row := each.row(name)) is not None:
                score = mean_of(row.scores[main.key]) if main.key in row.scores else None
                change, saving = row.differences.get(main.key), None
                if change is not None and change.seeds and row.against is not None:
                    bases = _ladder_of(row.against.name, sizes)
                    score = mean_of(bases[size][1]) + change.estimate  # their seeds may differ
                    if not row.flaws and not row.unsound:
                        saving = compute_saved(main, bases, size, row.record.flops, change)
                found.append(Gain(size, row, score, change, saving, each))
    return found


def _ladder_of(name: str, sizes: dict[float, Summary]) -> Ladder:
    return {
        size: (row.record.flops, row.scores[each.main.key])
        for size, each in sizes.items()
        if (row := each.row(name)) is not None and each.main.key in row.scores
    }


def conclusion(found: list[Gain], row: RowSummary) -> str:
    """One sentence over all the sizes at which the row has an interval."""
    own = [(x, x.difference) for x in found if x.row.name == row.name and x.difference]
    judged = [(gain, x) for gain, x in own if x.margin is not None]
    if len(judged) < 2:
        return ""
    (small, first), (large, last), main = judged[0], judged[-1], judged[0][0].report.main
    margin = math.hypot(first.margin or 0, last.margin or 0)
    course, is_clear = course_of(first.estimate, last.estimate, margin, main)
    verdicts = [f"{x.verdict} at {gain.size:g}" for gain, x in judged]
    if len({x.verdict for _, x in judged}) == 1:
        verdicts = [f"{first.verdict} at each"]
    said = wording.course(course, is_clear)
    return (
        f"Over sizes {small.size:g} to {large.size:g} the effect {said}, "
        f"from {wording.change(main, first)} to {wording.change(main, last)}; the verdict is "
        f"{wording.listed(verdicts)}."
    )


def saved_text(saving: Saving) -> str:
    bounds = "no interval" if saving.bounds is None else "{:.3g}, {:.3g}".format(*saving.bounds)
    return f"×{saving.factor:.3g} [{bounds}]{', extrapolated' * saving.extrapolated}"


def notes(report: Summary) -> list[str]:
    found = gains(report)
    name = "the other side" if report.has_other_sides else report.outline.baseline
    if not found:
        return []
    law = "a power law" if not report.main.higher_is_better else "a line in log FLOPs"
    texts = [
        f"Compute saved is the training FLOPs that {name} needs for a row's loss, as a multiple "
        f"of the row's own, by {law} between {name}'s sizes. Its interval covers the row's "
        "interval and the doubt in that law's slope. Each size has its own verdicts."
    ]
    if any(gain.saving and gain.saving.extrapolated for gain in found):
        texts.append(
            f"Extrapolated: the loss or its interval lies beyond those of {name}'s sizes, so the "
            "nearest stretch of the law is continued. A further size would measure it."
        )
    if any(gain.difference and not (gain.saving and gain.saving.bounds) for gain in found):
        texts.append(
            f"Compute saved has no interval without one for the row, or where {name}'s loss does "
            f"not clearly fall with size; and no value where it does not fall at all."
        )
    return texts
