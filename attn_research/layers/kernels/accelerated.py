"""The vendors' fused kernels, and the choice among all kernels by device and shape."""

import contextlib
import contextvars
import functools
import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from attn_research.layers.attention import Attended, Context, Keys, Queries, Values
from attn_research.layers.kernels.blockwise import Blockwise
from attn_research.layers.kernels.plain import ExactKernel, KernelUnavailable, Plain
from attn_research.layers.learnable import Params
from attn_research.layers.masks import Causal
from attn_research.layers.places import Places

# Below this many queries the weights are small beside the rest of a layer's activations.
LONG = 1024

_log = logging.getLogger("attn_research.kernels")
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
    """Pallas splash attention for TPUs.

    Args:
        interpret: Run it, slowly, on any device.

    Examples:
        >>> config = ModelConfig(decoder_kernel=Splash())
    """

    interpret: bool = False

    def refusal(self, q: Queries, v: Values, context: Context) -> str | None:
        unmasked = context.mask.reach() == (-math.inf, math.inf)
        in_order = context.queries is context.keys and context.queries.contiguous
        return _first_refusal(
            {
                f"it needs a TPU, not a {_platform()}": _platform() != "tpu" and not self.interpret,
                "it has no position bias": context.bias is not None,
                "it has no hook on the logits": bool(context.adjust or context.sinks),
                "it takes no mask or bias from the data": context.queries.pairs is not None,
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
    """cuDNN's fused attention for NVIDIA GPUs.

    Examples:
        >>> config = ModelConfig(decoder_kernel=CuDNN())
    """

    def refusal(self, q: Queries, v: Values, context: Context) -> str | None:
        d_k, d_v = q.shape[-1], v.shape[-1]
        return _first_refusal(
            {
                f"it needs a GPU, not a {_platform()}": _platform() != "gpu",
                f"it needs bfloat16 or float16, not {q.dtype}": q.dtype.itemsize != 2,
                f"it needs d_k = d_v, not {d_k} and {d_v}": d_k != d_v,
                f"it needs a d_k of 8, 16, … 128, not {d_k}": d_k % 8 != 0 or d_k > 128,
                "it has no position bias here": context.bias is not None,
                "it has no hook on the logits": bool(context.adjust or context.sinks),
                "it takes no mask or bias from the data": context.queries.pairs is not None,
                "it has no attention dropout here": context.dropout_key is not None,
            }
        )

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        if reason := self.refusal(q, v, context):
            raise KernelUnavailable(f"the CuDNN kernel cannot serve: {reason}")
        if context.cached:
            return Plain().attend(params, q, k, v, context)
        nearest, furthest = context.mask.reach()
        in_order = context.queries is context.keys and context.queries.contiguous
        causal = in_order and nearest >= 0
        query, key = context.queries.segments, context.keys.segments
        key_lengths = (key != 0).sum(-1, dtype=jnp.int32)

        def with_mask(q: Queries, k: Keys, v: Values) -> Attended:
            visible = context.visible()
            sees_a_key = visible.any(-1, keepdims=True)
            mask = _even(visible, 2, 3)
            mask |= ~mask.any(-1, keepdims=True)  # an empty row would give NaN
            out = _cudnn(q, k, v, {"mask": mask}, scale=context.scale, is_causal=causal)
            return jnp.where(sees_a_key, out, 0)

        def by_name(q: Queries, k: Keys, v: Values) -> Attended:
            named: dict[str, Any] = {"is_causal": causal}
            by_row = {} if causal else {"key_value_seq_lengths": jnp.maximum(key_lengths, 1)}
            if causal and furthest < k.shape[2] - 1:
                named["local_window_size"] = (int(furthest), 0)
            # cuDNN need not write the gradient of a key that it skips.
            k, v = (jnp.where((key != 0)[:, None, :, None], x, 0) for x in (k, v))
            sees_a_key = (query != 0) & (key_lengths > 0)[:, None]
            out = _cudnn(q, k, v, by_row, scale=context.scale, **named)
            return jnp.where(sees_a_key[:, None, :, None], out, 0)

        has_name = (causal and nearest == 0) or (nearest, furthest) == (-math.inf, math.inf)
        # The host waits to learn which branch to take, and only long rows repay that.
        if not (context.mask.is_band() and has_name and q.shape[2] > LONG):
            return with_mask(q, k, v)
        return jax.lax.cond(_is_unpacked(query) & _is_unpacked(key), by_name, with_mask, q, k, v)


def _is_unpacked(segments: jax.Array) -> jax.Array:
    """Whether every row is segment 1 and then padding."""
    lengths = (segments != 0).sum(-1, keepdims=True)
    return (segments == (jnp.arange(segments.shape[1]) < lengths)).all()


def _even(x: jax.Array, *axes: int) -> jax.Array:
    return jnp.pad(x, [(0, n % 2 if axis in axes else 0) for axis, n in enumerate(x.shape)])


def _cudnn(
    q: Queries, k: Keys, v: Values, by_row: dict[str, jax.Array], **options: Any
) -> Attended:
    def call(inputs: Any, by_row: Any) -> jax.Array:
        given: dict[str, Any] = by_row | options | {"implementation": "cudnn"}
        return jax.nn.dot_product_attention(*inputs, **given)

    inputs = tuple(_even(x, 2).swapaxes(1, 2) for x in (q, k, v))  # as cuDNN demands
    out = (_safe_under_vmap(call) if by_row else call)(inputs, by_row)
    return out.swapaxes(1, 2)[:, :, : q.shape[2]]


def _safe_under_vmap(call: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """JAX's own rule for cuDNN takes no lengths, and a mask only if each head has a copy of it.

    Those copies would be as large as the weights. Our rule repeats the forward pass instead.
    """

    def gradient(given: Any, d_out: jax.Array) -> Any:
        inputs, by_row = given
        return jax.vjp(lambda x: call(x, by_row), inputs)[1](d_out)[0]

    safe = jax.custom_vjp(forward := _lanes_as_rows(call))
    safe.defvjp(
        lambda *given: (forward(*given), given),
        lambda given, d_out: (_lanes_as_rows(gradient)(given, d_out), None),
    )
    return safe


def _lanes_as_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, it is called once on the rows of all lanes. Each array has a batch axis."""
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def rule(lanes: int, batched: Any, *arrays: Any) -> Any:
        def rows(x: jax.Array, has_lanes: bool) -> jax.Array:
            return jnp.concatenate(x if has_lanes else [x] * lanes)

        out = mapped(*jax.tree.map(rows, list(arrays), batched))
        in_lanes = jax.tree.map(lambda x: x.reshape(lanes, -1, *x.shape[1:]), out)
        return in_lanes, jax.tree.map(lambda _: True, out)

    return lambda *arrays: mapped(*arrays)


@dataclass(frozen=True)
class Automatic(ExactKernel):
    """Plain for short sequences; for long ones the device's fused kernel, or else blockwise.

    Examples:
        >>> q = jnp.zeros((1, 1, 2, 4))
        >>> Automatic().choose(q, q, Context(Places.of(q[:, 0]), Places.of(q[:, 0]), scale=0.5))
        Plain()
    """

    def choose(self, q: Queries, v: Values, context: Context) -> ExactKernel:
        if q.shape[2] <= LONG:
            return Plain()
        for fused in () if context.cached else (Splash(), CuDNN()):
            if fused.refusal(q, v, context) is None and _compiles(fused, q, v):
                return fused
        return Blockwise()

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        kernel = self.choose(q, v, context)
        _announce(type(kernel).__name__, _platform(), q.shape[2] > LONG)
        return kernel.attend(params, q, k, v, context)


def _compiles(kernel: ExactKernel, q: Queries, v: Values) -> bool:
    if _platform() != jax.default_backend():  # there is no such device here to try it on
        return True
    return compile_error(kernel, q.dtype, q.shape[-1], v.shape[-1]) is None


@functools.cache
def compile_error(kernel: ExactKernel, dtype: Any, d_k: int, d_v: int) -> str | None:
    """Why this device and its libraries cannot compile the kernel, found by trying."""

    def total(q: Queries, k: Keys, v: Values) -> jax.Array:
        places = Places.of(q[:, 0])
        return kernel.attend({}, q, k, v, Context(places, places, 1.0, Causal())).sum()

    shapes = [jax.ShapeDtypeStruct((2, 2, 256, width), dtype) for width in (d_k, d_k, d_v)]
    gradient = jax.jit(jax.grad(total, (0, 1, 2)))
    with ThreadPoolExecutor(1) as thread:  # clear of the caller's trace and mesh
        error = thread.submit(lambda: gradient.lower(*shapes).compile()).exception()
    if error is None:
        return None
    reason = str(error).strip().partition("\n")[0][:300] or type(error).__name__
    _log.warning("the %s kernel does not compile here: %s", type(kernel).__name__, reason)
    return reason


@functools.cache
def _announce(kernel: str, platform: str, long: bool) -> None:
    _log.info(
        "attention over %s %d queries on %s uses the %s kernel",
        *("more than" if long else "up to", LONG, platform, kernel),
    )
