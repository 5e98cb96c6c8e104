"""Holding a sweep's declared claims and published figures against its results."""

from collections.abc import Mapping

from attn_research.report.summary import Summary
from attn_research.text.data.sources import label
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

AGREES, DISAGREES, UNCLEAR = "agrees", "disagrees", "unclear"
FEWEST_RANKED = 5  # rows; four fall in the same order by chance once in 24


def withheld(report: Summary) -> str:
    """Why these results cannot speak to the claims, if they cannot."""
    if report.outline.baseline != report.declared.baseline:
        return f"they are made against {report.declared.baseline}"
    synthetic = any(row.record.data["name"] == label("synthetic") for row in report.rows)
    return "they are about real text" if synthetic and report.outline.published_on else ""


def judge(report: Summary) -> list[tuple[str, str]]:
    """Each claim with its outcome. It agrees only if every row that it names does."""
    differences = {row.name: row.differences for row in report.rows}
    measures = {measure.key: measure for measure in report.measures}
    outcomes = []
    for claim in [] if withheld(report) else report.outline.claims:
        parts = [
            _of_row(expected, differences.get(row, {}), report.main, measures)
            for row, expected in claim["expects"].items()
        ]
        outcomes.append((claim["text"], _all_of(parts)))
    return outcomes


def rank_correlation(report: Summary, measure: Measure) -> tuple[float, int] | None:
    """Spearman's, between the rows' means and their published figures; and over how many rows."""
    pairs = [
        (measure.level(values), row.published[measure.label])
        for row in ([] if withheld(report) else report.rows)
        if measure.label in row.published
        and (row is report.baseline or measure.key in row.differences)
        and (values := row.values(f"{report.split}_{measure.key}"))
    ]
    sides = list(zip(*pairs, strict=True))
    if len(pairs) < FEWEST_RANKED or any(len(set(side)) == 1 for side in sides):
        return None
    from scipy import stats  # slow to import

    return float(stats.spearmanr(*sides).statistic), len(pairs)


def _all_of(parts: list[str]) -> str:
    return DISAGREES if DISAGREES in parts else UNCLEAR if UNCLEAR in parts else AGREES


def _of_row(
    expected: str | Mapping[str, str],
    found: dict[str, Difference],
    main: Measure,
    measures: dict[str, Measure],
) -> str:
    """A claim that names no metric is about the main one, so that it has only one chance."""
    named = {main.key: expected} if isinstance(expected, str) else expected
    parts = (
        _of_metric(x, found[k], measures[k]) if k in found else UNCLEAR for k, x in named.items()
    )
    return _all_of(list(parts) or [UNCLEAR])


def _of_metric(expected: str, difference: Difference, measure: Measure) -> str:
    if difference.margin is None or difference.verdict == "unstable":
        return UNCLEAR
    if expected == "same":
        is_apart = abs(difference.estimate) - difference.margin > measure.tie
        return AGREES if difference.within_margin else DISAGREES if is_apart else UNCLEAR
    if difference.verdict in ("equal", "no clear difference"):
        return UNCLEAR
    return AGREES if difference.verdict == expected else DISAGREES
