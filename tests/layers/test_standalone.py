import subprocess
import sys

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest
from flax import nnx

from attn_research.layers import (
    BlockConfig,
    Decoder,
    Encoder,
    Learned,
    MultiHeadAttention,
    Places,
    RelativeBuckets,
)
from tests.support import assert_close, environment, randomised

CONFIG = BlockConfig(d_model=6, d_ff=8, heads=2, d_k=3, d_v=5, dropout=0.2)
X = np.random.default_rng(0).normal(size=(2, 5, 6)).astype(np.float32)


def with_params(module, *inputs, **options):
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *inputs, **options))
    return module, randomised(shapes, scale=0.6)


def test_an_encoder_works_under_every_transformation():
    encoder, variables = with_params(
        Encoder(config=CONFIG, layers=2, positions=RelativeBuckets()), X
    )
    apply = jax.jit(lambda x: encoder.apply(variables, x))
    out = apply(X)
    assert_close(jax.vmap(apply)(X[:, None])[:, 0], out)
    assert_close(jax.lax.scan(lambda x, _: (apply(x), None), X, length=2)[0], apply(out))

    def gradient(module):
        dropout = {"train": True, "rngs": {"dropout": jax.random.key(1)}}
        return jax.jit(jax.grad(lambda v: (module.apply(v, X, **dropout) * X).sum()))(variables)

    assert_close(gradient(encoder.clone(remat=True)), gradient(encoder))
    backward = jax.grad(lambda x: (jax.checkpoint(apply)(x) * X).sum())(X)
    assert_close((jax.jvp(apply, (X,), (X**2,))[1] * X).sum(), (backward * X**2).sum(), 1e-4)


def test_inside_an_nnx_model():
    class Classifier(nnx.Module):
        def __init__(self, rngs):
            self.encoder = nnx.bridge.ToNNX(Encoder(config=CONFIG, layers=1), rngs=rngs)
            self.head = nnx.Linear(6, 1, rngs=rngs)

        def __call__(self, x):
            return self.head(self.encoder(x))

    model = Classifier(nnx.Rngs(0))
    nnx.bridge.lazy_init(model, X)
    gradient = nnx.jit(nnx.grad(lambda model: (model(X) ** 2).sum()))(model)
    assert (
        np.abs(gradient["encoder"]["blocks_0"]["self_attention"]["query"]["kernel"][...]).sum() > 0
    )


def test_weights_on_request_are_those_used_and_follow_the_temperature():
    sizes = {"d_model": 6, "heads": 1, "d_k": 3, "d_v": 4, "biases": False}
    memory = np.float32(np.cos(np.arange(2 * 7 * 9)).reshape(2, 7, 9))
    layer, variables = with_params(MultiHeadAttention(**sizes, temperature=0.5), X, memory=memory)
    kernels = {name: each["kernel"] for name, each in variables["params"].items()}
    logits = X @ kernels["query"] @ (memory @ kernels["key"]).swapaxes(1, 2) / 0.5
    weights = layer.apply(variables, X, memory=memory, method="weights")[:, 0]
    assert_close(weights, jax.nn.softmax(logits))
    expected = weights @ memory @ kernels["value"] @ kernels["out"]
    assert_close(layer.apply(variables, X, memory=memory), expected)


def test_nothing_is_clamped_past_a_table_or_a_cache():
    decoder, variables = with_params(
        Decoder(config=CONFIG, layers=1, positions=Learned(4)), X[:, :4]
    )
    with pytest.raises(ValueError, match="past max_length 4"):
        decoder.apply(variables, X)
    assert np.isnan(jax.jit(decoder.apply)(variables, X)[:, 4]).all()

    def extend(cache):
        return decoder.apply(variables, X[:, :2], Places.of(X[:, :2]), cache, method="extend")

    _, cache = jax.jit(extend)(decoder.empty_cache(batch=2, length=3))
    with pytest.raises(ValueError, match="has 3 slots"):
        extend(cache)
    assert np.isnan(jax.jit(extend)(cache)[0]).all()


@pytest.mark.parametrize(
    ("x", "message"), [(X[0], "batch, length, features"), (X[..., :4], "4 feat")]
)
def test_a_wrong_shape_is_named(x, message, monkeypatch):
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)  # as it is for a user
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(Encoder(config=CONFIG, layers=1).init, jax.random.key(0), jnp.asarray(x))


def test_the_layers_import_nothing_more_and_change_no_setting():
    program = """
import os, sys, flax.linen, jax, jaxtyping
before = {name.split(".")[0] for name in sys.modules}
settings = dict(os.environ), dict(jax.config.values)
import attn_research.layers
print(*{name.split(".")[0] for name in sys.modules} - before - set(sys.stdlib_module_names))
from attn_research import run_sweep, train
assert all(jax.config.values[name] == value for name, value in settings[1].items())
assert dict(os.environ) == settings[0]
assert not {"torch", "tensorflow"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment())
    assert (done.stdout.split(), done.returncode) == ([b"attn_research"], 0), done.stderr
