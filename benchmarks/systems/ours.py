"""The training step and the search, as `attn` runs them."""

import itertools
import math

import jax
import numpy as np

from attn_research import RunConfig, override
from attn_research.runs import datasets
from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.shapes import Request
from attn_research.training.dispatch import compile_dispatch, loaded
from attn_research.training.mesh import Layout
from attn_research.training.optimizer import Rates
from attn_research.training.step import Recipe
from benchmarks.arena import Turn
from benchmarks.work import SEARCH, Decoding, Training


def training(config: RunConfig, steps: int, lanes: int = 1, *, several: bool = True) -> Turn:
    """Without `several`, a dispatch is one step on any device."""
    store, layout = datasets.prepared(config), Layout.of("data=1")
    each = [
        config.task.workload(override(config, {"seed": n}), store, layout) for n in range(lanes)
    ]
    recipe = Recipe.of(each[0].objective, config.train, config.optimizer)
    rates = Rates.of(config.optimizer, config.model.d_model, each[0].given)
    feeds = [workload.feed for workload in each]
    flops = each[0].cost.flops / config.train.steps if several else math.inf
    dispatch = compile_dispatch(recipe, rates, feeds[0], layout, lanes, flops)
    state, given = dispatch.initial(range(lanes)), dispatch.join([rates] * lanes)
    count = min(steps, dispatch.steps)
    batches = loaded(dispatch, feeds, ((n, n + count) for n in itertools.count(0, count)))

    def turn() -> float:
        nonlocal state
        tokens = []
        for _, _, batch in itertools.islice(batches, steps // count):
            state, sums = dispatch.run(state, batch, given, count)
            tokens.append(sums.size)
        jax.block_until_ready(state)
        return float(np.sum(jax.device_get(tokens)))

    return turn


def train(work: Training) -> Turn:
    return training(work.config, work.steps)


def decode(work: Decoding) -> Turn:
    return _search(work, "ours.decode", BeamSearch(beam=SEARCH.beam, alpha=SEARCH.alpha))


def early_stop(work: Decoding) -> Turn:
    method = BeamSearch(beam=SEARCH.beam, alpha=SEARCH.alpha, early_stop=True)
    return _search(work, "ours.early_stop", method)


def _search(work: Decoding, name: str, method: BeamSearch) -> Turn:
    model = work.model()
    requests = [
        Request(
            source,
            [model.vocabulary.bos],
            held or len(source) + SEARCH.extra_length,
            needs_text=True,
        )
        for sources, held in work.batches(model.vocabulary)
        for source in sources
    ]

    def turn() -> float:
        found = model.engine.search(model.params, requests, method, batch_size=work.batch_size)
        if work.shape != "small" and any(best.ended for best, *_ in found):
            raise RuntimeError("an output ended before its length, so the work is not the same")
        return work.keep(name, [best.ids for best, *_ in found])

    return turn
