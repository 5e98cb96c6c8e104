"""The vendors' fused kernels, and the choice among all kernels by device and shape."""

import contextlib
import contextvars
import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from attn_research.layers.kernels.blockwise import Blockwise
from attn_research.layers.kernels.plain import (
    Attended,
    Context,
    ExactKernel,
    KernelUnavailable,
    Keys,
    Plain,
    Queries,
    Values,
)
from attn_research.layers.variant import Params

# Below this many queries the weights are small beside the rest of a layer's activations.
LONG = 1024

_assumed_platform = contextvars.ContextVar[str | None]("assumed_platform", default=None)


@contextlib.contextmanager
def assume_platform(platform: str) -> Iterator[None]:
    """Trace for "tpu" or "gpu" on a machine that has none."""
    token = _assumed_platform.set(platform)
    try:
        yield
    finally:
        _assumed_platform.reset(token)


def _platform() -> str:
    return _assumed_platform.get() or jax.default_backend()


def _first_refusal(reasons: dict[str, bool]) -> str | None:
    return next((reason for reason, applies in reasons.items() if applies), None)


@dataclass(frozen=True)
class Splash(ExactKernel):
    """Pallas splash attention for TPUs. `interpret` runs it, slowly, on any device."""

    interpret: bool = False

    def refusal(self, q: Queries, v: Values, context: Context) -> str | None:
        unmasked = context.mask.reach() == (-math.inf, math.inf)
        in_order = context.queries is context.keys and context.queries.contiguous
        return _first_refusal(
            {
                f"it needs a TPU, not a {_platform()}": _platform() != "tpu" and not self.interpret,
                "it has no position bias": context.bias is not None,
                "it has no attention dropout": context.dropout_key is not None,
                "it takes only causal and window masks": not context.mask.is_band(),
                "its masks need unbroken segments": not (unmasked or in_order or context.cached),
            }
        )

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        if reason := self.refusal(q, v, context):
            raise KernelUnavailable(f"the Splash kernel cannot serve: {reason}")
        if context.cached:  # a few queries at a time, where tiles of 128 would be all padding
            return Plain().attend(params, q, k, v, context)
        from jax.experimental.pallas.ops.tpu import splash_attention as splash

        mesh = jax.sharding.get_abstract_mesh()
        axes = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)
        shards = math.prod(mesh.shape[name] for name in axes)

        def pad(x: jax.Array, axis: int) -> jax.Array:
            multiples = {0: shards, axis: 128}
            return jnp.pad(x, [(0, -n % multiples.get(i, 1)) for i, n in enumerate(x.shape)])

        def attend_rows(q: Queries, k: Keys, v: Values, *segments: jax.Array) -> Attended:
            nearest, furthest = context.mask.reach()
            back, ahead = (None if math.isinf(n) else int(n) for n in (furthest, -nearest))
            shape, unmasked = (q.shape[2], k.shape[2]), back is None and ahead is None
            band = splash.FullMask(shape) if unmasked else splash.LocalMask(shape, (back, ahead), 0)
            mask = splash.MultiHeadMask([band] * q.shape[1])
            with jax.ensure_compile_time_eval():
                kernel = splash.make_splash_mha_single_device(mask, interpret=self.interpret)
            return jax.vmap(kernel)(q, k, v, splash.SegmentIds(*segments))

        if shards > 1:  # the compiler cannot partition a Pallas call by itself
            rows = PartitionSpec(axes)
            attend_rows = jax.shard_map(attend_rows, in_specs=rows, out_specs=rows, check_vma=False)
        query, key = context.queries.segments, context.keys.segments
        padded = pad(q * context.scale, 2), pad(k, 2), pad(v, 2), pad(query, 1), pad(key, 1)
        out = attend_rows(*padded)[: q.shape[0], :, : q.shape[2]]
        sees_a_key = (query != 0) & jax.vmap(jnp.isin)(query, key)
        return jnp.where(sees_a_key[:, None, :, None], out, 0)


@dataclass(frozen=True)
class CuDNN(ExactKernel):
    """cuDNN's fused attention for NVIDIA GPUs. It is handed the whole mask as an array."""

    def refusal(self, q: Queries, v: Values, context: Context) -> str | None:
        d_k, d_v = q.shape[-1], v.shape[-1]
        return _first_refusal(
            {
                f"it needs a GPU, not a {_platform()}": _platform() != "gpu",
                f"it needs bfloat16 or float16, not {q.dtype}": q.dtype.itemsize != 2,
                f"it needs d_k = d_v, not {d_k} and {d_v}": d_k != d_v,
                f"it needs a d_k of 8, 16, … 128, not {d_k}": d_k % 8 != 0 or d_k > 128,
                "it has no position bias here": context.bias is not None,
                "it has no attention dropout here": context.dropout_key is not None,
            }
        )

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        if reason := self.refusal(q, v, context):
            raise KernelUnavailable(f"the CuDNN kernel cannot serve: {reason}")
        if context.cached:
            return Plain().attend(params, q, k, v, context)
        visible = context.visible()
        extra_query, extra_key = (0, q.shape[2] % 2), (0, k.shape[2] % 2)  # lengths must be even
        mask = jnp.pad(visible, [(0, 0), (0, 0), extra_query, extra_key])
        query, key, value = (
            jnp.pad(x, [(0, 0), (0, 0), extra, (0, 0)]).swapaxes(1, 2)
            for x, extra in ((q, extra_query), (k, extra_key), (v, extra_key))
        )
        out = jax.nn.dot_product_attention(
            query,
            key,
            value,
            mask=mask | ~mask.any(-1, keepdims=True),  # an empty row would give NaN
            scale=context.scale,
            implementation="cudnn",
        )
        return jnp.where(visible.any(-1, keepdims=True), out.swapaxes(1, 2)[:, :, : q.shape[2]], 0)


@dataclass(frozen=True)
class Automatic(ExactKernel):
    """Plain for short sequences; for long ones the device's fused kernel, or else blockwise."""

    def choose(self, q: Queries, v: Values, context: Context) -> ExactKernel:
        if q.shape[2] <= LONG:
            return Plain()
        if not context.cached:
            if Splash().refusal(q, v, context) is None:
                return Splash()
            if CuDNN().refusal(q, v, context) is None and _gpus_have_fused_attention():
                return CuDNN()
        return Blockwise()

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        kernel = self.choose(q, v, context)
        _announce(type(kernel).__name__, _platform(), q.shape[2] > LONG)
        return kernel.attend(params, q, k, v, context)


def _gpus_have_fused_attention() -> bool:
    return all(float(getattr(gpu, "compute_capability", 0)) >= 8 for gpu in jax.local_devices())


@functools.cache
def _announce(kernel: str, platform: str, long: bool) -> None:
    logging.getLogger("attn_research.kernels").info(
        "attention over %s %d queries on %s uses the %s kernel",
        *("more than" if long else "up to", LONG, platform, kernel),
    )
