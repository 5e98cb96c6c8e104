"""The one block that serves encoders, decoders and language models."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.attention import Memory, MultiHeadAttention, Sequence
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.dropout import Dropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.variant import Params

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    """The defaults are the paper's base model."""

    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    d_k: int = 64
    d_v: int = 64
    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    temperature: float | None = None
    activation: Activation = "relu"
    gated: bool = False
    biases: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = 1e-6
    pre_norm: bool = False

    def __post_init__(self) -> None:
        for name in ("d_model", "d_ff", "heads", "d_k", "d_v", "norm_epsilon", "temperature"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
        if self.norm not in ("layer", "rms"):
            raise ValueError(f"norm must be 'layer' or 'rms', not {self.norm!r}")


def make_norm(config: BlockConfig) -> nn.Module:
    if config.norm == "rms":
        return nn.RMSNorm(epsilon=config.norm_epsilon, dtype=jnp.float32)
    return nn.LayerNorm(epsilon=config.norm_epsilon, use_bias=config.biases, dtype=jnp.float32)


class FeedForward(nn.Module, kw_only=True):
    """Equation 2: FFN(x) = max(0, x W_1 + b_1) W_2 + b_2."""

    d_ff: int
    activation: Activation = "relu"
    gated: bool = False
    biases: bool = True
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Sequence, *, train: bool = False) -> Sequence:
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation {self.activation!r} is not one of {list(_ACTIVATIONS)}")
        xavier = nn.initializers.xavier_uniform()
        dense = functools.partial(
            nn.Dense, use_bias=self.biases, kernel_init=xavier, dtype=self.dtype
        )
        hidden = _ACTIVATIONS[self.activation](dense(self.d_ff, name="hidden")(x))
        if self.gated:
            hidden *= dense(self.d_ff, name="gate")(x)
        return dense(x.shape[-1], name="out")(Dropout(self.dropout)(hidden, train=train))


class Block(nn.Module, kw_only=True):
    """Self-attention, cross-attention if there is a memory, then the feed-forward network."""

    config: BlockConfig
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    position_params: Params | None = None
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        attention = functools.partial(
            MultiHeadAttention,
            d_model=config.d_model,
            heads=config.heads,
            d_k=config.d_k,
            d_v=config.d_v,
            temperature=config.temperature,
            dropout=config.attention_dropout,
            biases=config.biases,
            dtype=self.dtype,
        )
        self.self_attention = attention(
            mask=self.mask,
            positions=self.positions,
            kernel=self.kernel,
            position_params=self.position_params,
        )
        self.cross_attention = attention(kernel=self.cross_kernel)
        self.feed_forward = FeedForward(
            d_ff=config.d_ff,
            activation=config.activation,
            gated=config.gated,
            biases=config.biases,
            dropout=config.activation_dropout,
            dtype=self.dtype,
        )
        self.self_attention_norm = make_norm(config)
        self.cross_attention_norm = make_norm(config)
        self.feed_forward_norm = make_norm(config)
        self.dropout = Dropout(config.dropout)

    def __call__(
        self,
        x: Sequence,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        train: bool = False,
    ) -> Sequence:
        places = places_for(x, places)
        attend = functools.partial(self.self_attention, places=places, train=train)
        x = self._sublayer(x, attend, self.self_attention_norm, train)
        if memory is not None:
            attend = functools.partial(
                self.cross_attention,
                places=places,
                memory=memory,
                memory_places=memory_places,
                train=train,
            )
            x = self._sublayer(x, attend, self.cross_attention_norm, train)
        feed_forward = functools.partial(self.feed_forward, train=train)
        return self._sublayer(x, feed_forward, self.feed_forward_norm, train)

    def extend(
        self, x: Sequence, places: Places, cache: Cache, memory: KeyValues | None = None
    ) -> tuple[Sequence, Cache]:
        """The same block for new positions only, given the past and the projected memory."""

        def attend_to_past(x: Sequence) -> Sequence:
            nonlocal cache
            x, cache = self.self_attention.extend(x, places, cache)
            return x

        x = self._sublayer(x, attend_to_past, self.self_attention_norm, False)
        if memory is not None:
            attend = functools.partial(
                self.cross_attention.attend, places=places, source=memory, cached=True
            )
            x = self._sublayer(x, attend, self.cross_attention_norm, False)
        return self._sublayer(x, self.feed_forward, self.feed_forward_norm, False), cache

    def _sublayer(
        self, x: Sequence, sublayer: Callable[[Sequence], Sequence], norm: nn.Module, train: bool
    ) -> Sequence:
        """Sections 3.1 and 5.4: LayerNorm(x + Dropout(Sublayer(x)))."""
        if self.config.pre_norm:
            return x + self.dropout(sublayer(norm(x)), train=train)
        return norm(x + self.dropout(sublayer(x), train=train))
