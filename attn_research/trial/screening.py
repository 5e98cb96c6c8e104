"""Which of many ideas earn a trial.

A screen looks only at runs on the tuning seed. Those that it keeps are judged on other seeds, so
the luck that got an idea through plays no part in its verdict.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from attn_research.trial import search
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure
from attn_research.trial.plan import PENDING, Pair, Plan, Results, RunKey
from attn_research.trial.search import RowSearch

# These are gains on the tuning seed, and last on fresh seeds. See Measure.gap.
_NEEDS_NO_SEARCH, _WORTH_A_SEARCH, _WORTH_A_TRIAL, _WORTH_MORE_SEEDS = 0.04, 0.02, 0.01, 0.005
_TUNED_SHARE = 1 / 4  # of a batch's ideas that gain too little to be sure of a search


class Screened(NamedTuple):
    """The figures are differences in the loss, so a gain is negative."""

    fate: Literal["waiting", "failed", "dropped", "kept"]
    first: float | None = None  # at the baseline's settings, or a step below its rate
    tuned: float | None = None  # at its own best


class Screen:
    """The screening, replayed as far as the results go."""

    def __init__(self, plan: Plan, results: Results) -> None:
        self._plan, self._results = plan, results
        self._sides = {plan.baseline, *(pair.against for pair in plan.pairs.values())}
        self._whole = {row: search.search(plan, results, row) for row in plan.dials}
        self.ideas: dict[str, Screened] = {}
        self.searches = {  # what each row is to have of its search
            row: search.with_a_run(plan, found, row)
            if row in self._sides
            else RowSearch(found.runs[:1], found.runs[0].settings if found.runs else None)
            for row, found in self._whole.items()
        }
        for batch in plan.batches:
            self._sift({x: plan.pairs.get(x, Pair(x, plan.baseline)) for x in batch})

    def _has_failed(self, runs: Iterable[RunKey]) -> bool:
        return any(self._results.get(run, PENDING).status == "failed" for run in runs)

    def _look(self, pair: Pair) -> Screened | float:
        """The difference between the two rows' best runs, or why there is none."""
        sides = [self.searches[row] for row in pair]
        if self._has_failed(run for side in sides for run in side.runs):
            return Screened("failed")
        found = [[self._results.get(run, PENDING) for run in side.runs] for side in sides]
        if any(x.chosen is None for x in sides) or not all(x.finished for y in found for x in y):
            return Screened("waiting")
        ours, theirs = (min(result.loss for result in side) for side in found)
        return ours - theirs if ours < math.inf else math.inf

    def _sift(self, pairs: dict[str, Pair]) -> None:
        plan, unclear = self._plan, dict[str, float]()
        for name, pair in pairs.items():
            if isinstance(first := self._look(pair), Screened):
                self.ideas[name] = first
                continue
            if first < -plan.measures[0].gap(_NEEDS_NO_SEARCH):
                self.ideas[name] = Screened("kept", first)
                continue
            if first > plan.measures[0].gap(_WORTH_A_TRIAL) and pair.row not in self._sides:
                # A rate that is a step too high can hide a large gain, so it gets the next lower.
                found = self.searches[pair.row]
                self.searches[pair.row] = found._replace(runs=self._whole[pair.row].runs[:2])
            if isinstance(first := self._look(pair), Screened):
                self.ideas[name] = first
            else:
                unclear[name] = first
        # They are ranked, as the luck of the baseline's one run moves them all alike.
        waiting = (x for name, x in pairs.items() if self.ideas.get(name) == Screened("waiting"))
        can_rank = {pair.row for pair in waiting}.isdisjoint(plan.rows)
        best = {name for name, x in unclear.items() if x < -plan.measures[0].gap(_WORTH_A_SEARCH)}
        ranked = sorted(unclear.keys() - best, key=lambda name: (unclear[name], name))
        best.update(ranked[: math.ceil(_TUNED_SHARE * len(ranked))] * can_rank)
        for name, first in unclear.items():
            whole = self._whole[row := pairs[name].row]
            if name not in best and not any(run in self._results for run in whole.runs[2:]):
                self.ideas[name] = Screened("dropped" if can_rank else "waiting", first)
                continue
            if row not in self._sides:
                self.searches[row] = whole
            if isinstance(tuned := self._look(pairs[name]), Screened):
                self.ideas[name] = tuned._replace(first=first)
            else:
                is_kept = tuned < -plan.measures[0].gap(_WORTH_A_TRIAL)
                self.ideas[name] = Screened("kept" if is_kept else "dropped", first, tuned)


def is_hopeful(found: Difference | None, measure: Measure) -> bool:
    """Whether an idea that was kept is worth further seeds."""
    if found is None or found.verdict != "no clear difference":
        return False
    return measure.sign * found.estimate < -measure.gap(_WORTH_MORE_SEEDS)
