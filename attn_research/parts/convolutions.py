"""Short causal convolutions that are added to what they read: x + conv(x), feature by feature.

The three parts together are the Canon layers of Allen-Zhu 2025, at his places A to D.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from attn_research.layers import FeedForward, Places, Sizes
from attn_research.layers.changes import AttentionChange, Heads, Shared
from attn_research.layers.learnable import Params
from attn_research.layers.past import carry, offer
from attn_research.layers.recurrence import convolve
from attn_research.layers.shorthand import BASES_NETWORK, PreNorm
from attn_research.layers.slots import FFN, BlockSettings, Features, Layer, Sublayer, Wiring
from attn_research.layers.sublayers import PositionWise, split


def _drawn(key: PRNGKeyArray, taps: int, features: int) -> Float[Array, "taps features"]:
    """As PyTorch draws a convolution's weights, which the paper relies on."""
    return jax.random.uniform(key, (taps, features), minval=-1, maxval=1) / taps**0.5


def _with_own_taps(module: nn.Module, name: str, count: int, x: Features, places: Places) -> Any:
    taps = module.param(f"{name}_taps", _drawn, count, x.shape[-1])
    return (x + convolve(x, taps, places)).astype(x.dtype)


def _check_taps(taps: int) -> None:
    if taps < 1:
        raise ValueError(f"taps must be at least 1, not {taps}")


@dataclass(frozen=True)
class ConvolvedHeads(AttentionChange):
    """k + conv(k) and v + conv(v), as in Inkling. With the queries too it is Canon-B.

    Args:
        taps: How many positions a convolution reads, its own among them.
        with_queries: Whether they get one too.

    Examples:
        >>> config = ModelConfig(attention=(ConvolvedHeads(), QKNorm()))
    """

    taps: int = 4
    with_queries: bool = False

    def __post_init__(self) -> None:
        _check_taps(self.taps)

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        kv_heads = sizes.kv_heads or sizes.heads
        widths = {"key_taps": kv_heads * sizes.d_k, "value_taps": kv_heads * sizes.d_v}
        widths |= {"query_taps": sizes.heads * sizes.d_k} if self.with_queries else {}
        keys = dict(zip(widths, jax.random.split(key, len(widths)), strict=True))
        return {name: _drawn(keys[name], self.taps, width) for name, width in widths.items()}

    def queries(self, params: Params, q: Heads, places: Any = None) -> Heads:
        if not self.with_queries:
            return carry(lambda state: (q, state), ())
        return self._convolved(q, params["query_taps"], places)

    def keys(self, params: Params, k: Heads, places: Any = None) -> Heads:
        return self._convolved(k, params["key_taps"], places)

    def values(self, params: Params, v: Heads, shared: Shared, places: Any = None) -> Heads:
        return self._convolved(v, params["value_taps"], places)

    def _convolved(self, heads: Heads, taps: Array, places: Places) -> Heads:
        x = heads.swapaxes(1, 2).reshape(*places.segments.shape, -1)
        return split(x + convolve(x, taps, places), heads.shape[-1])


@dataclass(frozen=True)
class ConvolvedInputs(Wiring):
    """Canon-A and Canon-C: self-attention and the feed-forward network read x + conv(x).

    Args:
        wiring: What joins them. If it puts a norm first, the convolution follows that.
        taps: How many positions a convolution reads, its own among them.

    Examples:
        >>> config = ModelConfig(wiring=ConvolvedInputs(PostNorm()))
    """

    wiring: Wiring = PreNorm()
    taps: int = 4

    def __post_init__(self) -> None:
        _check_taps(self.taps)

    @property
    def final_norm(self) -> bool:  # type: ignore[override]
        return self.wiring.final_norm

    def check(self, config: BlockSettings) -> None:
        self.wiring.check(config)

    def build(self, layer: Layer) -> nn.Module:
        return _ConvolvedInputs(layer, self)


class _ConvolvedInputs(nn.Module):
    layer: Layer
    part: ConvolvedInputs

    @nn.compact
    def __call__(
        self,
        x: Features,
        sublayers: Sequence[Sublayer],
        places: Places,
        shared: Shared,
        train: bool,
    ) -> Features:
        def convolved(f: Sublayer) -> Sublayer:
            def function(x: Features) -> Features:
                return f(_with_own_taps(self, f.name, self.part.taps, x, places))

            return f if f.name == "cross_attention" else dataclasses.replace(f, function=function)

        wire, changed = self.part.wiring.build(self.layer), list(map(convolved, sublayers))
        y = offer(wire, x, changed, places=places, shared=shared, train=train)
        return carry(lambda state: (y, state), ())  # the convolutions have carried their own


@dataclass(frozen=True)
class ConvolvedHidden(FFN):
    """Canon-D: each projection h to the hidden width becomes h + conv(h), before the activation.

    Args:
        network: A `PositionWise`. By default it has the activation of the config that is changed.
        taps: How many positions a convolution reads, its own among them.

    Examples:
        >>> config = ModelConfig(feed_forward=ConvolvedHidden(PositionWise("silu", gated=True)))
    """

    network: FFN = BASES_NETWORK
    taps: int = 4

    def __post_init__(self) -> None:
        _check_taps(self.taps)
        if type(self.network) is not PositionWise:
            raise ValueError(f"network must be a PositionWise, not {self.network}")

    def build(self, layer: Layer) -> nn.Module:
        config, network = layer.config, vars(self.network)
        sizes: Any = {
            "d_ff": config.d_ff,
            "biases": config.biases,
            "dropout": config.activation_dropout,
        }
        return _ConvolvedHidden(**network | sizes, dtype=layer.dtype, taps=self.taps)


class _ConvolvedHidden(FeedForward, kw_only=True):
    taps: int

    @nn.compact
    def __call__(self, x: Features, places: Any = None, *, train: bool = False) -> Features:
        return self._run(x, train, lambda name, h: _with_own_taps(self, name, self.taps, h, places))
