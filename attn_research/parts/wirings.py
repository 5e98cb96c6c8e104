"""Ways to join a block's sublayers. Dropout falls on each sublayer's output, as in the paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn

from attn_research.layers.model_config import ModelConfig
from attn_research.layers.slots import Features, Layer, Sublayer, Wire, Wiring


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
