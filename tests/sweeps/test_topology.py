"""Compiling for a TPU. ATTN_TPU_PYTHON names the Python of an environment with the `tpu` extra."""

import json
import os
import subprocess

import pytest

from attn_research.sweeps.topology import _LOW_EFFORT, _OFFLINE
from tests.support import TINY, environment, flags

PYTHON = os.environ.get("ATTN_TPU_PYTHON")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="set ATTN_TPU_PYTHON")]


def python(*arguments):
    env = environment(**_OFFLINE, **_LOW_EFFORT)
    env.pop("JAX_DEFAULT_MATMUL_PRECISION")
    done = subprocess.run([PYTHON, *arguments], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_plan_says_what_fits(tmp_path):
    (tmp_path / "rows.py").write_text(
        'import attn_research\nsweep = attn_research.Sweep(rows={"huge": {"model.d_ff": 2**28}})'
    )
    command = ["-m", "attn_research", "plan", tmp_path / "rows.py", "--json", *flags(TINY)]
    base, huge = json.loads(python(*command, "--topology", "v5e:2x4", "--mesh", "data=4,fsdp=2"))
    assert (base["fits"], base["microbatches"], huge["fits"]) == (True, 1, False)
    assert 3 * 4 * base["params"] / 2 < base["memory_per_chip"] < 2**30
    assert "8 × TPU v5 lite as data=4,fsdp=2, in bfloat16" in base["assumes"]


def test_beam_search_compiles_for_v5e_on_one_chip_and_on_meshes():
    program = """
import jax, numpy as np
from attn_research.text.decoding.beam import BeamSearch
from attn_research.training.mesh import Layout
from attn_research.text.decoding import programs
from attn_research.layers.params import abstract_params
from attn_research.layers.tokens import Tokens
from attn_research.layers.transformer import Transformer
from attn_research.layers.model_config import ModelConfig
from attn_research.sweeps.topology import _devices
config = ModelConfig(layers=1, d_model=128, d_ff=128, heads=2)
model = Transformer(config=config, vocab_size=4000, dtype="bfloat16")
ones = np.ones(8, np.uint32)
source, prompt = Tokens.padded([[5] * 32] * 8), Tokens.padded([[2]] * 8)
inputs = programs.Inputs(source, prompt, np.int32(ones), ones > 0, ones, ones)
for mesh in ("data=1", "data=8", "data=2,fsdp=2,tensor=2"):
    layout = Layout.of(mesh, _devices("v5e:2x4"))
    def placed(x):
        sharding = layout.by_rows() if x.ndim else layout.replicated
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)
    parts = programs.Programs(model, layout, programs.SpecialTokens(3, (0,), ()), BeamSearch())
    params = layout.abstract(abstract_params(model))
    whole = parts.whole.lower(params, jax.tree.map(placed, inputs), 82)
    print(whole.compile().memory_analysis().output_size_in_bytes > 0)
"""
    assert python("-c", program).split() == ["True"] * 3


def test_splash_compiles_for_v5e_on_a_mesh():
    program = """
import jax, jax.numpy as jnp
from attn_research.training.mesh import Layout
from attn_research.layers import Causal, MultiHeadAttention, Splash
from attn_research.layers.kernels.accelerated import assume_platform
from attn_research.sweeps.topology import _devices
layout = Layout.of("data=8", _devices("v5e:2x4"))
sizes = dict(d_model=128, heads=2, d_k=64, d_v=32)
layer = MultiHeadAttention(**sizes, mask=Causal(), kernel=Splash(), dtype=jnp.bfloat16)
x = jax.ShapeDtypeStruct((8, 300, 128), jnp.float32, sharding=layout.by_rows())
def loss(variables, x):
    with layout.tracing():
        return layer.apply(variables, x).sum().astype(jnp.float32)
with assume_platform("tpu"):
    variables = layout.abstract(jax.eval_shape(layer.init, jax.random.key(0), x))
    print(jax.jit(jax.grad(loss)).lower(variables, x).compile().as_text())
"""
    assert "tpu_custom_call" in python("-c", program)
