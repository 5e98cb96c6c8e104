"""Every part keeps the contract: no leak, and the same result packed, cached and on any mesh."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research import OptimizerConfig, TrainConfig, parts
from attn_research.layers.calling import _announce
from attn_research.layers.tokens import Batch, Tokens
from attn_research.testing import check_variant
from attn_research.text.decoding.beam import BeamSearch
from attn_research.text.decoding.engine import Engine
from attn_research.text.decoding.programs import SpecialTokens
from attn_research.text.decoding.shapes import Request
from attn_research.text.objective import NextToken
from attn_research.text.tasks.task import Feed
from attn_research.training import compile as compiling
from attn_research.training.mesh import Layout
from attn_research.training.step import Recipe, TrainState
from tests.parts.examples import LANGUAGE_MODEL, LOOP, TRANSLATOR
from tests.support import assert_close, batch_of, random_model, random_sides

SIDES = random_sides([3, 5, 4, 6, 2], [2, 7, 5, 6, 3])
ROWS = np.array([[0, -1], [1, 2], [3, 4], [-1, -1]])
EOS = 3
both = pytest.mark.parametrize("config", [TRANSLATOR, LANGUAGE_MODEL], ids=["pairs", "text"])
each = pytest.mark.parametrize(
    "config", [TRANSLATOR, LANGUAGE_MODEL, LOOP], ids=["pairs", "text", "loop"]
)


def test_the_three_models_hold_every_part_of_a_model():
    held = repr((TRANSLATOR, LANGUAGE_MODEL, LOOP))
    kinds = (x for x in map(vars(parts).get, parts.__all__) if dataclasses.is_dataclass(x))
    left = {x.__name__ for x in kinds if not re.search(rf"\b{x.__name__}\(", held)}
    defaults = {"Activated", "PostNorm", "PreNorm", "NoNorm", "Xavier", "SmallInit"}
    others = {"Adam", "Muon", "CrossEntropy", "ZLoss", "Cache", "KeyValues", "Layer", "Sublayer"}
    others.add("DistanceBias")  # which needs arrays, and is tested with them
    assert left == defaults | others | {"Lion", "SOAP", "ScheduleFree", "Targets"}


@pytest.mark.slow
@each
def test_no_part_leaks_and_packed_equals_alone(config):
    assert check_variant(config.positions, model=config) is None


@both
def test_beams_from_prompts_padded_on_the_left_score_as_the_full_pass_does(config, caplog):
    model, params = random_model(**vars(config))
    engine = Engine(model, Layout.of("data=1"), SpecialTokens(EOS, (EOS,), ()))
    prompts, sources = [[2, 5, 6, 7, 8], [2, 9]], [[4, 5, 3], [6, 7, 8, 9, 10, 3]]
    sources = [[], []] if config.decoder_only else sources
    requests = [Request(*each, 6, False) for each in zip(sources, prompts, strict=True)]
    _announce.cache_clear()
    found = engine.search(params, requests, BeamSearch(beam=3, n_best=3, alpha=0), batch_size=2)
    assert caplog.text.count("RunningMean has no empty_state") == config.decoder_only

    rows = [(x, result) for x, results in zip(requests, found, strict=True) for result in results]
    texts = [[*x.prompt, *result.ids] for x, result in rows]
    target, labels = Tokens.padded([x[:-1] for x in texts]), Tokens.padded([x[1:] for x in texts])
    written = target.segments * (target.positions >= [[len(x.prompt) - 1] for x, _ in rows])
    source = None if config.decoder_only else Tokens.padded([x.source for x, _ in rows])
    losses = engine.losses(params, Batch(target, labels.ids, np.float32(written), source))
    assert_close(np.array([result.score for _, result in rows]), -losses.sum(-1), 1e-4)
    assert written.sum() == 6 * 6


def gradient_on(config, mesh, microbatches=1, *, tuned=False, **options):
    model, params = random_model(**vars(config))
    train = TrainConfig(loss=parts.ZLoss(0.1))
    recipe = Recipe.of(NextToken(model.clone(**options), train, tuned), train, OptimizerConfig())
    feed = Feed(lambda numbers: batch_of(SIDES, ROWS[numbers], (9, 12), config.decoder_only), 3)
    layout, state = Layout.of(mesh), TrainState(np.int32(0), params, None, None, np.uint32([0, 0]))
    batch = compiling.Batches(feed, layout, microbatches).on_devices(0)
    state = jax.device_put(state, layout.shardings(state))
    return jax.device_get(compiling.spread(recipe, layout, "gradient")(state, batch))


@pytest.mark.slow
@both
def test_eight_devices_with_remat_give_one_devices_gradient_and_logs(config):
    expected = gradient_on(config, "data=1", tuned=True)
    assert_close(gradient_on(config, "data=2,fsdp=4", remat=True), expected, 1e-4)
    assert [path for path, x in jax.tree.leaves_with_path(expected[0]) if not x.any()] == []
    own = {"part/balance", "part/busiest_expert"} if config is TRANSLATOR else set()
    layers = {
        f"activation/{name}.{n}" for name, depth in config.depths.items() for n in range(depth)
    }
    assert (expected[1].means | expected[1].peaks).keys() == {"attention_logit", *layers, *own}


@each
def test_in_bfloat16_a_step_traces_and_a_state_keeps_its_type(config):
    model, params = random_model(**vars(dataclasses.replace(config, dropout=0.1)))
    model = model.clone(dtype=jnp.bfloat16)
    batch = batch_of(SIDES, ROWS, (9, 12), config.decoder_only)
    state = TrainState(0, params, None, None, np.uint32([0, 0]))
    recipe = Recipe.of(NextToken(model), TrainConfig(), OptimizerConfig())
    shapes = jax.eval_shape(recipe.gradient, state, jax.tree.map(lambda x: x[None], batch))
    assert {x.dtype.name for x in jax.tree.leaves(shapes)} == {"float32"}

    def states():
        bound = model.bind({"params": params})
        memory = None if batch.source is None else bound.project_source(batch.source)
        empty = bound.empty_cache(batch=len(ROWS), length=32)
        return empty, bound.extend(batch.target, empty, memory)[1]

    before, after = jax.eval_shape(states)
    assert before == after


def test_any_array_is_split_along_its_longest_side_that_divides():
    shapes = {
        "maps": (3, 16, 24),
        "experts/hidden/kernel": (4, 16, 8),
        "taps": (4, 40),
        "odd": (3, 5),
        "out/kernel": (32, 16),
    }
    found = Layout.of("fsdp=8").shardings({name: np.zeros(x) for name, x in shapes.items()})
    held = [found[name].shard_shape(shape) for name, shape in shapes.items()]
    assert held == [(3, 16, 3), (4, 2, 8), (4, 5), (3, 5), (32, 2)]
