"""Changes to the logits and to the loss."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from attn_research.layers.model_config import Logits, ModelConfig, Output, Project
from attn_research.layers.slots import Features
from attn_research.text.loss import CrossEntropy, Labels, Loss, PerToken


@dataclass(frozen=True)
class LogitCap(Output):
    """Gemma 2, 2024: the output logits become cap · tanh(logits / cap).

    Args:
        cap: The bound on a logit's size.

    Examples:
        >>> config = ModelConfig(output=LogitCap(cap=15))
    """

    cap: float = 30.0

    def __post_init__(self) -> None:
        if self.cap <= 0:
            raise ValueError(f"cap must be above 0, not {self.cap}")

    def build(self, config: ModelConfig) -> Callable[[Features, Project], Logits]:
        return lambda features, project: self.cap * jnp.tanh(project(features) / self.cap)


@dataclass(frozen=True)
class ZLoss(Loss):
    """Chowdhery et al. 2022: cross-entropy + weight · log² Z, where Z is the softmax's sum.

    Args:
        weight: Of the second term.

    Examples:
        >>> config = TrainConfig(loss=ZLoss(weight=1e-3))
    """

    weight: float = 1e-4

    def __post_init__(self) -> None:
        if self.weight < 0:
            raise ValueError(f"weight must not be negative, not {self.weight}")

    def per_token(self, logits: Logits, labels: Labels, *, smoothing: float) -> PerToken:
        usual = CrossEntropy().per_token(logits, labels, smoothing=smoothing)
        return usual + self.weight * jnp.square(jax.nn.logsumexp(logits, axis=-1))
