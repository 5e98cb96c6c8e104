"""What breaks a trial, so that a row gets no verdict however clear its difference is."""

import collections
import statistics
from typing import Literal, NamedTuple

from attn_research.trial import search
from attn_research.trial.plan import RATE, Plan, Results


class Flaw(NamedTuple):
    row: str  # that has it; the baseline's flaws are in every comparison
    kind: Literal["learnt nothing", "no best rate", "failed seed", "edited"]


def flaws(plan: Plan, results: Results) -> dict[str, list[Flaw]]:
    """For each row that has runs which judge: its own, and the baseline's."""
    searches = collections.defaultdict[str, dict[float, float]](dict)
    for run, result in results.items():
        if run.tuning and result.finished:
            searches[run.row][dict(run.settings)[RATE]] = result.loss
    judging = {run: result for run, result in results.items() if not run.tuning}
    failed = {run.row for run, result in judging.items() if result.status == "failed"}
    found = [Flaw(row, "edited") for row in plan.edited]
    found += [Flaw(row, "failed seed") for row in sorted(failed)]
    base = [x for run, x in judging.items() if run.row == plan.baseline and x.status == "done"]
    if gains := [x.trivial - x.loss for x in base if x.trivial is not None]:
        found += [Flaw(plan.baseline, "learnt nothing")] * (statistics.fmean(gains) <= 0)
    found += [
        Flaw(row, "no best rate")
        for row, losses in searches.items()
        if not search.found_best(losses, plan.measures[0])
    ]
    rows = {run.row for run in judging}
    return {row: [flaw for flaw in found if flaw.row in (row, plan.baseline)] for row in rows}
