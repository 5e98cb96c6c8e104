"""The training step and the search, as `attn` runs them."""

import itertools

import jax

from attn_research import RunConfig
from attn_research.decoding.beam import BeamSearch
from attn_research.devices.layout import Layout
from attn_research.inference.shapes import Request
from attn_research.runs import identity
from attn_research.training.compile import compile_step, initial_state, make_recipe, memory_limit
from attn_research.training.optimizer import Rates
from benchmarks.arena import Turn
from benchmarks.work import SEARCH, Decoding, Training


def training(config: RunConfig, steps: int) -> Turn:
    store, layout = identity.prepared(config), Layout.of("data=1")
    vocab_size = store.facts["vocab_size"]
    recipe = make_recipe(config.model, vocab_size, config.train, config.optimizer, layout.device)
    feed = config.task.feed(store, config.model, config.data, 0)
    step = compile_step(recipe, feed, layout, memory_limit(layout))
    state, numbers = initial_state(recipe, layout, 0), itertools.count()
    rates = Rates.of(config.optimizer, config.model.d_model)

    def turn() -> float:
        nonlocal state
        counts = []
        for number in itertools.islice(numbers, steps):
            state, sums = step.update(state, step.batches.on_devices(number), rates)
            counts.append(sums.tokens)
        jax.block_until_ready(state)
        return sum(map(float, counts))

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
