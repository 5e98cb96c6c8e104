"""Changes that reach from one layer of a stack to another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from attn_research.layers.changes import Shared
from attn_research.layers.products import batch_product, product
from attn_research.layers.slots import (
    Features,
    InOrder,
    Layer,
    Stacking,
    Sublayer,
    Transform,
    Wiring,
)


@dataclass(frozen=True)
class Looped(Stacking):
    """Dehghani et al. 2019, with a fixed number of turns: the stack is run on its own output.

    Args:
        loops: How often each block is used. The parameters stay, and the FLOPs grow.

    Examples:
        >>> config = ModelConfig(layers=2, stacking=Looped(3))
    """

    loops: int = 2

    def __post_init__(self) -> None:
        if self.loops < 2:
            raise ValueError(f"loops must be at least 2, not {self.loops}")

    def build(self, layer: Layer) -> Callable[..., Any]:
        return lambda x, blocks: InOrder().build(layer)(x, blocks * self.loops)


@dataclass(frozen=True)
class EmbeddingShortcut(Stacking):
    """modded-nanogpt, 2024: a block reads λx + μx₀, where x₀ is the stack's input.

    Each layer learns its own λ from 1, and its own μ from 0.

    Examples:
        >>> config = ModelConfig(pre_norm=True, stacking=EmbeddingShortcut())
    """

    def build(self, layer: Layer) -> nn.Module:
        return _EmbeddingShortcut()


class _EmbeddingShortcut(nn.Module):
    @nn.compact
    def __call__(self, x: Features, blocks: Sequence[Transform]) -> Features:
        first, stream = x, self.param("stream", nn.initializers.ones, (len(blocks),))
        shortcut = self.param("shortcut", nn.initializers.zeros, (len(blocks),))
        for n, block in enumerate(blocks):
            x = block(stream[n] * x + shortcut[n] * first)
        return x


@dataclass(frozen=True)
class HyperConnections(Wiring):
    """Zhu et al. 2024, the dynamic form: H ← A_rᵀH + Bᵀ f(Norm(A_mᵀH)), for several streams H.

    Each of the three is a learned constant plus s · tanh(LayerNorm(H) W). It starts as pre-norm.
    The final norm reads the streams' mean, so no weight is rescaled to make up for their sum.

    Args:
        streams: How many copies of the residual stream there are.

    Examples:
        >>> config = ModelConfig(wiring=HyperConnections(streams=2))
    """

    streams: int = 4
    final_norm = True

    def __post_init__(self) -> None:
        if self.streams < 1:
            raise ValueError(f"streams must be at least 1, not {self.streams}")

    def build(self, layer: Layer) -> nn.Module:
        return _HyperConnections(layer, self.streams)


class _HyperConnections(nn.Module):
    layer: Layer
    streams: int

    @nn.compact
    def __call__(self, x: Features, sublayers: Sequence[Sublayer], shared: Shared) -> Features:
        # A block hands on the streams' mean as x, and beside it how far each lies from that.
        n, epsilon = self.streams, self.layer.config.norm_epsilon
        h = x[:, :, None] + shared.get("stream_offsets", jnp.zeros((n, 1)))
        for index, f in enumerate(sublayers, self.layer.index * len(sublayers)):
            # The columns are B, A_m and A_r. They are stored flat, so weight decay passes them by.
            start = np.column_stack([np.ones(n), np.arange(n) == index % n, np.eye(n)]).ravel()
            static = self.param(f"{f.name}_static", nn.initializers.constant(start), start.shape)
            sizes = self.param(f"{f.name}_sizes", nn.initializers.constant(0.01), (2,))
            dynamic = jnp.tanh(_NormedProjection(n + 2, epsilon, name=f.name)(h))
            weights = static.reshape(n, -1) + sizes.repeat(np.array([1, n + 1])) * dynamic
            mixed = batch_product(weights[..., 1:].mT, h)
            y = f.dropout(f(f.norm(mixed[:, :, 0])))
            h = mixed[:, :, 1:] + weights[..., :1] * y[:, :, None]
        x = h.mean(2)
        shared["stream_offsets"] = h - x[:, :, None]
        return x


class _NormedProjection(nn.Module):
    """LayerNorm(h) W, where W starts at 0. Centring W and scaling the result is far less work."""

    features: int
    epsilon: float

    @nn.compact
    def __call__(self, h: Float[Array, "*streams d_model"]) -> Float[Array, "*streams features"]:
        kernel = self.param("kernel", nn.initializers.zeros, (h.shape[-1], self.features))
        y = product(h, kernel - kernel.mean(0), (((h.ndim - 1,), (0,)), ((), ())))
        variance = (h * h).mean(-1, keepdims=True) - h.mean(-1, keepdims=True) ** 2
        return y * lax.rsqrt(variance.clip(0) + self.epsilon)
