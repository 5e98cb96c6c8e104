"""Cross-entropy with label smoothing, section 5.4."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

PerToken = Float[Array, "batch length"]


def cross_entropy(
    logits: Float[Array, "batch length vocab"],
    labels: Int[Array, "batch length"],
    smoothing: float = 0.0,
) -> tuple[PerToken, PerToken]:
    """Smoothed and unsmoothed. The gold token gets 1 - ε, and each of the others ε / (V - 1)."""
    vocab = logits.shape[-1]
    log_total = jax.nn.logsumexp(logits, axis=-1)
    gold = jnp.where(labels[..., None] == jnp.arange(vocab), logits, 0).sum(-1)
    others = (logits.sum(-1) - gold) / (vocab - 1)
    return log_total - (1 - smoothing) * gold - smoothing * others, log_total - gold
