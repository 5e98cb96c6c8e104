"""Each attention kernel and its gradient, against Equation 1 in NumPy's float64."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.layers import Bidirectional, Causal, Context, CuDNN, Mask, Places, Splash, Window
from attn_research.layers.kernels.accelerated import LONG, compile_error
from attn_research.layers.kernels.plain import ExactKernel
from attn_research.tools.doctor.findings import Skipped, within
from attn_research.training.mesh import products_in

Arrays = dict[str, np.ndarray]
_MASKS = {"no mask": Bidirectional(), "causal": Causal(), "window": Causal() & Window(100)}
_WIDTH, _SCALE = 64, 0.15
# bfloat16 rounds by 4e-3 at each of a few stages; a wrong mask or scale costs a tenth or more.
_TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}


def attention(kernel: ExactKernel, dtype: str) -> str:
    # Odd, and on an accelerator long enough for the paths that long rows take.
    length = 299 if jax.default_backend() == "cpu" else LONG + 127
    inputs = {name: jnp.asarray(x.astype(jnp.dtype(dtype))) for name, x in _inputs(length).items()}
    batches = {packing: _places(length, packing) for packing in ("padded", "packed")}
    if isinstance(kernel, Splash | CuDNN):
        context = Context(batches["padded"], batches["padded"], _SCALE)
        if reason := kernel.refusal(inputs["q"], inputs["v"], context):
            raise Skipped(reason)
        if reason := compile_error(kernel, jnp.dtype(dtype), _WIDTH, _WIDTH):
            raise Skipped(f"it does not compile here, so Blockwise takes its place: {reason}")

    @functools.partial(jax.jit, static_argnums=0)
    def run(mask: Mask, inputs: dict[str, jax.Array], places: Places) -> dict[str, jax.Array]:
        attend = functools.partial(kernel.attend, {}, context=Context(places, places, _SCALE, mask))
        with products_in(dtype):
            out, backward = jax.vjp(attend, inputs["q"], inputs["k"], inputs["v"])
            dq, dk, dv = backward(inputs["d_out"])
        return {"output": out, "dq": dq, "dk": dk, "dv": dv}

    found, wanted = {}, {}
    for name, mask in _MASKS.items():
        for packing, places in batches.items():
            found[f"{name}, {packing}"] = run(mask, inputs, places)
            wanted[f"{name}, {packing}"] = _equation_one(length, packing, *mask.reach())
    return within(_TOLERANCES[dtype], found, wanted)


def _inputs(length: int) -> Arrays:
    """Numbers that bfloat16 holds exactly, so that one answer serves both types."""
    drawn = np.random.default_rng(0).normal(size=(4, 2, 2, length, _WIDTH))
    exact = drawn.astype(jnp.bfloat16).astype(np.float64)
    return dict(zip(("q", "k", "v", "d_out"), exact, strict=True))


def _places(length: int, packing: str) -> Places:
    rows = [[length], [length - 150]] if packing == "padded" else [[1, 140, length - 141], [60, 70]]
    positions, segments = np.zeros((2, len(rows), length), np.int32)
    for row, sizes in enumerate(rows):
        positions[row, : sum(sizes)] = np.concatenate([np.arange(size) for size in sizes])
        segments[row, : sum(sizes)] = np.repeat(np.arange(len(sizes)) + 1, sizes)
    return Places(jnp.asarray(positions), jnp.asarray(segments), contiguous=True)


@functools.cache
def _equation_one(length: int, packing: str, nearest: float, furthest: float) -> Arrays:
    q, k, v, d_out = _inputs(length).values()
    segments = np.asarray(_places(length, packing).segments)[:, None, :, None]
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    visible = (segments == segments.mT) & (segments != 0)
    visible &= (nearest <= distance) & (distance <= furthest)
    weights = np.exp(_SCALE * q @ k.mT) * visible
    weights /= weights.sum(-1, keepdims=True).clip(math.ulp(0))
    out = weights @ v
    d_logits = _SCALE * weights * (d_out @ v.mT - (d_out * out).sum(-1, keepdims=True))
    return {"output": out, "dq": d_logits @ k, "dk": d_logits.mT @ q, "dv": weights.mT @ d_out}
