"""Changes to the logits and the loss."""

from collections.abc import Callable
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp

from attn_research.layers import Block, Places
from attn_research.layers.loss import CrossEntropy, Labels, Loss, PerToken, Targets
from attn_research.layers.model_config import ExtraHead, Logits, ModelConfig, Output, Project
from attn_research.layers.slots import Features, Layer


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


@dataclass(frozen=True)
class MultiTokenPrediction(ExtraHead):
    """DeepSeek-V3, 2024: one more block, which is shown the next token and predicts the one after.

    It reads W [RMSNorm(features); RMSNorm(that token's embedding)], and shares the model's output.

    Args:
        weight: Of its loss.

    Examples:
        >>> config = ModelConfig(extra_heads=(MultiTokenPrediction(weight=0.1),))
    """

    weight: float = 0.3

    def __post_init__(self) -> None:
        if self.weight <= 0:
            raise ValueError(f"weight must be above 0, not {self.weight}")

    def build(self, layer: Layer) -> nn.Module:
        return _MultiTokenPrediction(layer, self.weight)


class _MultiTokenPrediction(nn.Module):
    layer: Layer
    weight: float

    @nn.compact
    def __call__(self, x: Features, targets: Targets, places: Places, train: bool) -> PerToken:
        config, sides = self.layer.config, {"features": x, "token": targets.embed(targets.labels)}
        normed = [nn.RMSNorm(config.norm_epsilon, name=f"{n}_norm")(y) for n, y in sides.items()]
        x = self.layer.dense(config.d_model, name="join")(jnp.concatenate(normed, -1))
        x = Block(**vars(self.layer), name="block")(x.astype(jnp.float32), places, train=train)
        x = nn.RMSNorm(config.norm_epsilon, name="final_norm")(x)
        return self.weight * targets.ahead(1).loss(x)
