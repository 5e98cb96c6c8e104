"""The search for a row's peak learning rate, on a grid of half powers of two."""

import dataclasses
from collections.abc import Mapping
from typing import TypeVar

from attn_research.core.specs import override
from attn_research.runs.config import RunConfig

Rate = TypeVar("Rate", int, float)  # as half steps, or itself
FEWEST_RUNS = 5
_FARTHEST = 16  # half steps from the first rate: a factor of 256
_CLEARLY_WORSE = 0.02  # nats a token
_SEEDS_APART = 10_000  # no sweep has so many, so the tuning seed never judges


def rate_at(first: float, half_steps: int) -> float:
    return float(f"{first * 2 ** (half_steps / 2):.3g}")


def steps_around(centre: int) -> list[int]:
    """All half steps, from the likeliest to be tried by a search that has come to `centre`."""
    steps = range(_FARTHEST, -_FARTHEST - 1, -1)
    return sorted(steps, key=lambda step: abs(step - centre) + 1.5 * (step % 2))


def next_steps(losses: Mapping[int, float]) -> list[int]:
    """The half steps to try, given the loss at those that have finished. Empty at its end."""
    if missing := [step for step in (0, -2, 2) if step not in losses]:
        return missing
    whole = {step: loss for step, loss in losses.items() if step % 2 == 0}
    centre, lowest, highest = best(whole), min(whole), max(whole)
    if centre == highest < _FARTHEST:
        return [highest + 2]
    # Rates far too high all learn about as little, and chance gives one of them the least loss.
    if lowest > -_FARTHEST and not whole[lowest] > whole[centre] + _CLEARLY_WORSE:
        return [lowest - 2]
    return [x for x in (centre - 1, centre + 1) if lowest < x < highest and x not in losses]


def best(losses: Mapping[Rate, float]) -> Rate:
    """Of equals, the lowest rate."""
    return min(sorted(losses), key=losses.__getitem__)


def at_rate(config: RunConfig, rate: float) -> RunConfig:
    """The whole schedule is scaled, its final rate too."""
    final = config.optimizer.final_rate * rate / config.optimizer.peak(config.model.d_model)
    rates = {"peak_rate": rate, "rate_scale": 1.0, "final_rate": float(f"{final:.6g}")}
    return override(config, {f"optimizer.{name}": value for name, value in rates.items()})


def tuning_run(config: RunConfig, rate: float) -> RunConfig:
    seed = (config.seed + _SEEDS_APART) % 2**31
    return dataclasses.replace(at_rate(config, rate), seed=seed, score_test=False, metrics=())
