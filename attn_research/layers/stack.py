"""Stacks of blocks over any `[batch, length, d_model]` array."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.attention import Memory, Sequence
from attn_research.layers.block import Block, BlockConfig, make_norm
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.dropout import Dropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.masks import Bidirectional, Causal, Mask
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import Positions, Sinusoidal
from attn_research.layers.variant import Sizes, declare_params


class Stack(nn.Module, kw_only=True):
    """Positions, dropout, then `layers` blocks. Only a pre-norm stack ends in a further norm."""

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
        sizes = Sizes(config.d_model, config.heads, config.d_k, config.d_v, causal)
        self.position_params = declare_params(self, "position_table", self.positions, sizes)
        self.blocks = [
            Block(
                config=config,
                mask=self.mask,
                positions=self.positions,
                kernel=self.kernel,
                cross_kernel=self.cross_kernel,
                position_params=self.position_params,
                dtype=self.dtype,
            )
            for _ in range(self.layers)
        ]
        self.dropout = Dropout(config.dropout)
        self.final_norm = make_norm(config)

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

        def apply(block: Block, x: Sequence, memory: Memory | None) -> Sequence:
            return block(x, places, memory=memory, memory_places=memory_places, train=train)

        x = self.dropout(self._place(x, places), train=train)
        for block in self.blocks:
            x = (nn.remat(apply) if self.remat else apply)(block, x, memory)
        return self.final_norm(x) if self.config.pre_norm else x

    def _place(self, x: Sequence, places: Places) -> Sequence:
        if x.shape[-1] != self.config.d_model:
            raise ValueError(f"the input has {x.shape[-1]} features, not {self.config.d_model}")
        # The residual stream stays in float32; `dtype` is for the matrix products.
        x = x.astype(jnp.float32)
        return self.positions.embed(dict(self.position_params), x, places.positions)


class Encoder(Stack, kw_only=True):
    """A stack that sees its whole input."""

    mask: Mask = Bidirectional()


class Decoder(Stack, kw_only=True):
    """A causal stack, which can also run a few positions at a time from a cache."""

    mask: Mask = Causal()

    @nn.nowrap
    def empty_cache(self, *, batch: int, length: int) -> tuple[Cache, ...]:
        config = self.config
        sizes = {"heads": config.heads, "d_k": config.d_k, "d_v": config.d_v}
        return (Cache.empty(batch=batch, length=length, dtype=self.dtype, **sizes),) * self.layers

    def project_memory(self, memory: Memory, places: Places | None = None) -> tuple[KeyValues, ...]:
        """Each layer's keys and values for cross-attention, computed once for all steps."""
        places = places_for(memory, places)
        return tuple(block.cross_attention.project(memory, places) for block in self.blocks)

    def extend(
        self,
        x: Sequence,
        places: Places,
        cache: tuple[Cache, ...],
        memory: tuple[KeyValues, ...] | None = None,
    ) -> tuple[Sequence, tuple[Cache, ...]]:
        x, extended = self._place(x, places_for(x, places)), []
        for layer, block in enumerate(self.blocks):
            x, past = block.extend(x, places, cache[layer], memory[layer] if memory else None)
            extended.append(past)
        return self.final_norm(x) if self.config.pre_norm else x, tuple(extended)
