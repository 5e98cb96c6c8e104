"""Holding a sweep's declared claims and published figures against its results."""

from collections.abc import Mapping

from attn_research.report.measures import Measure
from attn_research.report.statistics import Difference
from attn_research.report.summary import Report, comparable

AGREES, DISAGREES, UNCLEAR = "agrees", "disagrees", "unclear"
_FEWEST_RANKED = 5  # rows; four fall in the same order by chance once in 24


def judge(report: Report) -> list[tuple[str, str]]:
    """Each claim with its outcome. It agrees only if every row that it names does."""
    differences = {row.name: row.differences for row in report.rows}
    outcomes = []
    for claim in report.outline.claims:
        parts = [
            _of_row(expected, differences.get(row, {}), report.measures)
            for row, expected in claim["expects"].items()
        ]
        outcomes.append((claim["text"], _all_of(parts)))
    return outcomes


def rank_correlation(report: Report, measure: Measure) -> tuple[float, int] | None:
    """Spearman's, between the rows' means and their published figures; and over how many rows."""
    baseline = report.baseline
    pairs = [
        (measure.level(row.values(f"dev_{measure.key}")), row.published[measure.label])
        for row in report.rows
        if measure.label in row.published and baseline and comparable(row, baseline, measure)
    ]
    sides = list(zip(*pairs, strict=True))
    if len(pairs) < _FEWEST_RANKED or any(len(set(side)) == 1 for side in sides):
        return None
    from scipy import stats  # slow to import

    return float(stats.spearmanr(*sides).statistic), len(pairs)


def _all_of(parts: list[str]) -> str:
    return DISAGREES if DISAGREES in parts else UNCLEAR if UNCLEAR in parts else AGREES


def _of_row(
    expected: str | Mapping[str, str], found: dict[str, Difference], measures: list[Measure]
) -> str:
    by_key = {measure.key: measure for measure in measures if measure.key in found}
    if not by_key:
        return UNCLEAR
    if expected == "same":
        expected = dict.fromkeys(by_key, "same")
    if not isinstance(expected, str):
        return _all_of(
            [
                _of_metric(word, found[key], by_key[key]) if key in by_key else UNCLEAR
                for key, word in expected.items()
            ]
        )
    # "Better" in general: clear in one metric, and not the reverse in another.
    clear = {_of_metric(expected, found[key], measure) for key, measure in by_key.items()}
    clear.discard(UNCLEAR)
    return clear.pop() if len(clear) == 1 else UNCLEAR


def _of_metric(expected: str, difference: Difference, measure: Measure) -> str:
    if difference.margin is None:
        return UNCLEAR
    tied = abs(difference.estimate) + difference.margin <= measure.tie
    if expected == "same" and tied:
        return AGREES
    if difference.verdict == "no clear difference":
        return UNCLEAR
    return AGREES if difference.verdict == expected else DISAGREES
