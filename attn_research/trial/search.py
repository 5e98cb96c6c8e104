"""The search for a row's best settings, one dial at a time, on a seed that never judges."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from attn_research.trial.dials import RATE, Settings
from attn_research.trial.measures import Measure
from attn_research.trial.plan import PENDING, Plan, Results, RunKey, RunResult

Value = TypeVar("Value", int, float)  # of a dial: as steps, or itself
Losses = Mapping[int, float]  # by step
FEWEST_RUNS = 3
# These are differences in the logarithm of a perplexity. See Measure.gap.
_WORTH_A_MOVE, _CLEARLY_WORSE, CLIFF, _HAS_LEARNT = 0.002, 0.02, math.log(1.2), 0.75
_FLAT, _WIDE = 0.04, 30  # losses this close, over rates so many times apart, choose no rate
_FROM_A_CLIFF = 0.25  # steps
_SEEDS_APART = 10_000  # no sweep has so many, so the tuning seed never judges


class RowSearch(NamedTuple):
    runs: list[RunKey]  # that it has asked for so far
    chosen: Settings | None  # None until those have finished, and it asks for no more
    steps: Mapping[str, int] = {}  # of each dial in its best run, once it has chosen


def tuning_seed(first_seed: int) -> int:
    return (first_seed + _SEEDS_APART) % 2**31


def tuning_run(plan: Plan, row: str, settings: Settings) -> RunKey:
    return RunKey(row, tuning_seed(plan.first_seed), settings, tuning=True)


def search(plan: Plan, results: Results, row: str) -> RowSearch:
    """Replayed as far as the results go: the rate, each other dial, and the rate once more."""
    if row in plan.known or row not in plan.dials:
        return RowSearch([], plan.known.get(row, ()))
    rate, *others = plan.dials[row]
    start: Mapping[str, int] = {}
    if plan.batches and row != plan.baseline:  # a screen begins where the baseline is best
        _, chosen, start = search(plan, results, plan.baseline)
        if chosen is None:
            return RowSearch([], None)
    centres = {x.name: min(max(start.get(x.name, 0), x.lowest), x.highest) for x in (rate, *others)}
    settings = {x.name: x.at(centres[x.name]) for x in (rate, *others)}
    runs, learnt = dict[RunKey, None](), False
    for dial in (rate, *others, rate):
        losses: dict[int, float] = {}
        steps = [centres[dial.name] + away for away in (0, -1, 1)]
        while steps := [x for x in steps if dial.lowest <= x <= dial.highest]:
            asked = {x: tuple((settings | {dial.name: dial.at(x)}).items()) for x in steps}
            runs |= dict.fromkeys(tuning_run(plan, row, x) for x in asked.values())
            found = {x: results.get(tuning_run(plan, row, asked[x]), PENDING) for x in steps}
            if not all(result.finished for result in found.values()):
                return RowSearch(list(runs), None)
            losses |= {step: result.loss for step, result in found.items()}
            main = plan.measures[0]
            learnt |= any(_has_learnt(result, main) for result in found.values())
            steps = (
                _next_rates(losses, main, learnt) if dial is rate else _next_values(losses, main)
            )
        centres[dial.name] = best(losses) if dial is rate else _best_value(losses, main)
        settings[dial.name] = dial.at(centres[dial.name])
    settings[RATE] = rate.at(_vertex(losses, main))
    return RowSearch(list(runs), tuple(settings.items()), centres)


def with_a_run(plan: Plan, found: RowSearch, row: str) -> RowSearch:
    """A row that was tuned before runs once on the tuning seed, for others to be held against."""
    if found.runs or found.chosen is None:
        return found
    return RowSearch([tuning_run(plan, row, found.chosen)], found.chosen)


def _has_learnt(result: RunResult, measure: Measure) -> bool:
    return result.trivial is not None and result.loss < result.trivial - measure.gap(_HAS_LEARNT)


def _next_rates(losses: Losses, measure: Measure, learnt: bool) -> list[int]:
    """Outwards until the best is inside, by longer strides if it is far; then its neighbours."""
    centre, lowest, highest = best(losses), min(losses), max(losses)
    stride = 1 if len(losses) == FEWEST_RUNS else 2
    # Rates far too high all learn about as little, and chance gives one of them the least loss.
    near = max(losses.get(centre + away, -math.inf) for away in (-1, 1))
    is_trusted = learnt and near > losses[centre] + measure.gap(_WORTH_A_MOVE) / 2
    is_level = not (is_trusted or losses[lowest] > losses[centre] + measure.gap(_CLEARLY_WORSE))
    if centre == highest:
        return [highest + stride]
    if centre == lowest or is_level:
        return [lowest - stride]
    return [step for step in (centre - 1, centre + 1) if step not in losses]


def _best_value(losses: Losses, measure: Measure) -> int:
    """Each step away from the first value has to earn its place, as the losses are noisy."""
    toll = measure.gap(_WORTH_A_MOVE)
    return min(sorted(losses, key=abs), key=lambda step: losses[step] + toll * abs(step))


def _next_values(losses: Losses, measure: Measure) -> list[int]:
    centre = _best_value(losses, measure)
    return [step for step in (centre - 1, centre + 1) if step not in losses]


def _vertex(losses: Losses, measure: Measure) -> float:
    """The lowest point of the parabola through the best rate and its neighbours."""
    centre = best(losses)
    below, above = (losses.get(centre + x, math.inf) - losses[centre] for x in (-1, 1))
    if not below < math.inf or centre + 1 not in losses:
        return centre
    if above > measure.gap(CLIFF):  # no parabola fits, and a seed could fall over the edge
        return centre - _FROM_A_CLIFF
    if (below - above) ** 2 <= 8 * (below + above) * measure.gap(_WORTH_A_MOVE):
        return centre
    return centre + (below - above) / (2 * (below + above))


def best(losses: Mapping[Value, float]) -> Value:
    """Of equals, the lowest."""
    return min(sorted(losses), key=losses.__getitem__)


def found_best(losses: Mapping[float, float], measure: Measure) -> bool:
    """False if the best of these rates is at an end, or if the rate hardly matters to the loss."""
    spread = max(losses.values()) - min(losses.values())
    is_flat = spread < measure.gap(_FLAT) and max(losses) > _WIDE * min(losses)
    return min(losses) < best(losses) < max(losses) and not is_flat
