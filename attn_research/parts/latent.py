"""Attention whose cache holds one small vector a position."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp

from attn_research.layers import MultiHeadAttention, Places
from attn_research.layers.attention import Keys, Values
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import Heads, Shared
from attn_research.layers.slots import BlockSettings, Features, Layer, Mixer
from attn_research.layers.sublayers import split


@dataclass(frozen=True)
class LatentAttention(Mixer):
    """DeepSeek-V2, 2024: keys and values come from one small latent a position.

    The last half of each key skips the latent, serves all heads, and alone is rotated.

    Args:
        share: The latent has `share` × d_model features.

    Examples:
        >>> config = ModelConfig(mixer=LatentAttention(share=0.25), positions=Rotary())
        >>> config.mixer.rank(config)
        128
    """

    share: float = 0.5

    def check(self, config: BlockSettings) -> None:
        if self.rank(config) < 1:
            raise ValueError(f"a share of {self.share} leaves the latent no features")
        if config.d_k % 4:
            raise ValueError(f"d_k must be a multiple of 4 for latent attention, not {config.d_k}")

    def rank(self, config: BlockSettings) -> int:
        return round(self.share * config.d_model)

    def build(self, layer: Layer) -> nn.Module:
        return _Latent.of(
            layer, layer=layer, rank=self.rank(layer.config), kv_heads=None, changes=()
        )

    def empty_state(self, layer: Layer, *, batch: int, length: int) -> Cache:
        widths = {"d_k": layer.config.d_k // 2, "d_v": self.rank(layer.config)}
        return Cache.empty(batch=batch, length=length, heads=1, dtype=layer.dtype, **widths)


class _Latent(MultiHeadAttention, kw_only=True):
    layer: Layer
    rank: int

    def setup(self) -> None:
        super().setup()
        self.down = self.layer.dense(self.rank + self.d_k // 2)
        self.latent_norm = nn.RMSNorm(epsilon=self.layer.config.norm_epsilon, dtype=self.dtype)
        self.up = self.layer.dense(self.heads * (self.d_k // 2 + self.d_v), use_bias=False)

    def queries(self, x: Features, places: Places) -> Heads:
        plain, rotary = jnp.split(split(self.query(x), self.d_k), 2, axis=-1)
        return jnp.concatenate([plain, self.rotate(rotary, places)], axis=-1)

    def project(self, x: Features, places: Places, shared: Shared | None = None) -> KeyValues:
        latent, rotary = jnp.split(self.down(x)[:, None], [self.rank], axis=-1)
        return KeyValues(self.rotate(rotary, places), self.latent_norm(latent), places)

    def keys_and_values(self, source: KeyValues) -> tuple[Keys, Values]:
        both = split(self.up(source.values[:, 0]), self.d_k // 2 + self.d_v)
        plain, values = jnp.split(both, [self.d_k // 2], axis=-1)
        return jnp.concatenate([plain, source.keys.repeat(self.heads, axis=1)], axis=-1), values
