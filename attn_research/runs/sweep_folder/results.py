"""A record as a trial sees it: a loss, and a score in each metric."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from attn_research.core.errors import UserError, require
from attn_research.core.specs.fields import construct
from attn_research.runs.record import SHORT_LOSS, Record
from attn_research.text.metrics.measures import BITS, CHRF, MEASURES, PPL
from attn_research.trial.intervals import Score
from attn_research.trial.measures import MOST_BLOCKS, Measure, jackknife
from attn_research.trial.plan import PENDING, RunResult
from attn_research.trial.rows import COLLAPSE

SOLVED = 0.15  # of a trivial model's loss: a run that ends below it has solved its probe
STAND_INS = {BITS.key: PPL.key}  # on the same tokens, the two make the same comparison


def measures_in(records: Sequence[Record]) -> list[Measure]:
    """The main one, then those that every report knows, then those that the records describe."""
    known = {measure.key: measure for measure in MEASURES}
    described = {x["measure"]["key"]: x["measure"] for r in records for x in r.measured.values()}
    try:
        known |= {key: construct(Measure, fields, "") for key, fields in described.items()}
    except UserError as error:
        raise UserError(f"a record's description of a metric is damaged: {error}") from None
    for record in records:
        if (key := record.main_metric) not in known:
            require(record.status != "done", f"a record does not describe its main metric, {key}")
            # No run has a score in it yet, so only its name is used.
            known[key] = Measure(key=key, label=key, name=key, higher_is_better=False, tie=1)
    main = records[0].main_metric if records else None
    return sorted(known.values(), key=lambda measure: measure.key != main)


def result_of(record: Record, measures: Iterable[Measure], split: str = "dev") -> RunResult:
    if record.status == "failed":
        return RunResult("failed", cheated=has_leaked(record))
    if not record.finished:
        return PENDING
    scores, unscored, basis = {}, {}, {}
    for measure in measures:
        key, name = measure.key, f"{split}_{measure.key}"
        counts, measured = record.counts(split, key), record.measured.get(name, {})
        moves, signature = measured.get("without_block"), record.signatures.get(key)
        if record.is_program:  # its held-out sample is unknown, so it adds nothing to the interval
            moves = [0.0, 0.0]
        if "cannot" in measured:
            unscored[key] = measured["cannot"]
        elif measure in MEASURES and counts is not None:
            scores[key] = Score(*jackknife(MEASURES[measure], np.array(counts, float)))
        elif name in record.metrics:
            scores[key] = Score(measure.judged(record.metrics[name]), moves and np.array(moves))
        # Perplexities need the same tokens, and any score the same held-out set and scorer.
        basis[key] = (
            record.data.get(f"{split}_hash"),
            record.data.get("tokenizer_hash") if measure.per_token else None,
            min(len(counts or moves or ()), MOST_BLOCKS) or None,
            signature and signature.partition("|version")[0],
        )
    if record.status == "diverged":
        return RunResult("diverged", basis=basis)
    short = record.metrics.get(SHORT_LOSS) if record.main_metric == PPL.key else None
    loss, counted = loss_of(record), record.trivial
    solved = loss < SOLVED * counted if record.is_probe and counted is not None else None
    return RunResult("done", loss, scores, unscored, basis, _trivial(record), short, solved)


def has_leaked(record: Record) -> bool:
    return (record.error or "").startswith("leak from ")


def _trivial(record: Record) -> float | None:
    """As a loss. A record that counted no trivial model has only chance to beat."""
    score = record.chance if record.trivial is None else record.trivial
    if score is None or loss_of(record) == math.inf:
        return None
    return measures_in([record])[0].sign * score


def loss_of(record: Record) -> float:
    """What tuning goes by. It is infinite for a run that has no score."""
    if record.status != "done" or (name := f"dev_{record.main_metric}") not in record.metrics:
        return math.inf
    main = measures_in([record])[0]
    # The logarithm of a stored perplexity can differ from its loss in the last bit.
    if main is PPL and "dev_loss" in record.metrics:
        return record.metrics["dev_loss"]
    return main.sign * main.judged(record.metrics[name])


def failed(records: list[Record], main: Measure, least_rate: float = -1) -> list[Record]:
    """Those that diverged, or collapsed: ended far behind the best.

    A rate that is too low can do that too, so only those above `least_rate` can collapse.
    """
    limit = min(map(loss_of, records), default=math.inf) + main.gap(COLLAPSE)
    return [
        each
        for each in records
        if each.status == "diverged"
        or (limit < loss_of(each) < math.inf and each.peak_rate > least_rate and not each.is_probe)
    ]


def headline(record: Record) -> str:
    """A finished run's main dev scores."""
    measures = (m for m in measures_in([record]) if m not in (BITS, CHRF) and not m.extra)
    return ", ".join(
        f"{measure.name} {figure:{'.2f' if abs(figure) >= 1 else '.3g'}}"
        for measure in measures
        if (figure := record.metrics.get(f"dev_{measure.key}")) is not None
    )
