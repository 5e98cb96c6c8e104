"""Exact attention in memory linear in the length, by the online softmax (Dao et al. 2022)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from attn_research.layers.attention import Attended, Context, Keys, Queries, Values
from attn_research.layers.kernels.plain import ExactKernel
from attn_research.layers.learnable import Params
from attn_research.layers.places import Places
from attn_research.layers.products import HIDDEN

Carry = TypeVar("Carry")
Index = Int[Array, ""]
QueryBlocks = Float[Array, "query_blocks batch heads queries d_k"]
KeyBlocks = Float[Array, "key_blocks batch heads keys d_k"]
ValueBlocks = Float[Array, "key_blocks batch heads keys d_v"]
OutBlocks = Float[Array, "query_blocks batch heads queries d_v"]


@dataclass(frozen=True)
class Blockwise(ExactKernel):
    """Visits one tile at a time, forward and backward, and skips tiles that are wholly masked.

    Args:
        block: A tile has so many queries and so many keys.

    Examples:
        >>> config = ModelConfig(decoder_kernel=Blockwise(block=512), decoder_mask=Window(1024))
    """

    block: int = 256

    def __post_init__(self) -> None:
        if self.block < 1:
            raise ValueError(f"block must be at least 1, not {self.block}")

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        def split(x: Array, axis: int) -> Array:
            """Blocks along a new first axis. The zeros that fill the last one are padding."""
            size = min(self.block, x.shape[axis])
            padding = [(0, -n % size if i == axis else 0) for i, n in enumerate(x.shape)]
            x = jnp.pad(x, padding).reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
            return jnp.moveaxis(x, axis, 0)

        queries, keys = jax.tree.map(lambda x: split(x, 1), (context.queries, context.keys))
        tiled = context.replace(queries=queries, keys=keys)
        blocks = _attend(split(q, 2), split(k, 2), split(v, 2), tiled)
        joined = jnp.moveaxis(blocks, 0, 2).reshape(*q.shape[:2], -1, v.shape[-1])
        return joined[:, :, : q.shape[2]].astype(v.dtype)


def _candidate_tiles(context: Context) -> Bool[Array, "query_blocks key_blocks"]:
    """False where a tile's ranges of positions and segments alone show that it is masked."""

    def extent(values: Array, places: Places) -> tuple[Array, Array]:
        real, far = places.segments != 0, 2**29
        return values.min(-1, where=real, initial=far), values.max(-1, where=real, initial=-far)

    def overlap(name: str, nearest: float, furthest: float) -> Array:
        query_low, query_high = extent(getattr(context.queries, name), context.queries)
        key_low, key_high = extent(getattr(context.keys, name), context.keys)
        far_enough = query_high[:, None] - key_low >= nearest
        return far_enough & (query_low[:, None] - key_high <= furthest)

    return (overlap("segments", 0, 0) & overlap("positions", *context.mask.reach())).any(-1)


def _over_tiles(
    visit: Callable[[Index, Index, Context, Carry], Carry], context: Context, carry: Carry
) -> Carry:
    candidates = _candidate_tiles(context)
    rows, columns = jnp.nonzero(candidates, size=candidates.size)

    def tile(n: Index) -> Context:
        key = context.dropout_key
        return context.replace(
            queries=jax.tree.map(lambda x: x[rows[n]], context.queries),
            keys=jax.tree.map(lambda x: x[columns[n]], context.keys),
            dropout_key=None if key is None else jax.random.fold_in(key, n),
        )

    def keep_if_live(n: Index, found: tuple[Array, Index]) -> tuple[Array, Index]:
        live, count = found
        return live.at[count].set(n), count + tile(n).visible().any()

    def visit_live(n: Index, carry: Carry) -> Carry:
        return visit(rows[live[n]], columns[live[n]], tile(live[n]), carry)

    live, count = lax.fori_loop(0, candidates.sum(), keep_if_live, (rows * 0, jnp.int32(0)))
    return lax.fori_loop(0, count, visit_live, carry)


def _forward(
    q: QueryBlocks, k: KeyBlocks, v: ValueBlocks, context: Context
) -> tuple[OutBlocks, Any]:
    def visit(i: Index, j: Index, tile: Context, carry: Any) -> Any:
        peaks, totals, sums = carry
        logits = jnp.where(tile.visible(), tile.logits(q[i], k[j]), HIDDEN)
        peak = jnp.maximum(peaks[i], logits.max(-1, keepdims=True))
        weights = jnp.where(tile.visible(), jnp.exp(logits - peak), 0)
        shrink = jnp.exp(peaks[i] - peak)  # what was summed so far, under the new maximum
        return (
            peaks.at[i].set(peak),
            totals.at[i].set(totals[i] * shrink + weights.sum(-1, keepdims=True)),
            sums.at[i].set(sums[i] * shrink + tile.average(weights, v[j])),
        )

    zeros = jnp.zeros((*q.shape[:-1], 1), jnp.float32)
    start = (zeros + HIDDEN, zeros, jnp.zeros((*q.shape[:-1], v.shape[-1]), jnp.float32))
    if context.sinks is not None:  # a key that every query has seen already
        start = (zeros + context.sinks()[:, None, None], zeros + 1, start[2])
    peaks, totals, sums = _over_tiles(visit, context, start)
    totals = jnp.where(totals == 0, 1, totals)  # a query that saw no key
    out = sums / totals
    return out, (q, k, v, context, out, peaks + jnp.log(totals))


def _backward(saved: Any, d_out: OutBlocks) -> tuple[QueryBlocks, KeyBlocks, ValueBlocks, Context]:
    q, k, v, context, out, log_totals = saved
    expected = (d_out * out).sum(-1, keepdims=True)
    hooks = {"bias": context.bias, "adjust": context.adjust, "pair_bias": context.pair_bias}

    def share(i: Index, tile: Context, q: Queries, k: Keys, v: Values, hooks: Any) -> Array:
        """A scalar whose gradient is this tile's share; `expected` is the softmax's own term."""
        logits = tile.replace(**hooks).logits(q, k) - log_totals[i]
        weights = jnp.exp(jnp.where(tile.visible(), logits, HIDDEN))
        return (tile.average(weights, v) * d_out[i]).sum() - (weights * expected[i]).sum()

    def visit(i: Index, j: Index, tile: Context, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        gradient = jax.grad(functools.partial(share, i, tile), argnums=(0, 1, 2, 3))
        dq, dk, dv, d_hooks = gradient(q[i], k[j], v[j], hooks)
        return (
            carry[0].at[i].add(dq),
            carry[1].at[j].add(dk),
            carry[2].at[j].add(dv),
            jax.tree.map(jnp.add, carry[3], d_hooks),
        )

    start = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), (q, k, v, hooks))
    dq, dk, dv, d_hooks = _over_tiles(visit, context, start)
    d_context = jax.tree.map(lambda _: None, context).replace(**d_hooks)
    if context.sinks is not None:
        d_sinks = -(jnp.exp(context.sinks()[:, None, None] - log_totals) * expected).sum(
            (0, 1, 3, 4)
        )
        d_context = d_context.replace(sinks=jax.tree.map(lambda _: d_sinks, context.sinks))
    return dq.astype(q.dtype), dk.astype(k.dtype), dv.astype(v.dtype), d_context


@jax.custom_vjp
def _attend(q: QueryBlocks, k: KeyBlocks, v: ValueBlocks, context: Context) -> OutBlocks:
    return _forward(q, k, v, context)[0]


_attend.defvjp(_forward, _backward)
