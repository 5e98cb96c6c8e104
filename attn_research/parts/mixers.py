"""What can stand in self-attention's place."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from attn_research.layers import MultiHeadAttention, Places
from attn_research.layers.attention import Keys, Values
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import Heads, Shared
from attn_research.layers.products import batch_product, solve_lower
from attn_research.layers.recurrence import delays, recur, starts
from attn_research.layers.slots import BlockSettings, Features, Layer, Mixer
from attn_research.layers.sublayers import split


@dataclass(frozen=True)
class LatentAttention(Mixer):
    """DeepSeek-V2, 2024: keys and values come from one small latent a position.

    Each key ends in d_k / 2 features that skip the latent, serve all heads, and alone are rotated.

    Args:
        share: The latent has `share` × d_model features.
        on_top: Whether those are added to a head's own d_k, as in DeepSeek's models, or are half
            of it.

    Examples:
        >>> config = ModelConfig(mixer=LatentAttention(0.25, on_top=True), positions=Rotary())
        >>> config.mixer.rank(config)
        128
    """

    share: float = 0.5
    on_top: bool = False

    def check(self, config: BlockSettings) -> None:
        if self.rank(config) < 1:
            raise ValueError(f"a share of {self.share} leaves the latent no features")
        if config.d_k % 4:
            raise ValueError(f"d_k must be a multiple of 4 for latent attention, not {config.d_k}")

    def rank(self, config: BlockSettings) -> int:
        return round(self.share * config.d_model)

    def build(self, layer: Layer) -> nn.Module:
        d_k, rank = layer.config.d_k, self.rank(layer.config)
        own = d_k if self.on_top else d_k // 2
        return _Latent.of(
            layer, layer=layer, rank=rank, own=own, d_k=own + d_k // 2, kv_heads=None, changes=()
        )

    def empty_state(self, layer: Layer, *, batch: int, length: int) -> Cache:
        widths = {"d_k": layer.config.d_k // 2, "d_v": self.rank(layer.config)}
        return Cache.empty(batch=batch, length=length, heads=1, dtype=layer.dtype, **widths)


class _Latent(MultiHeadAttention, kw_only=True):
    layer: Layer
    rank: int
    own: int  # of d_k, the features that are a head's own

    def setup(self) -> None:
        super().setup()
        self.down = self.layer.dense(self.rank + self.d_k - self.own)
        self.latent_norm = nn.RMSNorm(epsilon=self.layer.config.norm_epsilon, dtype=self.dtype)
        self.up = self.layer.dense(self.heads * (self.own + self.d_v), use_bias=False)

    def queries(self, x: Features, places: Places) -> Heads:
        plain, rotary = jnp.split(split(self.query(x), self.d_k), [self.own], axis=-1)
        return jnp.concatenate([plain, self.rotate(rotary, places)], axis=-1)

    def project(self, x: Features, places: Places, shared: Shared | None = None) -> KeyValues:
        latent, rotary = jnp.split(self.down(x)[:, None], [self.rank], axis=-1)
        return KeyValues(self.rotate(rotary, places), self.latent_norm(latent), places)

    def keys_and_values(self, source: KeyValues) -> tuple[Keys, Values]:
        both = split(self.up(source.values[:, 0]), self.own + self.d_v)
        plain, values = jnp.split(both, [self.own], axis=-1)
        return jnp.concatenate([plain, source.keys.repeat(self.heads, axis=1)], axis=-1), values


Matrix = Float[Array, "batch heads d_k d_v"]
_CHUNK = 16  # positions that the delta rule takes at once


@dataclass(frozen=True)
class GatedDeltaNet(Mixer):
    """Yang et al. 2024: S ← αS + k βᵀ(v - (αS)ᵀk), and the output is Sᵀq.

    It reads from left to right, in an encoder too, and takes no mask, kernel or rotation.

    Args:
        taps: q, k and v first pass a causal convolution over so many positions.

    Examples:
        >>> hybrid = (LayerOverride(mixer=GatedDeltaNet()), LayerOverride())
        >>> config = ModelConfig(decoder_only=True, pattern=hybrid)
    """

    taps: int = 4

    def check(self, config: BlockSettings) -> None:
        if self.taps < 1:
            raise ValueError(f"taps must be at least 1, not {self.taps}")

    def build(self, layer: Layer) -> nn.Module:
        return _GatedDeltaNet(layer, self.taps)

    def empty_state(self, layer: Layer, *, batch: int, length: int) -> Any:
        heads, d_k, d_v = layer.config.heads, layer.config.d_k, layer.config.d_v
        recent = [jnp.zeros((batch, heads * (2 * d_k + d_v))) for _ in range(self.taps - 1)]
        return recent, jnp.zeros((batch, heads, d_k, d_v))


def _read(s: Matrix, k: Float[Array, "batch heads d_k"]) -> Float[Array, "batch heads d_v"]:
    """Sᵀk. As products of vectors it counts as FLOPs, and XLA can still fuse it."""
    return jnp.einsum("bhkv,bhkv->bhv", s, jnp.broadcast_to(k[..., None], s.shape))


def _delta_rule(inputs: Any, s: Matrix) -> tuple[Float[Array, "batch heads d_v"], Matrix]:
    q, k, v, log_alpha, beta = inputs
    s *= jnp.exp(log_alpha)[..., None, None]
    s += jnp.einsum("bhk,bhv->bhkv", k, beta[..., None] * (v - _read(s, k)))
    return _read(s, q), s


def _in_chunks(
    inputs: Any, s: Matrix, places: Places
) -> tuple[Float[Array, "batch length heads d_v"], Matrix]:
    """The same rule by matrix products (section 3.3). Only the state goes from chunk to chunk."""
    rows, length = places.segments.shape

    def chunked(x: Array) -> Array:
        """To `[chunks, batch, heads, chunk, ...]`. The zeros that fill the last are padding."""
        x = jnp.pad(x, [(0, -length % _CHUNK * (axis == 1)) for axis in range(x.ndim)])
        return jnp.moveaxis(x.reshape(rows, -1, _CHUNK, *x.shape[2:]), (1, 2), (0, 3))

    q, k, v, log_alpha, beta = map(chunked, inputs)
    real, example = chunked(places.segments[..., None] != 0), chunked(starts(places)[..., None])
    example, total, beta = example.cumsum(-1), (log_alpha * real).cumsum(-1), beta * real
    # How much is left at position i of what position j wrote, and of the state that came in.
    seen = jnp.tri(_CHUNK, dtype=bool) & (example[..., :, None] == example[..., None, :])
    decay = jnp.exp(jnp.where(seen, total[..., :, None] - total[..., None, :], -jnp.inf))
    kept = (jnp.exp(total) * (example == 0))[..., None]
    overlap = beta[..., None] * batch_product(k, k.mT) * decay
    solved = solve_lower(overlap, beta[..., None] * jnp.concatenate([v, k * kept], -1))

    def step(s: Matrix, chunk: Any) -> tuple[Matrix, Any]:
        u, w, k, kept = chunk
        written = u - batch_product(w, s)
        return s * kept + batch_product(k, written), (s, written)

    left = (k * decay[..., -1, :, None]).mT, kept[..., -1:, :]
    chunks = *jnp.split(solved, [v.shape[-1]], -1), *left
    s, (before, written) = jax.lax.scan(step, s, chunks, unroll=len(q) <= 4)
    y = batch_product(q * kept, before) + batch_product(batch_product(q, k.mT) * decay, written)
    return jnp.moveaxis(y, (0, 3), (1, 2)).reshape(rows, -1, *inputs[2].shape[2:])[:, :length], s


def _unit_length(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6)


class _GatedDeltaNet(nn.Module):
    layer: Layer
    taps: int

    @nn.compact
    def __call__(self, x: Features, places: Places, state: Any) -> tuple[Features, Any]:
        config, dense, (recent, s) = self.layer.config, self.layer.dense, state
        heads, d_k, d_v = config.heads, config.d_k, config.d_v

        def project(name: str, width: int) -> Array:
            return dense(heads * width, name=name, use_bias=False)(x).astype(jnp.float32)

        def by_head(x: Array) -> Array:
            return x.reshape(*x.shape[:2], heads, -1)

        qkv = project("qkv", 2 * d_k + d_v)
        taps = self.param("taps", nn.initializers.lecun_normal(), (self.taps, qkv.shape[-1]))
        earlier, kept = delays(qkv, recent, places)
        mixed = sum(each * tap for each, tap in zip([qkv, *earlier], taps, strict=True))
        q, k, v = map(by_head, jnp.split(nn.silu(mixed), [heads * d_k, 2 * heads * d_k], axis=-1))
        # As in the authors' code, α starts near 1: a rate up to 16 times a step near 0.01.
        log_rate = self.param(
            "log_rate", lambda key: jnp.log(jax.random.uniform(key, (heads,), minval=1, maxval=16))
        )
        step_bias = self.param("step_bias", nn.initializers.constant(-4.6), (heads,))
        log_alpha = -jnp.exp(log_rate) * nn.softplus(project("decay", 1) + step_bias)
        beta = nn.sigmoid(project("strength", 1))
        inputs = _unit_length(q) / d_k**0.5, _unit_length(k), v, log_alpha, beta
        # FLOPs are counted while it initialises, and are those of the rule itself.
        if x.shape[1] < _CHUNK or self.is_initializing():
            y, s = recur(_delta_rule, inputs, s, places)
        else:
            y, s = _in_chunks(inputs, s, places)
        y = nn.RMSNorm(config.norm_epsilon, name="norm")(y) * nn.silu(by_head(project("gate", d_v)))
        return dense(config.d_model, name="out")(y.reshape(*x.shape[:2], -1)), (kept, s)
