"""The paper's parts, and those that `norm` and `pre_norm` choose. They use a user's seams."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.attention import MultiHeadAttention
from attn_research.layers.cache import Cache
from attn_research.layers.config import (
    FFN,
    Activation,
    BlockConfig,
    Features,
    Layer,
    Mixer,
    Normaliser,
    Sublayer,
    Wire,
    Wiring,
)
from attn_research.layers.dropout import Dropout
from attn_research.layers.products import product

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


@dataclass(frozen=True)
class Attention(Mixer):
    """Section 3.2: multi-head self-attention.

    Examples:
        >>> config = ModelConfig(mixer=Attention())  # as an empty slot is
    """

    def build(self, layer: Layer) -> nn.Module:
        return MultiHeadAttention.of(layer)

    def empty_state(self, layer: Layer, *, batch: int, length: int) -> Cache:
        config = layer.config
        sizes = {"heads": config.kv_heads or config.heads, "d_k": config.d_k, "d_v": config.d_v}
        return Cache.empty(batch=batch, length=length, dtype=layer.dtype, **sizes)


class FeedForward(nn.Module, kw_only=True):
    """Equation 2: FFN(x) = max(0, x W_1 + b_1) W_2 + b_2.

    Args:
        d_ff: The hidden width.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether a second projection multiplies the hidden layer.
        biases: Whether the projections have them.
        dropout: The rate on the hidden layer.
        dtype: For matrix products.

    Examples:
        >>> x = jnp.ones((1, 5, 8))
        >>> params = jax.eval_shape(FeedForward(d_ff=32).init, jax.random.key(0), x)
        >>> params["params"]["hidden"]["kernel"].shape
        (8, 32)
    """

    d_ff: int
    activation: Activation = "relu"
    gated: bool = False
    biases: bool = True
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Features, *, train: bool = False) -> Features:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation {self.activation!r} is not one of {list(_ACTIVATIONS)}")
        dense = functools.partial(
            nn.Dense,
            use_bias=self.biases,
            kernel_init=nn.initializers.xavier_uniform(),
            dtype=self.dtype,
            dot_general=product,
        )
        hidden = _ACTIVATIONS[self.activation](dense(self.d_ff, name="hidden")(x))
        if self.gated:
            hidden *= dense(self.d_ff, name="gate")(x)
        return dense(x.shape[-1], name="out")(Dropout(self.dropout)(hidden, train=train))


@dataclass(frozen=True)
class PositionWise(FFN):
    """Section 3.3, with the config's `activation` and `gated`.

    Examples:
        >>> config = ModelConfig(feed_forward=PositionWise(), activation="gelu")
    """

    def build(self, layer: Layer) -> nn.Module:
        config = layer.config
        return FeedForward(
            d_ff=config.d_ff,
            activation=config.activation,
            gated=config.gated,
            biases=config.biases,
            dropout=config.activation_dropout,
            dtype=layer.dtype,
        )


@dataclass(frozen=True)
class LayerNorm(Normaliser):
    """Ba et al. 2016: γ · (x - mean) / deviation + β.

    Examples:
        >>> config = ModelConfig(normaliser=LayerNorm())  # as an empty slot is
    """

    def build(self, layer: Layer) -> nn.Module:
        config = layer.config
        return nn.LayerNorm(epsilon=config.norm_epsilon, use_bias=config.biases, dtype=jnp.float32)


@dataclass(frozen=True)
class RMSNorm(Normaliser):
    """Zhang and Sennrich 2019: LayerNorm with no mean and no bias.

    Examples:
        >>> config = ModelConfig(normaliser=RMSNorm())  # as norm="rms" is
    """

    def build(self, layer: Layer) -> nn.Module:
        return nn.RMSNorm(epsilon=layer.config.norm_epsilon, dtype=jnp.float32)


@dataclass(frozen=True)
class PostNorm(Wiring):
    """Sections 3.1 and 5.4: LayerNorm(x + Dropout(Sublayer(x))).

    Examples:
        >>> config = ModelConfig(wiring=PostNorm())  # as an empty slot is
    """

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = f.norm(x + f.dropout(f(x)))
            return x

        return wire


@dataclass(frozen=True)
class PreNorm(Wiring):
    """Xiong et al. 2020: x + Dropout(Sublayer(LayerNorm(x))).

    Examples:
        >>> config = ModelConfig(wiring=PreNorm())  # as pre_norm=True is
    """

    final_norm = True

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = x + f.dropout(f(f.norm(x)))
            return x

        return wire


def normaliser_of(config: BlockConfig) -> Normaliser:
    return config.normaliser or (RMSNorm() if config.norm == "rms" else LayerNorm())


def wiring_of(config: BlockConfig) -> Wiring:
    return config.wiring or (PreNorm() if config.pre_norm else PostNorm())
