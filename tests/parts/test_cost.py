"""The faster forms of experts and of the delta rule give what the plain forms do."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import special

from attn_research import parts
from attn_research.layers import BlockConfig, Places
from attn_research.layers.products import cpu_rules
from attn_research.parts import mixers
from attn_research.training.mesh import Layout
from tests.support import assert_close, randomised

LAYER = parts.Layer(config=BlockConfig(d_model=6, d_ff=5))
X = randomised(np.zeros((4, 128, 6)), scale=1)
PLACES = Places.of(X, lengths=np.array([128, 100, 7, 0]))


@dataclass(frozen=True)
class Own(parts.FFN):
    also: str

    def build(self, layer):
        return _Own(self.also)


class _Own(nn.Module):
    also: str

    @nn.compact
    def __call__(self, x):
        getattr(parts, self.also)(self, "own", x.sum((1, 2)))
        return nn.Dense(6)(x)


def experts(**settings):
    module = parts.Experts(**settings).build(LAYER)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), X, PLACES, {}, False))

    def run(params, x):
        return module.apply(params, x, PLACES, {}, True, mutable=["losses", "logs"])

    return run, randomised(shapes)


def with_gradients(function, *inputs):
    y, backward = jax.vjp(function, *inputs)
    return y, backward(randomised(y, 1))


def plain_experts(params, x):
    own = params["params"]
    logits = x @ own["router"]["kernel"]
    weights = nn.softmax(logits, where=logits >= jax.lax.top_k(logits, 2)[0][..., 1:])
    networks = [{"params": own[f"experts_{n}"]} for n in range(4)]
    network = parts.PositionWise().build(LAYER)
    return sum(weights[..., n, None] * network.apply(p, x) for n, p in enumerate(networks))


@pytest.mark.parametrize("mesh", ["data=1", "data=2"])
def test_experts_compute_less_and_drop_no_token_however_uneven_the_routing(mesh):
    (run, params), layout = experts(), Layout.of(mesh)

    def tiled(params, x):
        with layout.tracing(), cpu_rules(True):
            return with_gradients(lambda *inputs: run(*inputs)[0], params, x)

    plain, tiled = jax.jit(lambda *x: with_gradients(plain_experts, *x)), jax.jit(tiled)
    for x in (X, X / 100 + X[0, 0]):  # in the second, two experts get every token
        assert_close(tiled(params, jax.device_put(x, layout.by_rows())), plain(params, x), 1e-4)
    tiles = {"data=1": "f32[19,1,64,5]", "data=2": "f32[2,11,1,64,5]"}[mesh]  # and not 32 of 64
    assert tiles in str(tiled.trace(params, X).jaxpr)


@pytest.mark.parametrize(("also", "collection"), [("add_loss", "losses"), ("log_value", "logs")])
def test_an_experts_own_losses_and_logs_are_kept(also, collection):
    run, params = experts(expert=Own(also))
    [[found]] = jax.eval_shape(run, params, X)[1][collection]["experts_3"].values()
    assert found.shape == ((4,) if also == "add_loss" else ())


def test_the_balance_is_switchs_loss_over_each_group_of_rows():
    """Equations 4 to 6 of Fedus et al. 2021, with α = 0.01."""
    run, params = experts(balance=0.01 / 2, group=256)
    expected = []
    for rows in (slice(0, 2), slice(2, 4)):
        tokens = X[rows][PLACES.segments[rows] != 0]
        p = special.softmax(tokens @ params["params"]["router"]["kernel"], -1)
        f = np.bincount(p.argsort(-1)[:, -2:].ravel(), minlength=4) / (2 * len(p))
        expected += [0.01 * 4 * f @ p.mean(0)] * 2
    [found] = jax.jit(lambda: run(params, X)[1]["losses"]["balance"])()
    assert_close(found, np.array(expected), 1e-6)


def test_the_delta_rule_in_chunks_is_the_recurrence():
    """Left padding and two examples; then one that goes on from a state, and padding."""
    lengths = [[(3, 0, 0), (18, 1, 0), (16, 2, 0)], [(20, 1, 5), (17, 0, 0)]]
    places = Places(
        np.array([[p + n * (s > 0) for size, s, p in row for n in range(size)] for row in lengths]),
        np.array([[s for size, s, _ in row for _ in range(size)] for row in lengths]),
    )
    shapes = [(2, 37, 2, 3), (2, 37, 2, 3), (2, 37, 2, 4), (2, 37, 2), (2, 37, 2), (2, 2, 3, 4)]
    q, k, v, alpha, beta, state = randomised(list(map(np.zeros, shapes)))

    def both(*inputs):
        def real(rule):
            def run(inputs, state):
                y, state = rule(inputs, state, places)
                return y[places.segments != 0], state

            return with_gradients(run, *inputs)

        with cpu_rules(True):
            return real(mixers._in_chunks), real(lambda *x: parts.recur(mixers._delta_rule, *x))

    assert_close(*jax.jit(both)((q, k, v, -abs(alpha), special.expit(beta)), state))
