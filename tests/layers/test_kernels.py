import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research.layers import (
    Automatic,
    Bidirectional,
    Blockwise,
    Causal,
    Context,
    CuDNN,
    Places,
    Plain,
    Splash,
    Window,
    scaled_dot_product_attention,
)
from attn_research.layers.dropout import dropout
from attn_research.layers.kernels import accelerated
from tests.support import assert_close


def attend(kernel, q, k, v, **settings):
    places = Places.of(q[:, 0])
    return kernel.attend({}, q, k, v, Context(places, places, q.shape[-1] ** -0.5, **settings))


def gradient_of(kernel, **settings):
    return jax.jit(jax.grad(lambda *x: jnp.sin(attend(kernel, *x, **settings)).sum(), (0, 1, 2)))


def inputs(length, width=8, dtype=np.float32):
    return list(np.random.default_rng(0).normal(size=(3, 1, 2, length, width)).astype(dtype))


def test_the_bare_equation_matches_jax():
    q, k, v = inputs(5)
    expected = jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)))
    assert_close(scaled_dot_product_attention(q, k, v), expected.swapaxes(1, 2))


@pytest.mark.gpu
def test_blockwise_matches_plain_over_many_tiles():
    mask = Causal() & Window(100)
    found, wanted = (
        gradient_of(each, mask=mask)(*inputs(300)) for each in (Blockwise(64), Plain())
    )
    assert_close(found, wanted, 1e-5)


def test_blockwise_needs_under_a_tenth_of_the_memory_at_16384():
    shapes = [jax.ShapeDtypeStruct((1, 2, 16_384, 64), np.float32)] * 3
    blockwise, plain = (
        gradient_of(each, mask=Causal())
        .lower(*shapes)
        .compile()
        .memory_analysis()
        .temp_size_in_bytes
        for each in (Blockwise(), Plain())
    )
    assert blockwise < plain / 10


def test_blockwise_visits_only_tiles_that_the_mask_reaches():
    visits = []

    def bias(query, key):
        jax.debug.callback(lambda: visits.append(1))
        return jnp.zeros(())

    settings = {"mask": Causal() & Window(4), "bias": jax.tree_util.Partial(bias)}
    attend(Blockwise(4), *inputs(40), **settings).block_until_ready()
    jax.effects_barrier()
    assert len(visits) == 10 + 9


@pytest.mark.gpu
def test_blockwise_dropout_has_the_gradient_of_its_own_forward_pass():
    q, k, v = inputs(10)
    settings = {"dropout": 0.4, "dropout_key": jax.random.key(1)}
    total = jax.jit(lambda q: jnp.sin(attend(Blockwise(4), q, k, v, **settings)).sum())
    slope = (total(q + 1e-2 * k) - total(q - 1e-2 * k)) / 2e-2
    assert_close((gradient_of(Blockwise(4), **settings)(q, k, v)[0] * k).sum(), slope, 5e-3)


@pytest.mark.parametrize(
    ("platform", "length", "width", "chosen"),
    [
        ("tpu", 64, 8, Plain),
        ("cpu", 2048, 8, Blockwise),
        ("tpu", 2048, 8, Splash),
        ("gpu", 2048, 8, CuDNN),
        ("gpu", 2048, 12, Blockwise),
    ],
)
def test_selection_by_device_and_shape(platform, length, width, chosen):
    q = jnp.zeros((1, 1, length, width), jnp.bfloat16)
    places = Places.of(q[:, 0])
    with accelerated.assume_platform(platform):
        assert type(Automatic().choose(q, q, Context(places, places, 1.0))) is chosen


def test_selection_is_logged(caplog):
    accelerated._announce.cache_clear()
    with caplog.at_level(logging.INFO, "attn_research.kernels"):
        jax.eval_shape(lambda *x: attend(Automatic(), *x), *inputs(2000))
    assert "Blockwise" in caplog.text


def test_a_kernel_asked_for_by_name_says_why_it_cannot_serve():
    with accelerated.assume_platform("cpu"), pytest.raises(ValueError, match="needs a TPU"):
        attend(Splash(), *inputs(4))
    with accelerated.assume_platform("gpu"), pytest.raises(ValueError, match="needs bfloat16"):
        attend(CuDNN(), *inputs(4))


def test_a_fused_kernel_that_does_not_compile_is_passed_over_with_its_reason(monkeypatch, caplog):
    """The CPU poses as a TPU whose compiler refuses Pallas, as Colab's does."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    for cached in (accelerated.compile_error, accelerated._announce):
        monkeypatch.setattr(accelerated, cached.__name__, cached.__wrapped__)
    with caplog.at_level(logging.INFO, "attn_research.kernels"):
        jax.eval_shape(lambda *x: attend(Automatic(), *x), *inputs(2000))
    assert "the Splash kernel does not compile here: Only interpret mode" in caplog.text
    assert "on tpu uses the Blockwise kernel" in caplog.text
    assert accelerated.compile_error(Blockwise(), jnp.float32, 8, 8) is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mask", "named"),
    [
        (Causal(), {"is_causal"}),
        (Causal() & Window(3), {"is_causal", "local_window_size"}),
        (Bidirectional(), {"key_value_seq_lengths"}),
        (Window(3), {"mask"}),
    ],
)
def test_cudnn_gives_equation_one_and_is_handed_no_mask_that_has_a_name(mask, named, monkeypatch):
    """On a GPU this is cuDNN itself; elsewhere XLA stands in behind the same call."""
    real, calls = jax.nn.dot_product_attention, []

    def recorded(*x, scale, implementation, **options):
        given = {name for name, value in options.items() if value is not False}
        jax.debug.callback(lambda: calls.append(given))
        if jax.default_backend() == "gpu":
            return real(*x, scale=scale, implementation=implementation, **options)
        return real(*map(jnp.float32, x), scale=scale, **options).astype(jnp.bfloat16)

    @functools.partial(jax.jit, static_argnums=0)
    def run(kernel, segments):
        places = Places(np.tile(np.arange(7), (3, 1)), segments, contiguous=True)
        context = Context(places, places, 0.3, mask)
        *given, d_out = arrays.astype(np.float32) if kernel == Plain() else arrays
        out, backward = jax.vjp(lambda *x: kernel.attend({}, *x, context), *given)
        return [x.astype(np.float32) for x in (out, *backward(d_out))]

    monkeypatch.setattr(jax.nn, "dot_product_attention", recorded)
    monkeypatch.setattr(accelerated, "LONG", 4)
    arrays = np.random.default_rng(0).normal(size=(4, 3, 2, 7, 16)).astype(jnp.bfloat16)
    padded = np.int32(np.arange(7) < np.array([[7], [5], [0]]))
    for segments, asked in ((padded, named), (padded * (1 + (np.arange(7) > 2)), {"mask"})):
        calls.clear()
        with accelerated.assume_platform("gpu"):
            assert_close(run(CuDNN(), np.int32(segments)), run(Plain(), np.int32(segments)), 0.05)
        jax.effects_barrier()
        assert set(map(frozenset, calls)) == {frozenset(asked | ({"is_causal"} & named))}


def in_lanes(kernel, mask, segments_axis):
    """The output and its gradients, for two lanes that may share their segments."""

    def run(arrays, segments):
        places = Places(np.tile(np.arange(6), (3, 1)), segments, contiguous=True)
        context = Context(places, places, 0.3, mask)
        out, backward = jax.vjp(lambda *x: kernel.attend({}, *x, context), *arrays[:3])
        return [x.astype(np.float32) for x in (out, *backward(arrays[3]))]

    return jax.jit(jax.vmap(run, (0, segments_axis)))


@pytest.mark.parametrize(("mask", "axis"), [(Causal(), 0), (Bidirectional(), None)])
def test_cudnn_serves_lanes(mask, axis, monkeypatch):
    """JAX's own rules for cuDNN are traced, and then XLA stands in for it to give values."""
    from jax._src.cudnn import fused_attention_stablehlo as rules

    monkeypatch.setattr(accelerated, "LONG", 4)
    monkeypatch.setattr(rules, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(rules, "check_is_flash_attention", lambda *_, **__: None)
    arrays = np.random.default_rng(0).normal(size=(2, 4, 3, 2, 6, 8)).astype(jnp.bfloat16)
    segments = np.int32(np.arange(6) < np.array([[6], [4], [5]]))
    segments = segments if axis is None else np.stack([segments, segments.cumsum(1) // 3])
    with accelerated.assume_platform("gpu"):
        assert "dot_product_attention_bwd" in str(
            in_lanes(CuDNN(), mask, axis).trace(arrays, segments).jaxpr
        )
        real = jax.nn.dot_product_attention

        def stand_in(*x, implementation, **options):
            return real(*map(jnp.float32, x), **options).astype(jnp.bfloat16)

        monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
        found = in_lanes(CuDNN(), mask, axis)(arrays, segments)
    assert_close(found, in_lanes(Plain(), mask, axis)(arrays.astype(np.float32), segments), 0.05)


@pytest.mark.gpu
def test_dropout_keeps_the_right_share_independently():
    first, second = (
        np.asarray(dropout(jnp.ones((400, 500)), 0.3, jax.random.key(n))) for n in (0, 1)
    )
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert (first == 0).mean(0).std() == pytest.approx((0.21 / 400) ** 0.5, rel=0.15)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
