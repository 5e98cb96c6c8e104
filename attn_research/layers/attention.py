"""Section 3.2.1: scaled dot-product attention, Equation 1."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from attn_research.layers.dropout import dropout
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.places import Places
from attn_research.layers.products import HIDDEN

Queries = Float[Array, "batch heads queries d_k"]
Keys = Float[Array, "batch heads keys d_k"]
Values = Float[Array, "batch heads keys d_v"]
Attended = Float[Array, "batch heads queries d_v"]
Weights = Float[Array, "batch heads queries keys"]
LARGEST_LOGIT = "attention_logit"  # its name in the logs


class Context(struct.PyTreeNode):
    """Everything that a kernel must honour besides q, k and v.

    Args:
        queries: Where they sit.
        keys: Where they sit.
        scale: What QKᵀ is multiplied by.
        mask: Which keys a query may see.
        bias: From query and key positions to what is added to the logits.
        dropout: The rate on the weights.
        dropout_key: None outside training.
        cached: True while decoding.
        adjust: What the layer's attention changes do to the logits.
        sinks: Gives the logit that they add to each head's softmax.
        layer: Its index in the stack.
        pair_bias: From the queries' and keys' places to what the layer's changes add to the logits.

    Examples:
        >>> places = Places.of(jnp.ones((1, 2, 4)))
        >>> Context(places, places, scale=0.5, mask=Causal()).visible()[0, 0].tolist()
        [[True, False], [True, True]]
    """

    queries: Places
    keys: Places
    scale: float = struct.field(pytree_node=False)
    mask: Mask = struct.field(pytree_node=False, default=Bidirectional())
    # A `jax.tree_util.Partial` of query and key positions, so its parameters are leaves here.
    bias: Callable[[Array, Array], Array] | None = None
    dropout: float = struct.field(pytree_node=False, default=0.0)
    dropout_key: PRNGKeyArray | None = None
    cached: bool = struct.field(pytree_node=False, default=False)
    # From the layer's attention changes, as `Partial`s too.
    adjust: Callable[[Array], Array] | None = None
    sinks: Callable[[], Array] | None = None
    layer: int = struct.field(pytree_node=False, default=0)
    pair_bias: Callable[[Places, Places], Array] | None = None

    @property
    def has_own_mask(self) -> bool:
        """Whether the data brings one."""
        return "mask" in (self.queries.pairs or ())

    def visible(self) -> Bool[Array, "batch 1 queries keys"]:
        """Where the mask allows it, within one segment, and never padding."""
        query, key = self.queries.segments[:, :, None], self.keys.segments[:, None, :]
        allowed = self.mask.allows(self.queries.positions[..., None], self.keys.positions[:, None])
        if self.has_own_mask:
            allowed &= self.queries.between(self.keys, "mask")
        return (allowed & (query == key) & (key != 0))[:, None]

    def logits(self, q: Queries, k: Keys) -> Weights:
        """QKᵀ, scaled and biased but not yet masked, in float32."""
        logits = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
        return self.biased(logits * self.scale)

    def biased(self, logits: Weights) -> Weights:
        """Scaled logits after the layer's changes to them and its position bias."""
        if self.adjust is not None:
            logits = self.adjust(logits)
        if self.pair_bias is not None:
            logits += self.pair_bias(self.queries, self.keys)
        if self.bias is None:
            return logits
        query, key = self.queries.positions, self.keys.positions
        return logits + self.bias(query[:, None, :, None], key[:, None, None, :])

    def softmax(self, logits: Weights) -> Weights:
        """Over the visible keys. A query that sees none gets all zeros."""
        visible = self.visible()
        logits = jnp.where(visible, logits, HIDDEN)
        if self.sinks is not None:
            log_total = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
            return jnp.exp(logits - jnp.logaddexp(log_total, self.sinks()[:, None, None]))
        weights = jax.nn.softmax(logits)
        return weights * visible.any(-1, keepdims=True)

    def average(self, weights: Weights, v: Values) -> Attended:
        """The weighted sum of the values, after attention dropout."""
        if self.dropout_key is not None:
            weights = dropout(weights, self.dropout, self.dropout_key)
        return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


def scaled_dot_product_attention(
    q: Queries, k: Keys, v: Values, context: Context | None = None
) -> Attended:
    """Equation 1: softmax(QKᵀ / sqrt(d_k)) V.

    Args:
        q: `[batch, heads, queries, d_k]`.
        k: `[batch, heads, keys, d_k]`.
        v: `[batch, heads, keys, d_v]`.
        context: The mask, scale and the rest. Without one, every key is visible.

    Examples:
        >>> q, v = jnp.zeros((1, 1, 2, 4)), jnp.array([[[[1.0], [3.0]]]])
        >>> jax.jit(scaled_dot_product_attention)(q, q, v)[0, 0].tolist()
        [[2.0], [2.0]]
    """
    if context is None:
        context = Context(Places.of(q[:, 0]), Places.of(k[:, 0]), scale=q.shape[-1] ** -0.5)
    return context.average(context.softmax(context.logits(q, k)), v)
