"""Leaks from the future, planted at random, and logits that would fake a loss."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research import SCALES, UserError, override, parts, train
from attn_research.layers.loss import cross_entropy
from attn_research.layers.tokens import Batch, Tokens
from attn_research.runs import identity
from attn_research.testing import BrokenVariant, check
from attn_research.text.causality import Leak, check_causal
from tests.support import SMALL_LANGUAGE_MODEL, VOCAB, random_model, record_of

LAYERS, ROWS, LENGTH = 3, 8, 48
KINDS = ("shift", "one pair", "chunk mean", "capacity", "next row")


@dataclass(frozen=True)
class Planted(parts.FFN):
    """Its weights say which leak it has, so that one compiled program serves every draw."""

    def build(self, layer):
        return PlantedModule(layer)


class PlantedModule(nn.Module):
    layer: parts.Layer

    @nn.compact
    def __call__(self, x):
        gates = self.param("gates", nn.initializers.zeros, (len(KINDS),))
        span, onset = self.param("place", nn.initializers.zeros, (2,)).astype(int)
        query, key = np.ogrid[: x.shape[1], : x.shape[1]]
        seen = jnp.stack(
            [
                (key == query + span) & (query >= onset),
                (key == onset + span) & (query == onset),
                (key // (span + 1) == query // (span + 1)) & (query >= onset),
            ]
        )
        rank = (x[:, None, :, 0] > x[:, :, None, 0]).sum(-1, keepdims=True)  # as in expert choice
        leaks = [*jnp.einsum("nqk,bkd->nbqd", seen * 1.0, x), x * (rank < onset + 4)]
        leaks.append(jnp.roll(x, -1, 0))
        return self.layer.dense(x.shape[-1])(x) + jnp.einsum("n,nbqd->bqd", gates, jnp.stack(leaks))


@pytest.fixture(scope="module")
def planted():
    model, params = random_model(layers=LAYERS, decoder_only=True, feed_forward=Planted())
    ids = np.random.default_rng(0).integers(VOCAB, size=(ROWS, LENGTH + 1))
    batch = Batch(Tokens.padded(ids[:, :-1].tolist()), ids[:, 1:], np.ones((ROWS, LENGTH)))

    @jax.jit
    def losses(params, batch):
        return cross_entropy(model.apply({"params": params}, batch.target), batch.labels)[1]

    def checked(layer=0, kind="shift", gate=0.0, span=1, onset=0):
        for n in range(LAYERS):
            gates = np.float32([gate * (x == kind and n == layer) for x in KINDS])
            own = params["decoder"][f"blocks_{n}"]["feed_forward"]
            own |= {"gates": gates, "place": np.float32([span, onset])}
        return check_causal(model, params, batch, functools.partial(losses, params))

    return checked


def test_a_pass_says_what_was_checked(planted):
    assert planted() == "3 layers and 8 rows of 48 tokens, cut at every position"


def test_every_planted_leak_is_caught(planted, monkeypatch):
    monkeypatch.setattr("attn_research.text.causality._first_to_leak", lambda *_: "")  # compiles
    random = np.random.default_rng(1)
    for _ in range(200):
        span = random.integers(1, 12)
        onset = random.integers(LENGTH - 2 * span - 4)
        gate = random.choice([-1, 1]) * 10 ** random.uniform(-1.5, 0)
        with pytest.raises(Leak):
            planted(random.integers(LAYERS), random.choice(KINDS), gate, span, onset)


@pytest.mark.parametrize("layer", [0, 2])
def test_the_first_layer_that_leaks_is_named(planted, layer):
    with pytest.raises(
        Leak, match=f"layer {layer + 1} of the decoder's 3: .*position 31 on.* 30 by"
    ):
        planted(layer, "one pair", 0.5, span=1, onset=30)


@dataclass(frozen=True)
class Late(parts.FFN):
    """It looks one token ahead in its last layer, in long rows, through a gate that starts shut."""

    def build(self, layer):
        return LateModule(layer)


class LateModule(nn.Module):
    layer: parts.Layer

    @nn.compact
    def __call__(self, x):
        gate = self.param("gate", nn.initializers.zeros, (1,))
        leaks = self.layer.index == 2 and x.shape[1] >= 48
        return self.layer.dense(x.shape[-1])(x) + leaks * jnp.maximum(gate, 0) * jnp.roll(x, -1, 1)


@dataclass(frozen=True)
class Peeks(parts.Output):
    def build(self, config):
        return lambda x, project: project(x + jnp.roll(x, -1, 1))


@pytest.fixture
def base(corpus):
    return override(SCALES["mini"], SMALL_LANGUAGE_MODEL | {"data.source": str(corpus)})


def test_before_training_the_real_depth_and_context_are_checked(base, tmp_path):
    config = override(base, {"model.layers": 3, "task.context": 48, "model.feed_forward": Late()})
    with pytest.raises(BrokenVariant, match="Late breaks.*\n.*future, first in layer 3 "):
        train(config, out=tmp_path / "run")
    assert not list(tmp_path.rglob("record.json"))


def test_trained_weights_that_leak_get_no_score(base, tmp_path, monkeypatch, run):
    monkeypatch.setattr(identity, "check_config", lambda *_: None)
    with pytest.raises(Leak, match="first in the final norm or the output"):
        train(override(base, {"model.output": Peeks()}), out=tmp_path, mesh="data=1")
    assert (record_of(tmp_path)["status"], record_of(tmp_path)["metrics"]) == ("failed", {})
    assert record_of(run)["checks"]["causality"].endswith("cut at every position")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("level", [0.0, 3e4, 1e9, -1e9, -3e38])
def test_equal_logits_of_any_size_are_a_uniform_guess(level, dtype):
    losses = cross_entropy(jnp.full((1, 2, 500), level, dtype), np.array([[0, 7]]), 0.1)
    np.testing.assert_allclose(losses, math.log(500), 1e-6)


def test_infinite_logits_rule_a_token_out_or_give_no_loss():
    def loss(*logits):
        return np.ravel(cross_entropy(jnp.array([[logits]]), np.array([[0]])))

    np.testing.assert_allclose(loss(0.0, 0.0, -np.inf), math.log(2), 1e-6)
    for logits in [(np.inf, np.inf, 0.0), (-np.inf, 0.0, 0.0), (-np.inf,) * 3]:
        assert not np.isfinite(loss(*logits)).any()


@dataclass(frozen=True)
class OneLogit(parts.Output):
    """A token past the last logit would get a loss of 0."""

    def build(self, config):
        return lambda x, project: 0 * project(x)[..., :1]


def test_an_output_needs_a_logit_for_every_token():
    with pytest.raises(UserError, match=r"OneLogit.* logits of shape"):
        check.check_variant(OneLogit(), model=dataclasses.replace(check.TINY, layers=1))
