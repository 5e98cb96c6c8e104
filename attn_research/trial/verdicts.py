"""What the results show: each row against the baseline, in each measure."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from attn_research.trial.flaws import flaws
from attn_research.trial.intervals import Difference, Score, compare_rows
from attn_research.trial.measures import Measure
from attn_research.trial.plan import Plan, Results, RunResult

Verdicts = Mapping[str, dict[str, Difference]]  # by row and measure
BySeed = Mapping[int, RunResult]
# No seed of a sound row has a perplexity half as high again as another's. See Measure.gap.
COLLAPSE = math.log(1.5)


def judge(plan: Plan, results: Results) -> Verdicts:
    """A row has no entry for a measure in which it cannot be compared with the baseline."""
    rows: dict[str, dict[int, RunResult]] = {}
    for run, result in results.items():
        if result.finished and not run.tuning:
            rows.setdefault(run.row, {})[run.seed] = result
    base = rows.pop(plan.baseline, {})
    in_rounds = {*plan.in_rounds, *(plan.rows if plan.max_seeds else ())}
    if plan.baseline in plan.in_rounds:  # its seeds are in every pair
        in_rounds |= rows.keys()
    verdicts: Verdicts = {name: {} for name in rows}
    withheld = {name for name, found in flaws(plan, results).items() if found}
    for measure in plan.measures:
        if not (theirs := scores_of(base, measure)):
            continue
        scores = {
            name: _with_divergences(row, measure, theirs.values())
            for name, row in rows.items()
            if plan.stand_ins.get(measure.key) not in verdicts[name]
            and _comparable(row, base, measure)
        }
        against = _with_divergences(base, measure, ())
        found = compare_rows(scores, against, measure, in_rounds, withheld, plan.dropped)
        for name, difference in found.items():
            verdicts[name][measure.key] = difference
    return verdicts


def undecided(measures: Iterable[Measure], verdicts: Verdicts) -> list[str]:
    """The rows that more seeds could settle in a measure that is not an extra."""
    own = {measure.key for measure in measures if not measure.extra}
    return [
        row
        for row, found in verdicts.items()
        if any(found[key].verdict == "no clear difference" for key in own & found.keys())
    ]


def scores_of(row: BySeed, measure: Measure) -> dict[int, Score]:
    """A row has none if one seed cannot be scored, since the rest would flatter it."""
    if any(measure.key in result.unscored for result in row.values()):
        return {}
    return {seed: x.scores[measure.key] for seed, x in row.items() if measure.key in x.scores}


def _comparable(row: BySeed, base: BySeed, measure: Measure) -> bool:
    if not scores_of(row, measure) and any(result.status == "done" for result in row.values()):
        return False
    bases = {result.basis.get(measure.key, ()) for each in (row, base) for result in each.values()}
    return all(len(set(parts) - {None}) <= 1 for parts in zip(*bases - {()}, strict=True))


def _with_divergences(row: BySeed, measure: Measure, others: Iterable[Score]) -> dict[int, Score]:
    """A diverged seed counts against its row, as leaving it out would reward instability.

    It is no better than chance, nor than any of the row's other seeds or of `others`.
    """
    scores = scores_of(row, measure)
    values = [score.value for score in (*scores.values(), *others)]
    for seed, result in row.items():
        if result.status == "diverged":
            chance = result.chance.get(measure.key, values[0])
            worst = max(chance, *values, key=lambda value: measure.sign * value)
            scores[seed] = Score(worst, np.zeros(1), diverged=True)
    return scores
