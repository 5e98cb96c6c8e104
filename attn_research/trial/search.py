"""The search for a row's peak learning rate, on a grid of half powers of two."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from attn_research.trial.measures import Measure

Rate = TypeVar("Rate", int, float)  # as half steps, or itself
FEWEST_RUNS = 5
FIRST_STEPS = (0, -2, 2)
_FARTHEST = 16  # half steps from the first rate: a factor of 256
_CLEARLY_WORSE, _FAR_WORSE = 0.02, 0.1  # see Measure.gap
_FLAT, _WIDE = 0.04, 30  # losses this close, over rates so many times apart, choose no rate
_SEEDS_APART = 10_000  # no sweep has so many, so the tuning seed never judges


def tuning_seed(first_seed: int) -> int:
    return (first_seed + _SEEDS_APART) % 2**31


def rate_at(first: float, half_steps: int) -> float:
    return float(f"{first * 2 ** (half_steps / 2):.3g}")


def half_steps_of(first: float, rate: float) -> int:
    return round(2 * math.log2(rate / first))


def steps_around(centre: int) -> list[int]:
    """All half steps, from the likeliest to be tried by a search that has come to `centre`."""
    steps = range(_FARTHEST, -_FARTHEST - 1, -1)
    return sorted(steps, key=lambda step: abs(step - centre) + 1.5 * (step % 2))


def next_steps(losses: Mapping[int, float], measure: Measure) -> list[int]:
    """The half steps to try, given the loss at FIRST_STEPS and those since. Empty at the end."""
    whole = {step: loss for step, loss in losses.items() if step % 2 == 0}
    centre, lowest, highest = best(whole), min(whole), max(whole)
    if centre == highest < _FARTHEST:
        return [highest + 2]
    # Rates far too high all learn about as little, and chance gives one of them the least loss.
    if lowest > -_FARTHEST and not whole[lowest] > whole[centre] + measure.gap(_CLEARLY_WORSE):
        return [lowest - 2]
    return [x for x in (centre - 1, centre + 1) if lowest < x < highest and x not in losses]


def best(losses: Mapping[Rate, float]) -> Rate:
    """Of equals, the lowest rate."""
    return min(sorted(losses), key=losses.__getitem__)


def found_best(losses: Mapping[float, float], measure: Measure) -> bool:
    """False if the best of these rates is at an end, or if the rate hardly matters to the loss."""
    spread = max(losses.values()) - min(losses.values())
    is_flat = spread < measure.gap(_FLAT) and max(losses) > _WIDE * min(losses)
    return min(losses) < best(losses) < max(losses) and not is_flat


@dataclass(frozen=True)
class RateSearch:
    """What a row's tuning runs found."""

    losses: dict[float, float]  # by rising rate; infinite where the run diverged
    first: float  # where the search began
    chosen: float | None  # the rate of the runs that judge
    measure: Measure
    chance: float | None  # the score of a model that learnt nothing

    @property
    def sensitivity(self) -> float | None:
        """The mean loss over the least, at the five rates around the best whole step.

        After Wortsman et al. 2023, over the one range that every search covers: a factor of 4. A
        run that diverged counts as chance, and leaves no figure if that is unknown.
        """
        losses = {half_steps_of(self.first, rate): loss for rate, loss in self.losses.items()}
        whole = [step for step in losses if step % 2 == 0 and losses[step] < math.inf]
        centre = min(whole, key=losses.__getitem__, default=None)
        if centre is None or not losses.keys() >= (near := set(range(centre - 2, centre + 3))):
            return None
        worst = math.inf if self.chance is None else self.measure.sign * self.chance
        capped = [min(losses[step], worst) for step in sorted(near)]
        return None if math.inf in capped else sum(capped) / len(capped) - min(capped)

    @property
    def cliff(self) -> float | None:
        """The next rate above the chosen one, if it diverged or did far worse."""
        losses, chosen = self.losses, self.chosen
        if chosen is None or chosen not in losses:
            return None
        above = next((rate for rate in losses if rate > chosen), None)
        limit = losses[chosen] + self.measure.gap(_FAR_WORSE)
        return above if above and losses[above] > limit else None

    @property
    def bracketed(self) -> bool:
        """Whether a lower and a higher rate both did worse than the chosen one."""
        losses, chosen = self.losses, self.chosen
        if chosen is None or chosen not in losses:
            return False
        worse = [rate for rate, loss in losses.items() if loss > losses[chosen]]
        return bool(worse) and min(worse) < chosen < max(worse)
