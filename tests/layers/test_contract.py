"""Every built-in kernel, mask and position scheme together, against attention written in NumPy."""

import itertools

import jax
import numpy as np
import pytest

from attn_research.layers import (
    ALiBi,
    Bidirectional,
    Blockwise,
    Causal,
    Discount,
    MinDistance,
    MultiHeadAttention,
    NoPositions,
    Places,
    Plain,
    Prefix,
    RelativeBuckets,
    Rotary,
    Splash,
    Window,
)
from attn_research.layers.cache import Cache
from tests.support import assert_close, randomised

HEADS, D_K, D_V, WIDTH = 2, 4, 6, 8
MASKS = {
    Bidirectional(): lambda q, k: True,
    Causal(): lambda q, k: k <= q,
    Window(2): lambda q, k: abs(q - k) < 2,
    Causal() & Window(3): lambda q, k: 0 <= q - k < 3,
    Causal() & MinDistance(2): lambda q, k: q - k >= 2,
    Causal() | Prefix(3): lambda q, k: k <= q or k < 3,
}
SEGMENTS = np.array([[1] * 7 + [2] * 3 + [0], [0] * 11, [1] * 11])
POSITIONS = np.array([[*range(7), *range(3), 0], [0] * 11, [*range(11)]])
X = np.random.default_rng(0).normal(size=(3, 11, WIDTH)).astype(np.float32)


def turned(x, position):
    pairs = x[0::2] + 1j * x[1::2]
    pairs = pairs * np.exp(1j * position * 10000.0 ** (-np.arange(0, D_K, 2) / D_K))
    return np.stack([pairs.real, pairs.imag], -1).ravel()


def bucket_bias(table, head, q, k):
    """T5's formula, for 8 buckets and a greatest distance of 8."""
    count, distance = table.shape[-2], abs(q - k)
    exact = count // 2
    if distance >= exact:
        far = np.log(distance / exact) / np.log(8 / exact) * (count - exact)
        distance = min(exact + int(far + 1e-9), count - 1)
    return (table[int(k > q)] if table.ndim == 3 else table)[distance, head]


BIASES = {
    NoPositions(): lambda table, head, q, k: 0,
    Rotary(): lambda table, head, q, k: 0,
    ALiBi(): lambda table, head, q, k: -abs(q - k) * 2 ** (-8 * (head + 1) / HEADS),
    Discount(0.7): lambda table, head, q, k: np.log(0.7 ** abs(q - k)),
    RelativeBuckets(8, 8): bucket_bias,
}


def numpy_attention(params, mask, scheme):
    q, k, v = (
        (X @ params[name]["kernel"] + params[name]["bias"]).reshape(3, 11, HEADS, -1)
        for name in ("query", "key", "value")
    )
    turn = turned if isinstance(scheme, Rotary) else lambda x, position: x
    table, out = params.get("position_table", {}).get("table"), np.zeros(v.shape)
    for row, i, head in np.ndindex(3, 11, HEADS):
        at, weights = POSITIONS[row], np.zeros(11)
        for j in range(11):
            if SEGMENTS[row, i] == SEGMENTS[row, j] != 0 and MASKS[mask](at[i], at[j]):
                logit = turn(q[row, i, head], at[i]) @ turn(k[row, j, head], at[j]) / D_K**0.5
                weights[j] = np.exp(logit + BIASES[scheme](table, head, at[i], at[j]))
        out[row, i, head] = weights / (weights.sum() or 1) @ v[row, :, head]
    return out.reshape(3, 11, -1) @ params["out"]["kernel"] + params["out"]["bias"]


def values_and_gradients(layer, params):
    def total(params, x):
        out = layer.apply({"params": params}, x, Places(POSITIONS, SEGMENTS, contiguous=True))
        return (out * np.cos(X)).sum(), out

    gradients, out = jax.jit(jax.grad(total, (0, 1), has_aux=True))(params, X)
    return out, gradients


def combinations():
    """Every mask and every scheme; every band on Splash; and the buckets' table for each side."""
    for (m, mask), (s, scheme) in itertools.product(enumerate(MASKS), enumerate(BIASES)):
        if m % len(BIASES) == s:
            yield pytest.param(mask, scheme, id=f"{mask}-{scheme}")
        elif (m, s) in ((2, 0), (3, 1), (0, 4), (5, 2)):
            yield pytest.param(mask, scheme, id=f"{mask}-{scheme}", marks=pytest.mark.slow)


@pytest.mark.parametrize(("mask", "scheme"), list(combinations()))
def test_every_kernel_computes_equation_one(mask, scheme):
    sizes = {"d_model": WIDTH, "heads": HEADS, "d_k": D_K, "d_v": D_V}
    layer = MultiHeadAttention(**sizes, mask=mask, positions=scheme, kernel=Plain())
    params = randomised(jax.eval_shape(layer.init, jax.random.key(0), X)["params"], scale=0.5)
    plain = values_and_gradients(layer, params)
    assert_close(plain[0], numpy_attention(params, mask, scheme))
    assert_close(values_and_gradients(layer.clone(kernel=Blockwise(3)), params), plain)

    splash = layer.clone(kernel=Splash(interpret=True))
    if mask.is_band() and isinstance(scheme, NoPositions | Rotary):
        assert_close(values_and_gradients(splash, params), plain)
    else:
        with pytest.raises(ValueError, match=r"Splash kernel cannot serve: it (has no|takes only)"):
            values_and_gradients(splash, params)

    if mask.reach()[0] >= 0:

        @jax.jit
        def in_two_parts(params):
            cache = Cache.empty(batch=3, length=11, heads=HEADS, d_k=D_K, d_v=D_V, dtype="float32")
            for span in (slice(0, 10), slice(10, 11)):
                places = Places(POSITIONS[:, span], SEGMENTS[:, span])
                out, cache = layer.apply(
                    {"params": params}, X[:, span], places, cache, method="extend"
                )
            return out

        assert_close(in_two_parts(params), plain[0][:, 10:])
