"""The time of a row's training step, in short turns that alternate with the baseline's."""

import itertools
import statistics
import time
from collections.abc import Callable

import jax

from attn_research.runs.config import RunConfig
from attn_research.training.dispatch import compile_dispatch
from attn_research.training.mesh import Layout
from attn_research.training.optimizer import Rates
from attn_research.training.step import Recipe
from attn_research.training.workload import Dataset

_TURNS, _DISPATCHES = 15, 4


def relative_time(
    row: tuple[RunConfig, Dataset], base: tuple[RunConfig, Dataset], mesh: str | None
) -> float:
    """A step's time as a multiple of the base's. Taking turns cancels the machine's other load."""
    ours, theirs = (_timer(*each, Layout.of(mesh or "data=1")) for each in (row, base))
    _, *ratios = (ours() / theirs() for _ in range(_TURNS + 1))  # the first warms up
    return round(statistics.median(ratios), 3)


def _timer(config: RunConfig, dataset: Dataset, layout: Layout) -> Callable[[], float]:
    """Each call trains a little, and returns the seconds of a step."""
    workload = config.task.workload(config, dataset, layout)
    recipe = Recipe.of(workload.objective, config.train, config.optimizer)
    rates = Rates.of(config.optimizer, config.model.d_model, workload.given)
    flops = workload.cost.flops / config.train.steps
    dispatch = compile_dispatch(recipe, rates, workload.feed, layout, 1, flops)
    state, given, steps = dispatch.initial([config.seed]), dispatch.join([rates]), dispatch.steps
    firsts = itertools.count(0, steps)

    def turn() -> float:
        nonlocal state
        batches = [dispatch.load([workload.feed], next(firsts), steps) for _ in range(_DISPATCHES)]
        started = time.perf_counter()
        for batch in batches:
            state, _ = dispatch.run(state, batch, given, steps)
        jax.block_until_ready(state)
        return (time.perf_counter() - started) / (_DISPATCHES * steps)

    return turn
