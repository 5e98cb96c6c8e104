import dataclasses
import math

import jax
import numpy as np
import pytest

from attn_research import OptimizerConfig, TrainConfig
from attn_research.text.data.tokenizer import BOS
from attn_research.text.objective import mix_in_samples
from attn_research.training import compile as compiling
from attn_research.training.mesh import Layout
from attn_research.training.optimizer import Rates, learning_rate, make_optimizer
from attn_research.training.step import TrainState
from attn_research.training.workload import Feed
from tests.support import assert_close, batch_of, random_model, random_sides, recipe_of

SIDES = random_sides([3, 9, 9, 8, 9, 4], [2, 15, 15, 15, 15, 3])
ROWS = np.array([[0, -1], [1, 2], [3, 4], [5, -1], [-1, -1]])
RATES = Rates.of(OptimizerConfig(), 12)
FEED = Feed(lambda numbers: batch_of(SIDES, ROWS[numbers], (18, 30)), rows_per_update=4)


def recipe_and_state(train=None, **changes):
    sizes = {"layers": 1, "d_model": 16, "d_ff": 32, "heads": 2, "d_k": 8, "d_v": 4}
    model, params = random_model(24, **sizes | changes)
    recipe = recipe_of(model, train, OptimizerConfig(warmup_steps=5), True)
    return recipe, TrainState(np.int32(0), params, None, None, np.zeros(2, np.uint32))


def gradient_on(mesh, microbatches=1, **changes):
    recipe, state = recipe_and_state(**changes)
    layout = Layout.of(mesh)
    batch = compiling.Batches(FEED, layout, microbatches).on_devices(0)
    state = jax.device_put(state, layout.shardings(state))
    return jax.device_get(compiling.spread(recipe, layout, "gradient")(state, batch))


@pytest.fixture(scope="module")
def one_device():
    return gradient_on("data=1")


@pytest.mark.parametrize(
    ("mesh", "microbatches"),
    [("data=8", 1), ("fsdp=8", 1), ("data=2,fsdp=2,tensor=2", 2), ("pmap", 1), ("data=1", 5)],
)
def test_any_mesh_and_accumulation_give_the_same_gradient(mesh, microbatches, one_device):
    """Rows have 2, 30, 30 and 3 tokens; the other devices and the fifth microbatch have none."""
    assert one_device[1].size == 65
    assert_close(gradient_on(mesh, microbatches), one_device, 1e-5)


@pytest.mark.slow
def test_one_head_runs_on_a_tensor_axis():
    changes = {"heads": 1, "dropout": 0.2}
    assert_close(gradient_on("data=2,tensor=4", **changes), gradient_on("data=1", **changes), 1e-5)


def test_a_batch_of_padding_has_a_zero_gradient():
    recipe, state = recipe_and_state()
    batch = jax.tree.map(lambda x: x[None], FEED.rows(np.array([-1])))
    gradient, _ = jax.jit(recipe.gradient)(state, batch)
    assert all((x == 0).all() for x in jax.tree.leaves(jax.device_get(gradient)))


def test_fsdp_holds_an_eighth_of_the_state_before_and_after_a_step():
    recipe, _ = recipe_and_state()
    layout = Layout.of("fsdp=8")
    state = compiling.initial_state(recipe, layout, 0)
    assert_close(state.params, compiling.initial_state(recipe, Layout.of("data=1"), 0).params, 1e-6)
    batch = compiling.Batches(FEED, layout).on_devices(0)
    for _ in range(2):
        leaves = jax.tree.leaves(state)
        for device in range(8):
            held = sum(x.addressable_shards[device].data.nbytes for x in leaves)
            assert held / sum(x.nbytes for x in leaves) == pytest.approx(1 / 8, rel=0.01)
        state, _ = compiling.spread(recipe, layout)(state, batch, RATES)


def test_the_step_lowers_for_cuda_and_tpu_in_bfloat16():
    recipe, _ = recipe_and_state(dropout=0.1)
    recipe = recipe_of(
        recipe.objective.model.clone(dtype="bfloat16", remat=True), recipe.train, recipe.optimizer
    )
    inputs = compiling.abstract_inputs(recipe, compiling.Batches(FEED, Layout.of("fsdp=8")))
    lowered = jax.jit(recipe.update).trace(*inputs).lower(lowering_platforms=("cuda", "tpu"))
    assert "bf16" in lowered.as_text()


@pytest.mark.slow
def test_accumulation_grows_until_the_step_fits():
    recipe, _ = recipe_and_state()
    feed, layout = Feed(lambda numbers: FEED.rows(numbers % 4), 64), Layout.of("data=1")
    whole = compiling.compile_step(recipe, feed, layout, math.inf)
    split = compiling.compile_step(recipe, feed, layout, whole.memory / 3)
    assert whole.batches.microbatches == 1 < split.batches.microbatches
    assert split.memory <= whole.memory / 3


def rate_at(config, step, *, d_model, steps):
    return learning_rate(config, Rates.of(config, d_model), step, steps=steps)


def test_the_schedule_is_equation_three():
    for step in (1, 100, 4000, 4001, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        found = rate_at(OptimizerConfig(), step, d_model=512, steps=100_000)
        assert found == pytest.approx(expected, rel=1e-5)
    plain, cooled = (
        rate_at(OptimizerConfig(cooldown=share), np.array([70, 86, 100]), d_model=8, steps=100)
        for share in (0.0, 0.3)
    )
    assert_close(cooled / plain, np.array([1, 0.5, 1 / 30]))
    cosine = OptimizerConfig(warmup_steps=10, peak_rate=1.0, decay="cosine", final_rate=0.1)
    rates = rate_at(cosine, np.array([5, 10, 55, 100]), d_model=8, steps=100)
    assert_close(rates, np.array([0.5, 1, 0.55, 0.1]))


def test_updates_are_adams_with_the_papers_constants():
    config = OptimizerConfig(warmup_steps=2)
    adam = make_optimizer(config, Rates.of(config, 16), steps=9)
    gradients = np.float32(np.random.default_rng(0).normal(size=(4, 3)) * [1, 1e-3, 1e-9])
    state, first, second = adam.init(gradients[0]), 0, 0
    for step, gradient in enumerate(np.float64(gradients), 1):
        change, state = adam.update(np.float32(gradient), state)
        first, second = 0.9 * first + 0.1 * gradient, 0.98 * second + 0.02 * gradient**2
        direction = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.98**step)) + 1e-9)
        assert_close(change, -direction * 16**-0.5 * min(step**-0.5, step * 2**-1.5))


def test_averaging_is_the_mean_of_the_last_checkpoints():
    recipe, _ = recipe_and_state(TrainConfig(steps=8, average_last=3, average_every=2))
    state, update, history = recipe.initial_state(0), jax.jit(recipe.update), []
    for _ in range(8):
        state, _ = update(state, jax.tree.map(lambda x: x[None], FEED.rows(np.arange(2))), RATES)
        history.append(jax.device_get(state.params))
    assert_close(state.average, jax.tree.map(lambda *x: np.mean(x, 0), *history[3::2]), 1e-6)


@pytest.mark.parametrize("joined", [False, True])
def test_scheduled_sampling_swaps_in_the_models_own_predictions_of_the_target(joined):
    recipe, state = recipe_and_state(decoder_only=joined)
    sharp = (model := recipe.objective.model).clone(
        config=dataclasses.replace(model.config, logit_scale=1e5)
    )
    batch = batch_of(SIDES, ROWS, (18, 30), joined)
    mix = jax.jit(
        lambda share: mix_in_samples(sharp, state.params, batch, share, jax.random.key(0))
    )
    logits = jax.jit(sharp.apply)({"params": state.params}, batch.target, batch.source)
    ids, predicted = batch.target.ids, np.roll(logits.argmax(-1), 1, axis=1)
    free = (batch.weights > 0) & (ids != BOS)
    np.testing.assert_array_equal(mix(0.0).ids, ids)
    np.testing.assert_array_equal(mix(1.0).ids, np.where(free, predicted, ids))
    assert 0.25 < (mix(0.5).ids != ids).sum() / (mix(1.0).ids != ids).sum() < 0.75
