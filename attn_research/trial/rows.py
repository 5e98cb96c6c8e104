"""A row's runs that judge, and what keeps a verdict from resting on them."""

import collections
import math
import statistics
from dataclasses import dataclass
from typing import Literal

from attn_research.trial import search
from attn_research.trial.dials import RATE, Settings
from attn_research.trial.intervals import Score
from attn_research.trial.measures import Measure
from attn_research.trial.plan import BySeed, Plan, Results, RunKey, RunResult

# No seed of a sound row has a perplexity half as high again as another's. See Measure.gap.
COLLAPSE = math.log(1.5)


@dataclass(frozen=True)
class RowRuns:
    settings: Settings
    ended: BySeed
    sound: BySeed  # those that did not diverge, collapse or fail
    is_untuned: bool  # whether they have the row's first settings, which no search has chosen
    rates: dict[float, float]  # the loss at each rate that was tried with its other settings

    @property
    def unsound(self) -> int:
        return len(self.ended) - len(self.sound)

    def scores(self, measure: Measure) -> dict[int, Score]:
        return scores_of(self.sound, measure)


def rows_in(plan: Plan, results: Results) -> dict[str, RowRuns]:
    """Those that have a run which judges and has ended."""
    judging = collections.defaultdict[str, dict[RunKey, RunResult]](dict)
    tuning = collections.defaultdict[str, dict[Settings, float]](dict)
    for run, result in results.items():
        if run.tuning and result.finished:
            tuning[run.row][run.settings] = result.loss
        elif not run.tuning and result.status != "pending":
            judging[run.row][run] = result
    rows = {}
    for row, runs in judging.items():
        # When a search moves a row that has been judged, it goes on with later seeds.
        settings = max(runs, key=lambda run: run.seed).settings
        ended = {run.seed: x for run, x in runs.items() if run.settings == settings}
        limit = min(x.loss for x in ended.values())
        limit += plan.measures[0].gap(COLLAPSE) if plan.measures else 0
        # A seed that does not solve a probe is a result, and no collapse.
        done = ((seed, x) for seed, x in ended.items() if x.status == "done")
        sound = {seed: x for seed, x in done if x.loss <= limit or x.solved is not None}
        rates = {dict(x)[RATE]: loss for x, loss in tuning[row].items() if x[1:] == settings[1:]}
        is_untuned = settings != search.search(plan, results, row).chosen
        rows[row] = RowRuns(settings, ended, sound, is_untuned, dict(sorted(rates.items())))
    return rows


def scores_of(row: BySeed, measure: Measure) -> dict[int, Score]:
    """A row has none if one seed cannot be scored, since the rest would flatter it."""
    if any(measure.key in result.unscored for result in row.values()):
        return {}
    return {seed: x.scores[measure.key] for seed, x in row.items() if measure.key in x.scores}


@dataclass(frozen=True)
class Flaw:
    """It breaks a trial, so that there is no verdict however clear the difference is."""

    row: str
    kind: Literal[
        "learnt nothing", "no best rate", "failed seed", "leak", "edited", "untuned", "one loss"
    ]


def flaws_of(plan: Plan, name: str, row: RowRuns, *, is_against: bool) -> list[Flaw]:
    """`is_against` is whether the row is the side that another is set against."""
    gains = [x.trivial - x.loss for x in row.sound.values() if x.trivial is not None]
    cheated = any(x.cheated for x in row.ended.values())
    was_searched = len(row.rates) > 1 and not row.is_untuned
    found = {
        Flaw(name, "edited"): name in plan.edited,
        Flaw(name, "leak"): cheated,
        Flaw(name, "failed seed"): is_against
        and not cheated
        and any(x.status == "failed" for x in row.ended.values()),
        Flaw(name, "learnt nothing"): is_against and gains and statistics.fmean(gains) <= 0,
        Flaw(name, "no best rate"): was_searched
        and not search.found_best(row.rates, plan.measures[0]),
        Flaw(name, "one loss"): plan.checks_seeds
        and len(row.sound) > len({x.loss for x in row.sound.values()}) == 1,
        Flaw(name, "untuned"): is_against and row.is_untuned,
    }
    return [flaw for flaw, holds in found.items() if holds]
