"""Products, each with a second derivative rule that is arranged for XLA's CPU compiler.

That compiler sends a product with a transposed left operand to a slower library, and does not fuse
reductions well. So the rules transpose the smaller operand first, and make few passes over the
larger. They know nothing of the model, so they cannot skip a part. Only training turns them on,
since a custom rule forbids forward-mode derivatives.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

Heads = Float[Array, "batch heads _ _"]
Features = Float[Array, "tokens d_model"]
Output = Float[Array, "vocab d_model"]

HIDDEN = -1e30  # finite, so that a query that sees no key gives no NaN
_cpu_rules = contextvars.ContextVar("cpu_rules", default=False)


@contextlib.contextmanager
def cpu_rules(wanted: bool) -> Iterator[None]:
    token = _cpu_rules.set(wanted)
    try:
        yield
    finally:
        _cpu_rules.reset(token)


def uses_cpu_rules() -> bool:
    return _cpu_rules.get()


def _transposed(x: Array) -> Array:
    """The barrier keeps XLA from folding the transpose back into a product."""
    return lax.optimization_barrier(x.swapaxes(-1, -2))


def product(x: Array, kernel: Float[Array, "inputs outputs"], axes: Any, **options: Any) -> Array:
    """`nn.Dense`'s `dot_general`."""
    if uses_cpu_rules() and not any(options.values()):
        return _dense(x, kernel)
    return lax.dot_general(x, kernel, axes, **options)


def _dense_backward(saved: Any, d_out: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rows, d_rows = lax.optimization_barrier(
        [each.reshape(-1, each.shape[-1]) for each in (x, d_out)]
    )
    if x.shape[-1] <= d_out.shape[-1]:
        d_kernel = _transposed(rows) @ d_rows
    else:
        d_kernel = lax.optimization_barrier(_transposed(d_rows) @ rows).T
    return (d_rows @ kernel.T).reshape(x.shape), d_kernel


_dense = jax.custom_vjp(lambda x, kernel: x @ kernel)
_dense.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _dense_backward)


def batch_product(
    a: Float[Array, "... m k"], b: Float[Array, "... k n"]
) -> Float[Array, "... m n"]:
    """a @ b, for two stacks of as many matrices."""
    return _batched(a, b) if uses_cpu_rules() else a @ b


def _batched_forward(a: Array, b: Array) -> tuple[Array, Any]:
    """Here and below, a barrier keeps a caller's transpose from being folded into a product."""
    return lax.optimization_barrier(a) @ b, (a, b)


def _batched_backward(saved: Any, d_out: Array) -> tuple[Array, Array]:
    a, b = saved
    return lax.optimization_barrier(d_out @ _transposed(b)), _transposed(a) @ d_out


_batched = jax.custom_vjp(lambda a, b: _batched_forward(a, b)[0])
_batched.defvjp(_batched_forward, _batched_backward)


def _solve(a: Array, b: Array, *, transposed: bool = False) -> Array:
    return lax.linalg.triangular_solve(
        a, b, left_side=True, lower=True, unit_diagonal=True, transpose_a=transposed
    )


def solve_lower(a: Float[Array, "... m m"], b: Float[Array, "... m n"]) -> Float[Array, "... m n"]:
    """The x for which (I + L) x = b, where L is what lies below a's diagonal."""
    return _solved(a, b) if uses_cpu_rules() else _solve(a, b)


def _solve_backward(saved: Any, d_x: Array) -> tuple[Array, Array]:
    a, x = saved
    d_b = _solve(a, d_x, transposed=True)
    return -jnp.tril(d_b @ _transposed(x), -1), d_b


_solved = jax.custom_vjp(lambda a, b: _solve(a, b))
_solved.defvjp(lambda a, b: (x := _solve(a, b), (a, x)), _solve_backward)


def _logits_backward(saved: Any, d_logits: Heads) -> tuple[Heads, Heads]:
    q, k = saved
    return lax.optimization_barrier(_transposed(k) @ d_logits).swapaxes(2, 3), d_logits @ q


# KQᵀ. With queries on the last axis, the softmax's sums add whole vectors.
cpu_logits = jax.custom_vjp(lambda q, k: k @ _transposed(q))
cpu_logits.defvjp(lambda q, k: (k @ _transposed(q), (q, k)), _logits_backward)


def _attention_forward(
    logits: Heads,
    v: Heads,
    visible: Bool[Array, "batch 1 queries keys"],
    sinks: Float[Array, " heads"] | None,
) -> tuple[Heads, Any]:
    """The softmax of what `cpu_logits` gave, times the values."""
    logits = jnp.where(visible.swapaxes(2, 3), logits, HIDDEN)
    peak, sunk = logits.max(2, keepdims=True), None
    if sinks is not None:
        peak = jnp.maximum(peak, sinks[:, None, None])
        sunk = jnp.exp(sinks[:, None, None] - peak)
    raised = jnp.exp(logits - peak)
    total = raised.sum(2, keepdims=True)
    share = visible.any(-1)[:, :, None] / (total if sunk is None else total + sunk)
    out = (_transposed(v) @ raised) * share
    return out.swapaxes(2, 3), (v, raised, sunk, share, out)


def _attention_backward(saved: Any, d_out: Heads) -> tuple[Heads, Heads, None, Any]:
    v, raised, sunk, share, out = saved
    d_sums = _transposed(d_out) * share
    d_total = -(d_sums * out).sum(2, keepdims=True)
    d_sinks = None if sunk is None else (sunk * d_total).sum((0, 2, 3))
    return raised * (v @ d_sums + d_total), raised @ _transposed(d_sums), None, d_sinks


cpu_attention = jax.custom_vjp(lambda *inputs: _attention_forward(*inputs)[0])
cpu_attention.defvjp(_attention_forward, _attention_backward)


def log_total(features: Features, output: Output) -> Float[Array, " tokens"]:
    """logsumexp(features @ output.T)."""
    if uses_cpu_rules():
        return _log_total(features, output)
    logits = jnp.einsum("td,vd->tv", features, output, preferred_element_type=jnp.float32)
    return jax.nn.logsumexp(logits, axis=-1)


def _log_total_forward(features: Features, output: Output) -> tuple[Float[Array, " tokens"], Any]:
    logits = features @ output.T
    peak = logits.max(-1, keepdims=True)
    raised = jnp.exp(logits - peak)
    total = raised.sum(-1, keepdims=True)
    return (peak + jnp.log(total))[:, 0], (features, output, raised, total)


def _log_total_backward(saved: Any, d_log: Float[Array, " tokens"]) -> tuple[Features, Output]:
    features, output, raised, total = saved
    share = d_log[:, None] / total
    d_output = lax.optimization_barrier(_transposed(features * share) @ raised).T
    return (raised @ output) * share, d_output


_log_total = jax.custom_vjp(lambda *inputs: _log_total_forward(*inputs)[0])
_log_total.defvjp(_log_total_forward, _log_total_backward)
