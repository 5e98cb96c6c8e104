"""A run's score in each metric, from its record alone."""

import math
from collections.abc import Iterable

import numpy as np

from attn_research.core.errors import UserError
from attn_research.core.specs.fields import construct
from attn_research.report.statistics import Difference, Score
from attn_research.runs.record import Record
from attn_research.text.metrics.measures import BITS, MEASURES
from attn_research.trial.measures import Measure, jackknife

_BITS_IN_A_BYTE = 8.0


def measures_in(records: Iterable[Record]) -> list[Measure]:
    """Those that every report knows, then those that the records describe."""
    described = {each["measure"]["key"]: each for r in records for each in r.measured.values()}
    try:
        return [*MEASURES, *(construct(Measure, x["measure"], "") for x in described.values())]
    except UserError as error:
        raise UserError(f"a record's description of a metric is damaged: {error}") from None


def score(measure: Measure, record: Record, split: str) -> Score | None:
    if measure in MEASURES and (counts := record.counts(split, measure.key)) is not None:
        return Score(*jackknife(MEASURES[measure], np.array(counts, float)))
    if (figure := record.metrics.get(key := f"{split}_{measure.key}")) is None:
        return None
    moves = record.measured.get(key, {}).get("without_block")
    return Score(math.log(figure) if measure.is_log else figure, moves and np.array(moves))


def why_unscored(measure: Measure, record: Record, split: str) -> str | None:
    return record.measured.get(f"{split}_{measure.key}", {}).get("cannot")


def uniform_loss(record: Record) -> float:
    """That of a model that has learnt nothing."""
    return math.log(record.data.get("vocab_size") or record.config["data"]["vocab_size"])


def diverged_score(measure: Measure, record: Record, others: Iterable[Score]) -> Score:
    """No better than any of `others`, nor than a model that has learnt nothing if that is known."""
    values = [each.value for each in others]
    if measure.higher_is_better:
        worst = min(values if measure.is_log else [0.0, *values])
    elif measure.is_log and measure.per_token:
        worst = max([uniform_loss(record), *values])
    else:
        worst = max([_BITS_IN_A_BYTE, *values] if measure == BITS else values)
    return Score(worst, np.zeros(1), diverged=True)


def bounds(measure: Measure, difference: Difference) -> tuple[float, float] | None:
    if difference.margin is None:
        return None
    low, high = (difference.estimate + sign * difference.margin for sign in (-1, 1))
    return measure.shown(low), measure.shown(high)
