"""The one block that serves encoders, decoders and language models."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.attention import Memory, MultiHeadAttention
from attn_research.layers.cache import KeyValues
from attn_research.layers.calling import call, mix
from attn_research.layers.changes import Shared
from attn_research.layers.config import BlockConfig, Features, Layer, Sublayer, Transform
from attn_research.layers.dropout import Dropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.paper import Attention, PositionWise, normaliser_of, wiring_of
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.variant import Params

_SUBLAYERS = ("self_attention", "cross_attention", "feed_forward")


class Block(nn.Module, kw_only=True):
    """Self-attention, cross-attention if there is a memory, then the feed-forward network.

    Args:
        config: Its sizes and parts.
        mask: Of self-attention.
        positions: Of self-attention.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention.
        position_params: Set by a stack, whose layers share them.
        index: Its place in the stack, from 0.
        layers: The stack's depth.
        dtype: For matrix products.

    Examples:
        >>> block = Block(config=BlockConfig(d_model=16))
        >>> list(jax.eval_shape(block.init, jax.random.key(0), jnp.ones((1, 5, 16)))["params"])
        ['feed_forward', 'feed_forward_norm', 'self_attention', 'self_attention_norm']
    """

    config: BlockConfig
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    position_params: Params | None = None
    index: int = 0
    layers: int = 1
    dtype: DTypeLike = jnp.float32

    @property
    def layer(self) -> Layer:
        names = "config index layers mask positions kernel position_params dtype"
        return Layer(**{name: getattr(self, name) for name in names.split()})

    def setup(self) -> None:
        config, layer = self.config, self.layer
        if config.pattern:
            raise ValueError("pattern has no effect on one block; give the config to a stack")
        self.self_attention: Any = (config.mixer or Attention()).build(layer)
        cross = Layer(config=config, index=self.index, kernel=self.cross_kernel, dtype=self.dtype)
        self.cross_attention = MultiHeadAttention.of(cross, kv_heads=None, changes=())
        self.feed_forward = (config.feed_forward or PositionWise()).build(layer)
        for name in _SUBLAYERS:
            setattr(self, f"{name}_norm", normaliser_of(config).build(layer))
            setattr(self, f"{name}_second_norm", normaliser_of(config).build(layer))
        self.wiring = wiring_of(config).build(layer)
        self.dropout = Dropout(config.dropout)

    def __call__(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        shared: Shared | None = None,
        train: bool = False,
    ) -> Features:
        """`places` marks padding and packed examples; `shared` goes from layer to layer."""
        attend = functools.partial(
            self.cross_attention, memory=memory, memory_places=memory_places, train=train
        )
        cross = None if memory is None else attend
        return self._run(x, places_for(x, places), None, cross, shared, train)[0]

    def extend(
        self,
        x: Features,
        places: Places,
        cache: Any,
        memory: KeyValues | None = None,
        *,
        shared: Shared | None = None,
    ) -> tuple[Features, Any]:
        """The same block for new positions only, given the past and the projected memory."""
        attend = self.cross_attention.attend
        cross = None if memory is None else functools.partial(attend, source=memory, cached=True)
        return self._run(x, places, cache, cross, shared, False)

    @nn.nowrap
    def _run(
        self,
        x: Features,
        places: Places,
        state: Any,
        cross: Callable[..., Any] | None,
        shared: Shared | None,
        train: bool,
    ) -> tuple[Features, Any]:
        handed, states = {} if shared is None else shared, []

        def self_attention(x: Features) -> Features:
            y, new = mix(self.self_attention, self.layer, x, places, state, handed, train)
            states.append(new)
            return y

        def feed_forward(x: Features) -> Features:
            return call(self.feed_forward, x, places=places, shared=handed, train=train)

        def sublayer(name: str, function: Transform) -> Sublayer:
            norms = getattr(self, f"{name}_norm"), getattr(self, f"{name}_second_norm")
            return Sublayer(name, function, *norms, functools.partial(self.dropout, train=train))

        sublayers = [sublayer("self_attention", self_attention)]
        if cross is not None:
            sublayers.append(sublayer("cross_attention", functools.partial(cross, places=places)))
        x = self.wiring(x, [*sublayers, sublayer("feed_forward", feed_forward)])
        if state is not None and len(states) > 1:
            raise ValueError("a wiring that calls self-attention twice cannot decode from a cache")
        return x, states[0] if states else state
