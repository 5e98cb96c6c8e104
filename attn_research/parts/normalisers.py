"""What can stand in LayerNorm's place, besides RMSNorm."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp

from attn_research.layers.slots import Features, Layer, Normaliser, Transform


@dataclass(frozen=True)
class NoNorm(Normaliser):
    """x itself.

    Examples:
        >>> config = ModelConfig(normaliser=NoNorm())
    """

    def build(self, layer: Layer) -> Transform:
        return lambda x: x


@dataclass(frozen=True)
class DynamicTanh(Normaliser):
    """Zhu et al. 2025: γ · tanh(αx) + β, with one learned α.

    Args:
        alpha: Where α starts.

    Examples:
        >>> config = ModelConfig(pre_norm=True, normaliser=DynamicTanh())
    """

    alpha: float = 0.5

    def build(self, layer: Layer) -> nn.Module:
        return _DynamicTanh(self.alpha, layer.config.biases)


class _DynamicTanh(nn.Module):
    alpha: float
    biases: bool

    @nn.compact
    def __call__(self, x: Features) -> Features:
        alpha = self.param("alpha", nn.initializers.constant(self.alpha), (1,))
        y = self.param("scale", nn.initializers.ones, x.shape[-1:]) * jnp.tanh(alpha * x)
        return y + self.param("bias", nn.initializers.zeros, x.shape[-1:]) if self.biases else y
