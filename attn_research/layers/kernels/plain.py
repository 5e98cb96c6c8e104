"""The kernel interface, and the kernel that computes Equation 1 as it is written."""

import abc
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from attn_research.core.errors import UserError
from attn_research.layers.attention import (
    Attended,
    Context,
    Keys,
    Queries,
    Values,
    Weights,
    scaled_dot_product_attention,
)
from attn_research.layers.learnable import Learnable, Params
from attn_research.layers.products import cpu_attention, cpu_logits, uses_cpu_rules


class KernelUnavailable(UserError):
    """A kernel that was asked for by name cannot serve this device, shape or context."""


class Kernel(Learnable, abc.ABC):
    """What computes the heads from q, k and v. Subclass as a frozen dataclass.

    Each attention layer has its own set of the parameters that `init(key, sizes)` returns.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Sigmoid(Kernel):
        ...     def attend(self, params, q, k, v, context):
        ...         return context.average(nn.sigmoid(context.logits(q, k)) * context.visible(), v)
        >>> config = ModelConfig(decoder_kernel=Sigmoid())
    """

    @abc.abstractmethod
    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        """Must honour `context.visible()`; `attn check` tests that it does."""

    def weights(self, params: Params, q: Queries, k: Keys, context: Context) -> Weights:
        """How much of each value reaches each query, found by attending to one-hot values."""
        identity = jnp.eye(k.shape[2], dtype=k.dtype)
        one_hot = jnp.broadcast_to(identity, (*k.shape[:2], *identity.shape))
        return self.attend(params, q, k, one_hot, context)


def weights_of(
    kernel: Kernel, params: Params, q: Queries, k: Keys, v: Values, context: Context
) -> Weights:
    """For a kernel that takes only values as wide as `v`, one key's are set to 1 at a time."""

    def of_one_key(chosen: Float[Array, " keys"]) -> Float[Array, "batch heads queries"]:
        values = jnp.broadcast_to(chosen[:, None], v.shape)
        return kernel.attend(params, q, k, values, context).mean(-1)

    def takes_any_width() -> bool:
        wider = jax.ShapeDtypeStruct((*v.shape[:-1], v.shape[-1] + 1), v.dtype)
        try:
            out = jax.eval_shape(lambda v: kernel.attend(params, q, k, v, context), wider)
        except (TypeError, ValueError, AssertionError):
            return False
        return out.shape[-1] == wider.shape[-1]

    if type(kernel).weights is not Kernel.weights or takes_any_width():
        return kernel.weights(params, q, k, context)
    return jnp.moveaxis(jax.lax.map(of_one_key, jnp.eye(k.shape[2], dtype=v.dtype)), 0, -1)


class ExactKernel(Kernel):
    """A way to compute Equation 1 itself."""

    def weights(self, params: Params, q: Queries, k: Keys, context: Context) -> Weights:
        return context.softmax(context.logits(q, k))


@dataclass(frozen=True)
class Plain(ExactKernel):
    """Stores all the weights. The reference for every other kernel.

    Examples:
        >>> config = ModelConfig(decoder_kernel=Plain())
    """

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        if uses_cpu_rules() and context.dropout_key is None:
            logits = context.biased(cpu_logits(q * context.scale, k).mT).mT
            sinks = None if context.sinks is None else context.sinks()
            return cpu_attention(logits, v, context.visible(), sinks)
        return scaled_dot_product_attention(q, k, v, context)
