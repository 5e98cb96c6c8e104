"""Norms, ways to join a block's sublayers, and the first weights that go with deep stacks.

In every wiring, dropout falls on each sublayer's output, as in the paper.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from attn_research.layers.model_config import Initialisation, ModelConfig, Weight
from attn_research.layers.slots import (
    Features,
    Layer,
    Normaliser,
    Sublayer,
    Transform,
    Wire,
    Wiring,
)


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
        attention_alpha: Where it starts in the norms of attention. None is `alpha`.

    Examples:
        >>> config = ModelConfig(pre_norm=True, normaliser=DynamicTanh())
    """

    alpha: float = 0.5
    attention_alpha: float | None = None

    def build(self, layer: Layer) -> nn.Module:
        return _DynamicTanh(self, layer.config.biases)


class _DynamicTanh(nn.Module):
    part: DynamicTanh
    biases: bool

    @nn.compact
    def __call__(self, x: Features) -> Features:
        start = self.part.alpha
        if self.part.attention_alpha is not None and "attention" in (self.name or ""):
            start = self.part.attention_alpha
        alpha = self.param("alpha", nn.initializers.constant(start), (1,))
        y = self.param("scale", nn.initializers.ones, x.shape[-1:]) * jnp.tanh(alpha * x)
        return y + self.param("bias", nn.initializers.zeros, x.shape[-1:]) if self.biases else y


@dataclass(frozen=True)
class Sandwich(Wiring):
    """Ding et al. 2021: x + Norm(f(Norm(x))).

    Examples:
        >>> config = ModelConfig(wiring=Sandwich())
    """

    final_norm = True

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = x + f.dropout(f.second_norm(f(f.norm(x))))
            return x

        return wire


@dataclass(frozen=True)
class SublayerNorm(Wiring):
    """OLMo 2, 2024: x + Norm(f(x)).

    Examples:
        >>> config = ModelConfig(wiring=SublayerNorm(), norm="rms")
    """

    final_norm = True

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = x + f.dropout(f.norm(f(x)))
            return x

        return wire


@dataclass(frozen=True)
class Parallel(Wiring):
    """Wang and Komatsuzaki 2021: x + Attention(Norm(x)) + FFN(Norm(x)), with one norm.

    Examples:
        >>> config = ModelConfig(wiring=Parallel())
    """

    final_norm = True

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            normed = sublayers[0].norm(x)
            for f in sublayers:
                x = x + f.dropout(f(normed))
            return x

        return wire


@dataclass(frozen=True)
class ReZero(Wiring):
    """Bachlechner et al. 2020: x + αf(x), with no norm and one α a layer that starts at 0.

    Examples:
        >>> config = ModelConfig(wiring=ReZero())
    """

    def build(self, layer: Layer) -> nn.Module:
        return _ReZero()


class _ReZero(nn.Module):
    @nn.compact
    def __call__(self, x: Features, sublayers: Sequence[Sublayer]) -> Features:
        alpha = self.param("alpha", nn.initializers.zeros, (1,))
        for f in sublayers:
            x = x + alpha * f.dropout(f(x))
        return x


def deep_norm_constants(depths: dict[str, int], stack: str) -> tuple[float, float]:
    """α and β, from Figure 2 of Wang et al. 2022."""
    if len(depths) == 1:
        return (2 * depths[stack]) ** (1 / 4), (8 * depths[stack]) ** (-1 / 4)
    n, m = depths["encoder"], depths["decoder"]
    if stack == "encoder":
        return 0.81 * (n**4 * m) ** (1 / 16), 0.87 * (n**4 * m) ** (-1 / 16)
    return (3 * m) ** (1 / 4), (12 * m) ** (-1 / 4)


@dataclass(frozen=True)
class DeepNorm(Wiring):
    """Wang et al. 2022: Norm(αx + f(x)), with α set by the depth. It goes with `DeepNormInit`.

    Examples:
        >>> config = ModelConfig(layers=100, wiring=DeepNorm(), initialisation=DeepNormInit())
    """

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            depths, stack = {"decoder": layer.layers}, "decoder"
            if isinstance(layer.config, ModelConfig) and not layer.config.decoder_only:
                has_memory = any(f.name == "cross_attention" for f in sublayers)
                depths, stack = layer.config.depths, "decoder" if has_memory else "encoder"
            alpha, _ = deep_norm_constants(depths, stack)
            for f in sublayers:
                x = f.norm(alpha * x + f.dropout(f(x)))
            return x

        return wire


def _stack_of(path: str) -> str:
    """What follows the decoder, such as an extra head, goes by the decoder's depth."""
    return "encoder" if path.startswith("encoder/") else "decoder"


@dataclass(frozen=True)
class DepthScaled(Initialisation):
    """Radford et al. 2019: what writes to the residual stream is divided by √(such sublayers).

    Examples:
        >>> config = ModelConfig(pre_norm=True, initialisation=DepthScaled())
    """

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        if not path.endswith("/out/kernel"):
            return usual
        stack = _stack_of(path)
        in_a_block = 3 if stack == "decoder" and not config.decoder_only else 2
        return usual / (in_a_block * config.depths[stack]) ** 0.5


@dataclass(frozen=True)
class DeepNormInit(Initialisation):
    """Wang et al. 2022: the value, output and feed-forward matrices are multiplied by β.

    Examples:
        >>> config = ModelConfig(wiring=DeepNorm(), initialisation=DeepNormInit())
    """

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        if not re.search(r"/(value|out|hidden|gate)/kernel$", path):
            return usual
        return usual * deep_norm_constants(config.depths, _stack_of(path))[1]
