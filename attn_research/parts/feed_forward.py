"""Feed-forward networks. Gated units are `PositionWise` with `gated=True`."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp

from attn_research.layers import Places
from attn_research.layers.calling import call
from attn_research.layers.changes import Shared
from attn_research.layers.dropout import Dropout
from attn_research.layers.logs import add_loss, flop_share, log_value
from attn_research.layers.shorthand import BASES_NETWORK
from attn_research.layers.slots import FFN, BlockSettings, Features, Layer


@dataclass(frozen=True)
class SquaredReLU(FFN):
    """So et al. 2021: max(0, x W_1 + b_1)² W_2 + b_2.

    Examples:
        >>> config = ModelConfig(feed_forward=SquaredReLU())
    """

    def build(self, layer: Layer) -> nn.Module:
        return _SquaredReLU(layer)


class _SquaredReLU(nn.Module):
    layer: Layer

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Features:
        config, dense = self.layer.config, self.layer.dense
        hidden = jnp.square(nn.relu(dense(config.d_ff, name="hidden")(x)))
        hidden = Dropout(config.activation_dropout)(hidden, train=train)
        return dense(config.d_model, name="out")(hidden)


@dataclass(frozen=True)
class Experts(FFN):
    """Shazeer et al. 2017, in Mixtral's form: each token takes `chosen` networks of width d_ff.

    No expert has a capacity, as that would let a token's output depend on its neighbours. All are
    computed, and only the chosen count as FLOPs.

    Args:
        count: How many experts there are.
        chosen: How many a token takes; at least 2.
        balance: Weighs the loss of Fedus et al. 2021, which is taken over each row of a batch so
            that it is the same on any mesh.
        expert: What each of them is. By default `PositionWise`, with the activation of the config
            that is being changed.

    Examples:
        >>> config = ModelConfig(feed_forward=Experts(count=8, expert=SquaredReLU()))
    """

    count: int = 4
    chosen: int = 2
    balance: float = 0.01
    expert: FFN = BASES_NETWORK

    def __post_init__(self) -> None:
        # One expert's weight would be renormalised to 1, and the router would learn nothing.
        if not 2 <= self.chosen <= self.count:
            raise ValueError(f"chosen must be from 2 to {self.count}, not {self.chosen}")
        if self.balance < 0:
            raise ValueError(f"balance must not be negative, not {self.balance}")

    def check(self, config: BlockSettings) -> None:
        self.expert.check(config)

    def build(self, layer: Layer) -> nn.Module:
        return _Experts(layer, self)


class _Experts(nn.Module):
    layer: Layer
    part: Experts

    def setup(self) -> None:
        self.router = nn.Dense(self.part.count, use_bias=False)
        self.experts = [self.part.expert.build(self.layer) for _ in range(self.part.count)]

    def __call__(self, x: Features, places: Places, shared: Shared, train: bool) -> Features:
        count, chosen = self.part.count, self.part.chosen
        probabilities = nn.softmax(self.router(x))
        taken = jax.nn.one_hot(jax.lax.top_k(probabilities, chosen)[1], count).sum(-2)
        weights = probabilities * taken / (probabilities * taken).sum(-1, keepdims=True)
        real = (places.segments != 0)[..., None]
        load, mean = ((each * real).sum(1) / real.sum(1).clip(1) for each in (taken, probabilities))
        add_loss(self, "balance", self.part.balance * count * (load * mean).sum(-1))
        log_value(self, "busiest_expert", (taken * real).sum((0, 1)).max() / real.sum().clip(1))
        with flop_share(chosen / count):
            outputs = [call(f, x, places=places, shared=shared, train=train) for f in self.experts]
        return (jnp.stack(outputs, axis=-1) * weights[..., None, :]).sum(-1)
