"""Holding a sweep's declared claims and published figures against its results."""

from collections.abc import Mapping
from typing import Any

from attn_research.report.summary import Summary
from attn_research.text.data.sources import label
from attn_research.trial.intervals import ALPHA, Difference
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
    """Each claim with its outcome. The claims share the error rate, by Holm's method."""
    claims = [] if withheld(report) else report.outline.claims
    outcomes = [UNCLEAR] * len(claims)
    while remaining := outcomes.count(UNCLEAR):
        outcomes = [
            _outcome(report, claim["expects"], ALPHA / remaining) if old == UNCLEAR else old
            for claim, old in zip(claims, outcomes, strict=True)
        ]
        if outcomes.count(UNCLEAR) == remaining:
            break
    return [(claim["text"], x) for claim, x in zip(claims, outcomes, strict=True)]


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


def _outcome(report: Summary, expects: Mapping[str, Any], alpha: float) -> str:
    """Every part must agree, so each may have all of alpha. Any may disagree, so they share it."""
    measures, parts = {measure.key: measure for measure in report.measures}, []
    for name, expected in expects.items():
        found = row.differences if (row := report.row(name)) else {}
        # A claim that names no metric is about the main one, so that it has only one chance.
        named = {report.main.key: expected} if isinstance(expected, str) else expected
        parts += [(word, found.get(key), measures.get(key)) for key, word in named.items()]
    if any(_of_part(*part, alpha / len(parts)) == DISAGREES for part in parts):
        return DISAGREES
    return AGREES if {_of_part(*part, alpha) for part in parts} == {AGREES} else UNCLEAR


def _of_part(expected: str, found: Difference | None, measure: Measure | None, alpha: float) -> str:
    if found is None or found.margin_at is None or measure is None:
        return UNCLEAR
    size, margin = abs(found.estimate), found.margin_at(alpha)
    if expected == "same":
        is_apart = size - margin > measure.tie
        return AGREES if found.within_margin else DISAGREES if is_apart else UNCLEAR
    if size <= margin:
        return UNCLEAR
    return AGREES if (measure.sign * found.estimate < 0) == (expected == "better") else DISAGREES
