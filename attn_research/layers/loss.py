"""Cross-entropy with label smoothing, section 5.4."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from attn_research.layers.model_config import Logits
from attn_research.layers.places import Places
from attn_research.layers.products import log_total
from attn_research.layers.slots import Features

PerToken = Float[Array, "batch length"]
Labels = Int[Array, "batch length"]


class Loss(abc.ABC):
    """What training minimises. Held-out perplexity never depends on it.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Brier(Loss):
        ...     def per_token(self, logits, labels, *, smoothing):
        ...         gold = nn.one_hot(labels, logits.shape[-1])
        ...         return jnp.square(nn.softmax(logits) - gold).sum(-1)
        >>> config = TrainConfig(loss=Brier(), label_smoothing=0.0)
    """

    @abc.abstractmethod
    def per_token(self, logits: Logits, labels: Labels, *, smoothing: float) -> PerToken:
        """`smoothing` is the config's `label_smoothing`."""

    def total(
        self,
        logits: Logits,
        labels: Labels,
        weights: PerToken,
        terms: Mapping[str, Float[Array, ""]],
        *,
        smoothing: float,
    ) -> Float[Array, ""]:
        """A sum over tokens, as are the parts' `terms`. Training divides it by their number."""
        own = (self.per_token(logits, labels, smoothing=smoothing) * weights).sum()
        return own + sum(terms.values())


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Section 5.4: the gold token gets 1 - ε of the target, and each other ε / (V - 1).

    Examples:
        >>> config = TrainConfig(loss=CrossEntropy(), label_smoothing=0.1)  # as an empty slot is
    """

    def per_token(self, logits: Logits, labels: Labels, *, smoothing: float) -> PerToken:
        return cross_entropy(logits, labels, smoothing)[0]


@dataclass(frozen=True, eq=False)
class Targets:
    """What an extra head is to predict.

    Args:
        labels: At each position, the token that follows it.
        weights: 1 where the label counts, and else 0.
        places: Of the positions.
        embed: From token ids to the model's embeddings of them.
        cross_entropy: From features and labels to each token's loss, through the model's output.

    Examples:
        >>> labels = jnp.array([[5, 6, 7]])
        >>> later = Targets(labels, jnp.ones((1, 3)), Places.of(labels), None, None).ahead(1)
        >>> print(later.labels[0, :2], later.weights[0])
        [6 7] [1. 1. 0.]
    """

    labels: Labels
    weights: PerToken
    places: Places
    embed: Callable[[Labels], Features]
    cross_entropy: Callable[[Features, Labels], PerToken]

    def ahead(self, steps: int) -> "Targets":
        """The labels of so many positions later. Past an example's end they have no weight."""
        if steps < 0:
            raise ValueError(f"steps must not be negative, not {steps}")
        labels, weights, segments = (
            jnp.pad(x, [(0, 0), (0, steps)])[:, steps:]
            for x in (self.labels, self.weights, self.places.segments)
        )
        weights *= self.weights * (segments == self.places.segments)
        return dataclasses.replace(self, labels=labels, weights=weights)

    def loss(self, features: Features) -> PerToken:
        """The cross-entropy of these labels, and 0 where they have no weight."""
        return self.cross_entropy(features, self.labels) * self.weights


def cross_entropy(
    logits: Float[Array, "batch length vocab"],
    labels: Int[Array, "batch length"],
    smoothing: float | Float[Array, ""] = 0.0,
) -> tuple[PerToken, PerToken]:
    """Smoothed and unsmoothed."""
    vocab, logits = logits.shape[-1], logits.astype(jnp.float32)
    # Beside logits of 1e9, the log of the softmax's sum would round away and leave a loss of 0.
    logits -= jax.lax.stop_gradient(logits.max(-1, keepdims=True))
    gold = jnp.where(labels[..., None] == jnp.arange(vocab), logits, 0).sum(-1)
    return _smooth(jax.nn.logsumexp(logits, axis=-1), gold, logits.sum(-1), vocab, smoothing)


def cross_entropy_of_features(
    features: Float[Array, "batch length d_model"],
    output: Float[Array, "vocab d_model"],
    labels: Labels,
    smoothing: float | Float[Array, ""],
) -> tuple[PerToken, PerToken]:
    """`cross_entropy(features @ output.T, ...)`, in which only the log-sum needs all the logits."""
    total = log_total(features.reshape(labels.size, -1), output).reshape(labels.shape)
    features, output = features.astype(jnp.float32), output.astype(jnp.float32)
    gold, logit_sum = (features * output[labels]).sum(-1), (features * output.sum(0)).sum(-1)
    return _smooth(total, gold, logit_sum, len(output), smoothing)


def _smooth(
    log_total: PerToken,
    gold: PerToken,
    logit_sum: PerToken,
    vocab: int,
    smoothing: float | Float[Array, ""],
) -> tuple[PerToken, PerToken]:
    """The gold token gets 1 - ε of the target, and each of the others ε / (V - 1)."""
    others = jnp.where(smoothing > 0, (logit_sum - gold) / (vocab - 1), 0)  # a logit may be -inf
    return log_total - (1 - smoothing) * gold - smoothing * others, log_total - gold
