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
    """Smoothed and unsmoothed."""
    vocab = logits.shape[-1]
    gold = jnp.where(labels[..., None] == jnp.arange(vocab), logits, 0).sum(-1)
    return smooth(jax.nn.logsumexp(logits, axis=-1), gold, logits.sum(-1), vocab, smoothing)


def smooth(
    log_total: PerToken, gold: PerToken, logit_sum: PerToken, vocab: int, smoothing: float
) -> tuple[PerToken, PerToken]:
    """The gold token gets 1 - ε of the target, and each of the others ε / (V - 1)."""
    others = (logit_sum - gold) / (vocab - 1)
    return log_total - (1 - smoothing) * gold - smoothing * others, log_total - gold
