"""What the slots promise a part, and what they refuse."""

import dataclasses
from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np
import pytest

from attn_research import SCALES, UserError, override, parts
from attn_research.layers import (
    Blockwise,
    Causal,
    Decoder,
    MultiHeadAttention,
    Places,
    Plain,
    RelativeBuckets,
)
from attn_research.layers.dropout import Dropout, DropRate, ResidualDropout, residual_dropout_at
from tests.layers.test_contract import X as ROWS
from tests.layers.test_contract import values_and_gradients
from tests.parts.examples import SIZES, Squashed
from tests.support import assert_close, randomised

ATTENTION = {"d_model": 8, "heads": 2, "d_k": 4, "d_v": 6, "mask": Causal()}
# Padding on the left and two examples; then one that began in an earlier call, and padding.
PLACES = Places(
    np.array([[0, 0, 1, 0, 1], [4, 5, 6, 0, 0]]), np.array([[0, 1, 1, 2, 2], [1, 1, 1, 0, 0]])
)
X, STATE = np.float32([[9, 1, 2, 3, 4], [1, 2, 3, 9, 9]]), np.float32([50, 70])
REAL = PLACES.segments != 0


@dataclass(frozen=True)
class Sharpened(parts.AttentionChange):
    def init(self, key, sizes):
        return {"gain": jax.numpy.ones(sizes.heads)}

    def logits(self, params, logits):
        return logits * (1 + params["gain"][:, None, None])


def test_blockwise_honours_hooks_on_the_logits_and_sinks_in_values_and_gradients():
    changes = (Sharpened(), parts.SoftCap(1.5), parts.Sinks())
    layer = MultiHeadAttention(**ATTENTION, changes=changes, positions=RelativeBuckets(8, 8))
    params = randomised(jax.eval_shape(layer.init, jax.random.key(0), ROWS)["params"], scale=0.5)
    plain, tiled = (
        values_and_gradients(layer.clone(kernel=kernel), params)
        for kernel in (Plain(), Blockwise(3))
    )
    assert_close(tiled, plain)


@pytest.mark.parametrize(
    ("change", "missing"), [(parts.SoftCap(), "context.logits"), (parts.Sinks(), "context.softmax")]
)
def test_a_kernel_that_would_drop_a_change_is_refused(change, missing):
    layer = MultiHeadAttention(**ATTENTION, kernel=Squashed(), changes=(change,))
    with pytest.raises(ValueError, match=f"ignores {type(change).__name__}.*not call {missing}"):
        jax.eval_shape(layer.init, jax.random.key(0), ROWS)


def test_recur_starts_each_example_at_zero_and_steps_over_padding():
    totals, state = parts.recur(lambda x, total: (total + x, total + x), X, STATE, PLACES)
    assert totals[REAL].tolist() == [1, 3, 3, 7, 71, 73, 76]
    assert state.tolist() == [7, 76]


def test_shift_gives_each_example_its_own_past():
    previous, state = parts.shift(X, STATE, PLACES)
    assert previous[REAL].tolist() == [0, 1, 0, 3, 70, 1, 2]
    assert state.tolist() == [4, 3]
    only_padding = jax.tree.map(np.zeros_like, PLACES)
    assert parts.shift(X, STATE, only_padding)[1].tolist() == [50, 70]


@dataclass(frozen=True)
class Uncached(parts.Mixer):
    def build(self, layer):
        return MultiHeadAttention.of(layer)


@dataclass(frozen=True)
class Misspelt(parts.Mixer):
    def build(self, layer):
        return lambda x, training=False: x


@dataclass(frozen=True)
class Forgetful(parts.Mixer):
    def build(self, layer):
        return lambda x, state: x

    def empty_state(self, layer, *, batch, length):
        return np.zeros(batch)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mixer": Misspelt()}, "takes 'training'"),
        ({"mixer": Forgetful()}, r"must return \(y, state\)"),
    ],
)
def test_a_mixer_that_would_go_wrong_without_a_word_is_refused(changes, message):
    decoder = Decoder(config=dataclasses.replace(SIZES, d_model=8, **changes), layers=1)

    def decode():
        inputs = ROWS, Places.of(ROWS), decoder.empty_cache(batch=3, length=11)
        return decoder.init(jax.random.key(0), *inputs, method="extend")

    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(decode)


@dataclass(frozen=True)
class Handing(parts.Mixer):
    """It has no state, and adds up what the earlier layers have read so far."""

    def build(self, layer):
        def mix(x, places, shared):
            shared["sum"] = shared.get("sum", 0) + x * (places.segments != 0)[..., None]
            return shared["sum"].cumsum(1)

        return mix


@pytest.mark.parametrize(
    "changes",
    [
        {"mixer": Handing()},
        {
            "pattern": (parts.LayerOverride(), parts.LayerOverride(mixer=Uncached())),
            "attention": (parts.ValueResidual(),),
        },
    ],
)
def test_a_mixer_with_no_state_shares_every_position_while_decoding(changes):
    decoder = Decoder(config=dataclasses.replace(SIZES, d_model=8, **changes), layers=2)
    x = ROWS[:1, :4]
    params = randomised(jax.eval_shape(decoder.init, jax.random.key(0), x))

    @jax.jit
    def both(params):
        bound, steps = decoder.bind(params), []
        cache = bound.empty_cache(batch=1, length=6)
        for span in (slice(0, 3), slice(3, 4)):
            places = jax.tree.map(lambda each, span=span: each[:, span], Places.of(x))
            y, cache = bound.extend(x[:, span], places, cache)
            steps.append(y)
        return jax.numpy.concatenate(steps, axis=1), bound(x)

    assert_close(*both(params))


def test_a_lane_sets_the_rate_of_residual_dropout_alone():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Dropout(0.0, name="dropout")(x, train=True), ResidualDropout(0.0)(x, train=True)

    with residual_dropout_at(DropRate.of(0.5)):
        own, residual = Own().apply({}, np.ones((1, 64)), rngs={"dropout": jax.random.key(0)})
    assert (set(np.unique(own)), set(np.unique(residual))) == ({1}, {0, 2})


DELTA_NET = parts.LayerOverride(mixer=parts.GatedDeltaNet())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feed_forward": parts.SquaredReLU(), "gated": True}, "gated has no effect"),
        (
            {"feed_forward": parts.Experts(expert=parts.SquaredReLU()), "activation": "gelu"},
            "activ",
        ),
        ({"pattern": (parts.LayerOverride(mixer=parts.GatedDeltaNet(0)),)}, "taps must be"),
        ({"pattern": (DELTA_NET,) * 4}, "4 entries for 3 layers"),
        (
            {"wiring": parts.Sandwich(), "pre_norm": True},
            "pre_norm is True, but wiring is Sandwich",
        ),
    ],
)
def test_a_setting_that_no_layer_would_read_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        override(SCALES["mini"], {f"model.{name}": x for name, x in changes.items()})


def test_a_pattern_repeats_and_its_layers_take_the_settings_that_they_read():
    pattern = (parts.LayerOverride(mixer=parts.LatentAttention()), parts.LayerOverride())
    decoder = Decoder(config=dataclasses.replace(SIZES, kv_heads=2, pattern=pattern), layers=5)
    heads = [cache.keys.shape[1] for cache in decoder.empty_cache(batch=1, length=2)]
    assert heads == [1, 2, 1, 2, 1]
