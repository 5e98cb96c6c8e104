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
_HALVES = {"choose": " that proxy was designed on", "check": " that played no part in its design"}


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


class Scorecard(NamedTuple):
    found: Agreement
    guess: float  # the error of guessing no effect
    reversals: list[str]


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


def score(rows: Sequence[Beside]) -> Scorecard:
    medians = [x.published.median for x in rows]
    return Scorecard(
        agreement([x.forecast for x in rows], medians),
        statistics.fmean(map(abs, medians)),
        [x.row.name for x in rows if x.is_reversed],
    )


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
    named = [x for x in report.outline.built_in if x in PUBLISHED]
    groups = {
        which: names
        for half, which in _HALVES.items()
        if (names := [x for x in named if PUBLISHED[x].half == half])
    }
    if len(groups) > 1:
        groups[""] = named
    ended = {x.row.name: x for x in beside(report)}
    texts = (
        _sentence(which, [ended[x] for x in names])
        for which, names in groups.items()
        if ended.keys() >= {*names}  # clear gains end first, so a part would flatter the score
    )
    return [text for text in texts if text]


def _sentence(which: str, rows: Sequence[Beside]) -> str:
    sound = [x for x in rows if not x.row.flaws]
    if len(sound) < FEWEST_RANKED or len({x.forecast for x in sound}) == 1:
        return ""
    found, guess, reversals = score(sound)
    unjudged = sum(x.difference.verdict is None for x in sound)
    but = f", but {unjudged} of them had no verdict" * bool(unjudged)
    broken = [x.row.name for x in rows if x.row.flaws]
    left_out = f" Left out, as no sound trial: {wording.listed(broken)}." if broken else ""
    return (
        f"Beside large studies of the {counted(len(sound), 'change')}{which}, the order "
        f"correlates at {wording.signed(found.order, 2)} (Spearman), and the error is "
        f"{found.error:.1f} points, where guessing no effect has {guess:.1f}. Reversed: "
        f"{wording.listed(reversals or ['none'])}{but}.{left_out}"
    )
