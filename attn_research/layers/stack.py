"""Stacks of blocks over any `[batch, length, d_model]` array."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.attention import Memory
from attn_research.layers.block import Block
from attn_research.layers.cache import KeyValues
from attn_research.layers.calling import empty_state
from attn_research.layers.changes import Shared
from attn_research.layers.config import BlockConfig, Features, Layer, LayerOverride, layer_config
from attn_research.layers.dropout import Dropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.logs import is_logging, log_diagnostic
from attn_research.layers.masks import Bidirectional, Causal, Mask
from attn_research.layers.paper import normaliser_of, wiring_of
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import Positions, Sinusoidal
from attn_research.layers.variant import Params, Sizes, declare_params


class Stack(nn.Module, kw_only=True):
    """Positions, dropout, then `layers` blocks, and a further norm if the wiring asks for one."""

    config: BlockConfig
    layers: int
    mask: Mask
    positions: Positions = Sinusoidal()
    kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        config, causal = self.config, self.mask.reach()[0] >= 0
        if len(config.pattern) > self.layers:
            raise ValueError(f"pattern has {len(config.pattern)} entries for {self.layers} layers")
        sizes = Sizes(config.d_model, config.heads, config.d_k, config.d_v, causal)
        self.position_params = declare_params(self, "position_table", self.positions, sizes)
        layers = [self._layer(index, dict(self.position_params)) for index in range(self.layers)]
        self.blocks = [Block(cross_kernel=self.cross_kernel, **vars(layer)) for layer in layers]
        self.dropout = Dropout(config.dropout)
        last = self._layer(max(0, self.layers - 1), None)
        ends_in_norm = wiring_of(config).final_norm
        self.final_norm = normaliser_of(config).build(last) if ends_in_norm else lambda x: x

    def __call__(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        train: bool = False,
    ) -> Features:
        """`places` marks padding and packed examples; `train` needs a "dropout" key in `rngs`."""
        places = places_for(x, places)

        def apply(block: Block, x: Any, memory: Any, shared: Shared) -> tuple[Features, Shared]:
            seen = {"memory": memory, "memory_places": memory_places, "shared": dict(shared)}
            return block(x, places, **seen, train=train), seen["shared"]

        shared: Shared = {}
        x = self.dropout(self._place(x, places), train=train)
        for index, block in enumerate(self.blocks):
            x, shared = (nn.remat(apply) if self.remat else apply)(block, x, memory, shared)
            if is_logging(self):
                real = places.segments != 0
                square = (jnp.square(x).mean(-1) * real).sum(-1) / real.sum(-1).clip(1)
                log_diagnostic(self, f"activation/{self.name}.{index}", jnp.sqrt(square))
        return self.final_norm(x)

    @nn.nowrap
    def _layer(self, index: int, position_params: Params | None) -> Layer:
        """After the pattern's entry for it."""
        config = self.config
        own = config.pattern[index % len(config.pattern)] if config.pattern else LayerOverride()
        return Layer(
            config=layer_config(config, own) if config.pattern else config,
            index=index,
            layers=self.layers,
            mask=self.mask if own.mask is None else self.mask & own.mask,
            positions=own.positions or self.positions,
            position_params=position_params if own.positions is None else None,
            kernel=own.kernel or self.kernel,
            dtype=self.dtype,
        )

    def _place(self, x: Features, places: Places) -> Features:
        if x.shape[-1] != self.config.d_model:
            raise ValueError(f"the input has {x.shape[-1]} features, not {self.config.d_model}")
        # The residual stream stays in float32; `dtype` is for the matrix products.
        x = x.astype(jnp.float32)
        return self.positions.embed(dict(self.position_params), x, places.positions)


class Encoder(Stack, kw_only=True):
    """A stack that sees its whole input.

    Args:
        config: Each block's sizes and parts.
        layers: How many blocks there are.
        mask: Of self-attention.
        positions: The scheme, whose parameters the blocks share.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention, if it is called with a `memory`.
        dtype: For matrix products. The residual stream stays in float32.
        remat: Whether the backward pass recomputes each block.

    Examples:
        >>> encoder = Encoder(config=BlockConfig(d_model=16), layers=1, positions=Rotary())
        >>> x = jnp.ones((1, 5, 16))
        >>> jax.eval_shape(encoder.init_with_output, jax.random.key(0), x)[0].shape
        (1, 5, 16)
    """

    mask: Mask = Bidirectional()


class Decoder(Stack, kw_only=True):
    """A causal stack, which can also run a few positions at a time from a cache.

    Args:
        config: Each block's sizes and parts.
        layers: How many blocks there are.
        mask: Of self-attention. It replaces `Causal()`, so write `Causal() & Window(8)`.
        positions: The scheme, whose parameters the blocks share.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention, if it is called with a `memory`.
        dtype: For matrix products. The residual stream stays in float32.
        remat: Whether the backward pass recomputes each block.

    Examples:
        >>> decoder = Decoder(config=BlockConfig(heads=2, d_k=4, d_v=4), layers=3)
        >>> [cache.keys.shape for cache in decoder.empty_cache(batch=1, length=8)]
        [(1, 2, 8, 4), (1, 2, 8, 4), (1, 2, 8, 4)]
    """

    mask: Mask = Causal()

    @nn.nowrap
    def empty_cache(self, *, batch: int, length: int) -> tuple[Any, ...]:
        """Each layer's state: for attention, a `Cache`."""
        layers = (self._layer(index, None) for index in range(self.layers))
        return tuple(empty_state(layer, batch=batch, length=length) for layer in layers)

    def project_memory(self, memory: Memory, places: Places | None = None) -> tuple[KeyValues, ...]:
        """Each layer's keys and values for cross-attention, computed once for all steps."""
        places = places_for(memory, places)
        return tuple(block.cross_attention.project(memory, places) for block in self.blocks)

    def extend(
        self,
        x: Features,
        places: Places,
        cache: tuple[Any, ...],
        memory: tuple[KeyValues, ...] | None = None,
    ) -> tuple[Features, tuple[Any, ...]]:
        """The output for new positions only, and the cache with them in it."""
        shared: Shared = {}
        x, extended = self._place(x, places_for(x, places)), []
        for index, block in enumerate(self.blocks):
            source = memory[index] if memory else None
            x, past = block.extend(x, places, cache[index], source, shared=shared)
            extended.append(past)
        return self.final_norm(x), tuple(extended)
