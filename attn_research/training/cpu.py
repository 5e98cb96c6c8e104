"""The same arithmetic, rearranged for XLA's CPU compiler. Only training on a CPU uses it.

That compiler sends a product with a transposed left operand to a slower library, and does not fuse
reductions well. So these transpose the smaller operand first, and make few passes over the larger.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from attn_research.layers import Automatic, Context
from attn_research.layers.kernels.accelerated import LONG
from attn_research.layers.kernels.plain import HIDDEN, Attended, Keys, Queries, Values
from attn_research.layers.variant import Params
from attn_research.models.config import KERNEL_SLOTS
from attn_research.models.loss import PerToken, smooth
from attn_research.models.transformer import Transformer

Features = Float[Array, "tokens d_model"]
Output = Float[Array, "vocab d_model"]


def _transposed(x: Array) -> Array:
    """The barrier keeps XLA from folding the transpose back into a product."""
    return lax.optimization_barrier(x.swapaxes(-1, -2))


def _dense(x: Array, kernel: Float[Array, "inputs outputs"], bias: Array) -> Array:
    return x @ kernel + bias


def _dense_backward(saved: Any, d_out: Array) -> tuple[Array, Array, Array]:
    x, kernel = saved
    rows, d_rows = lax.optimization_barrier(
        [each.reshape(-1, each.shape[-1]) for each in (x, d_out)]
    )
    if x.shape[-1] <= d_out.shape[-1]:
        d_kernel = _transposed(rows) @ d_rows
    else:
        d_kernel = lax.optimization_barrier(_transposed(d_rows) @ rows).T
    return (d_rows @ kernel.T).reshape(x.shape), d_kernel, d_rows.sum(0)


_tuned_dense = jax.custom_vjp(_dense)
_tuned_dense.defvjp(lambda *inputs: (_dense(*inputs), inputs[:2]), _dense_backward)


def tuned_dense_layers() -> contextlib.AbstractContextManager[None]:
    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if (type(context.module), context.method_name) != (nn.Dense, "__call__"):
            return call(*args, **kwargs)
        params = context.module.variables["params"]
        bias = params.get("bias", jnp.zeros(context.module.features))
        return _tuned_dense(*args, params["kernel"], bias)

    return nn.intercept_methods(intercept)


def _attention_forward(
    q: Queries, k: Keys, v: Values, visible: Bool[Array, "batch 1 queries keys"]
) -> tuple[Attended, Any]:
    """With queries on the last axis, so that the softmax's sums add whole vectors."""
    logits = jnp.where(visible.swapaxes(2, 3), k @ _transposed(q), HIDDEN)
    raised = jnp.exp(logits - logits.max(2, keepdims=True))
    share = visible.any(-1)[:, :, None] / raised.sum(2, keepdims=True)
    out = (_transposed(v) @ raised) * share
    return out.swapaxes(2, 3), (q, k, v, raised, share, out)


def _attention_backward(saved: Any, d_out: Attended) -> tuple[Queries, Keys, Values, None]:
    q, k, v, raised, share, out = saved
    d_sums = _transposed(d_out) * share
    d_logits = raised * (v @ d_sums - (d_sums * out).sum(2, keepdims=True))
    dq = lax.optimization_barrier(_transposed(k) @ d_logits).swapaxes(2, 3)
    return dq, d_logits @ q, raised @ _transposed(d_sums), None


_attention = jax.custom_vjp(lambda *inputs: _attention_forward(*inputs)[0])
_attention.defvjp(_attention_forward, _attention_backward)


@dataclass(frozen=True)
class _TunedAutomatic(Automatic):
    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        if q.shape[2] > LONG or context.bias is not None or context.dropout_key is not None:
            return super().attend(params, q, k, v, context)
        return _attention(q * context.scale, k, v, context.visible())


def with_tuned_attention(model: Transformer) -> Transformer:
    slots = (slot for slot in KERNEL_SLOTS if getattr(model.config, slot) == Automatic())
    if model.config.decoder_only:
        slots = (slot for slot in slots if slot == "decoder_kernel")
    changes: dict[str, Any] = dict.fromkeys(slots, _TunedAutomatic())
    return model.clone(config=dataclasses.replace(model.config, **changes))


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


def cross_entropy_of_features(
    features: Float[Array, "batch length d_model"],
    output: Output,
    labels: Int[Array, "batch length"],
    smoothing: float,
) -> tuple[PerToken, PerToken]:
    """`cross_entropy(features @ output.T, ...)`, in which only the log-sum needs all the logits."""
    log_total = _log_total(features.reshape(labels.size, -1), output).reshape(labels.shape)
    gold = (features * output[labels]).sum(-1)
    return smooth(log_total, gold, features @ output.sum(0), len(output), smoothing)
