"""Our verdicts on built-in changes, beside what large studies found."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from attn_research.core.errors import counted
from attn_research.report import wording
from attn_research.report.claims import FEWEST_RANKED
from attn_research.report.published import PUBLISHED, Published
from attn_research.report.summary import RowSummary, Summary
from attn_research.text.metrics.measures import PPL
from attn_research.trial.intervals import Difference

_CLEAR = 1.0  # percent: a median past this has a direction


class Beside(NamedTuple):
    row: RowSummary
    difference: Difference
    published: Published

    @property
    def forecast(self) -> float:
        """In percent."""
        return PPL.shown(self.difference.estimate)

    @property
    def is_reversed(self) -> bool:
        direction = {"better": -1, "worse": 1}.get(self.difference.verdict or "", 0)
        return direction * self.published.median < -_CLEAR


class Agreement(NamedTuple):
    order: float  # Spearman's correlation
    error: float  # the mean distance, in points


def beside(report: Summary) -> list[Beside]:
    rows = (row for row in report.compared if row.name in report.outline.built_in)
    found = ((row, row.differences.get(PPL.key)) for row in rows if row.name in PUBLISHED)
    return [Beside(row, x, PUBLISHED[row.name]) for row, x in found if x and x.seeds]


def scored(report: Summary) -> list[Beside]:
    """A trial that is broken forecasts nothing."""
    return [x for x in beside(report) if not x.row.flaws]


def agreement(ours: Sequence[float], theirs: Sequence[float]) -> Agreement:
    from scipy import stats  # slow to import

    error = statistics.fmean(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    return Agreement(float(stats.spearmanr(ours, theirs).statistic), error)


def range_text(published: Published) -> str:
    return " to ".join(dict.fromkeys(f"{wording.signed(x)}%" for x in published[:3:2]))


def quoted(report: Summary, row: RowSummary) -> str:
    """What follows the row's verdict."""
    for found in (x for x in beside(report) if x.row is row):
        published = found.published
        return (
            f"Large models show {range_text(published)} against {published.against} "
            f"({published.sources}){', which is the reverse' * found.is_reversed}."
        )
    return ""


def sentences(report: Summary) -> list[str]:
    """For each half of the changes, and for both."""
    rows, texts = scored(report), []
    groups = {
        "that proxy was designed on": [x for x in rows if x.published.half == "choose"],
        "that played no part in its design": [x for x in rows if x.published.half == "check"],
    }
    groups = {f" {which}": some for which, some in groups.items() if some}
    for which, some in (groups | {"": rows} if len(groups) > 1 else groups).items():
        if len(some) >= FEWEST_RANKED and len({x.forecast for x in some}) > 1:
            medians = [x.published.median for x in some]
            found = agreement([x.forecast for x in some], medians)
            guess = statistics.fmean(map(abs, medians))
            reversals = [x.row.name for x in some if x.is_reversed]
            unjudged = sum(x.difference.verdict is None for x in some)
            but = f", but {unjudged} of them had no verdict" * bool(unjudged)
            texts.append(
                f"Beside large studies of the {counted(len(some), 'change')}{which}, the order "
                f"correlates at {wording.signed(found.order, 2)} (Spearman), and the error is "
                f"{found.error:.1f} points, where guessing no effect has {guess:.1f}. Reversed: "
                f"{wording.listed(reversals or ['none'])}{but}."
            )
    return texts
