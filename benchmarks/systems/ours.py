"""The training step and the search, as `attn` runs them."""

import itertools
import math

import jax
import numpy as np

from attn_research import RunConfig
from attn_research.runs import identity
from attn_research.runs.sharing import rates_of
from attn_research.runs.size import run_flops
from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.shapes import Request
from attn_research.training.compile import make_recipe
from attn_research.training.dispatch import compile_dispatch, loaded
from attn_research.training.mesh import Layout
from benchmarks.arena import Turn
from benchmarks.work import SEARCH, Decoding, Training


def training(config: RunConfig, steps: int, lanes: int = 1, *, several: bool = True) -> Turn:
    """Without `several`, a dispatch is one step on any device."""
    store, layout = identity.prepared(config), Layout.of("data=1")
    vocab_size, rates = store.facts["vocab_size"], rates_of(config)
    recipe = make_recipe(config.model, vocab_size, config.train, config.optimizer, layout.device)
    feeds = [config.task.feed(store, config.model, config.data, seed) for seed in range(lanes)]
    flops = run_flops(config, vocab_size) / config.train.steps if several else math.inf
    dispatch = compile_dispatch(recipe, rates, feeds[0], layout, lanes, flops)
    state, given = dispatch.initial(range(lanes)), dispatch.join([rates] * lanes)
    count = min(steps, dispatch.steps)
    batches = loaded(dispatch, feeds, ((n, n + count) for n in itertools.count(0, count)))

    def turn() -> float:
        nonlocal state
        tokens = []
        for _, _, batch in itertools.islice(batches, steps // count):
            state, sums = dispatch.run(state, batch, given, count)
            tokens.append(sums.tokens)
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
