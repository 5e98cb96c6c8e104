"""Changes to self-attention that stack: hooks that do nothing by default."""

from typing import Any

from jax import Array
from jaxtyping import Float

from attn_research.layers.variant import Params, Variant

Heads = Float[Array, "batch heads length width"]
Logits = Float[Array, "batch heads queries keys"]
Shared = dict[str, Any]  # what earlier layers of a stack handed on, for the same positions


class AttentionChange(Variant):
    """A change to self-attention. Subclass as a frozen dataclass, and write any of the hooks.

    Each layer has its own set of the parameters that `init(key, sizes)` returns.

    Examples:
        >>> @dataclass(frozen=True)
        ... class BoundedKeys(AttentionChange):
        ...     def keys(self, params, k):
        ...         return jnp.tanh(k)
        >>> config = ModelConfig(attention=(BoundedKeys(), Sinks()))
    """

    def queries(self, params: Params, q: Heads) -> Heads:
        """Before any rotation."""
        return q

    def keys(self, params: Params, k: Heads) -> Heads:
        """Before any rotation, with one head for each of `kv_heads`."""
        return k

    def values(self, params: Params, v: Heads, shared: Shared) -> Heads:
        """With one head for each of `kv_heads`. It may read `shared` and write to it."""
        return v

    def logits(self, params: Params, logits: Logits) -> Logits:
        """On any tile of the scaled logits, before the position bias and the mask."""
        return logits

    def sink(self, params: Params) -> Float[Array, " heads"] | None:
        """A logit that joins each head's softmax and has no value."""
        return None

    def output(self, params: Params, heads: Heads, x: Float[Array, "batch length d"]) -> Heads:
        """Before the output projection. `x` is the sublayer's input."""
        return heads
