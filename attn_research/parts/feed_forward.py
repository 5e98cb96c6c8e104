"""Feed-forward networks. Gated units are `PositionWise` with `gated=True`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from attn_research.layers import Places
from attn_research.layers.calling import call, names_of
from attn_research.layers.changes import Shared
from attn_research.layers.dropout import Dropout
from attn_research.layers.logs import LOGS, LOSSES, add_loss, flop_share, log_value
from attn_research.layers.past import carry
from attn_research.layers.products import product
from attn_research.layers.shorthand import BASES_NETWORK
from attn_research.layers.slots import FFN, BlockSettings, Features, Layer

_SMALLEST_TILE = 64  # tokens; with fewer, copying an expert's weights costs more than padding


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

    No expert has a capacity, as that would let a token's output depend on its neighbours. Only the
    chosen ones are computed, unless an expert names `places` or `shared`, or adds a loss.

    Args:
        count: How many experts there are.
        chosen: How many a token takes; at least 2.
        balance: Weighs the loss of Fedus et al. 2021, in which the loads here sum to `chosen`.
        expert: What each of them is. By default `PositionWise`, with the activation of the config
            that is being changed.
        group: That loss is taken over neighbouring rows that hold about so many tokens, and at
            least one row. A group ends early where a microbatch does, or a device's rows in pmap.

    Examples:
        >>> config = ModelConfig(feed_forward=Experts(count=8, expert=SquaredReLU()))
    """

    count: int = 4
    chosen: int = 2
    balance: float = 0.01
    expert: FFN = BASES_NETWORK
    group: int = 1

    def __post_init__(self) -> None:
        # One expert's weight would be renormalised to 1, and the router would learn nothing.
        if not 2 <= self.chosen <= self.count:
            raise ValueError(f"chosen must be from 2 to {self.count}, not {self.chosen}")
        if self.balance < 0:
            raise ValueError(f"balance must not be negative, not {self.balance}")
        if self.group < 1:
            raise ValueError(f"group must be at least 1, not {self.group}")

    def check(self, config: BlockSettings) -> None:
        self.expert.check(config)

    def build(self, layer: Layer) -> nn.Module:
        return _Experts(layer, self)


class _Experts(nn.Module):
    layer: Layer
    part: Experts

    def setup(self) -> None:
        self.router = nn.Dense(self.part.count, use_bias=False, dot_general=product)
        self.experts: Any = [self.part.expert.build(self.layer) for _ in range(self.part.count)]

    def __call__(self, x: Features, places: Places, shared: Shared, train: bool) -> Features:
        count, chosen = self.part.count, self.part.chosen
        probabilities = nn.softmax(self.router(x))
        choices = jax.lax.top_k(jax.lax.stop_gradient(probabilities), chosen)[1]
        each = jax.nn.one_hot(choices, count)
        carry(lambda state: (None, state), ())  # only the balance reads `places`
        self._balance(each.sum(-2), probabilities, places)
        weights = (each * probabilities[..., None, :]).sum(-1)
        weights /= weights.sum(-1, keepdims=True)
        if (outputs := self._only_the_chosen(x, choices, train)) is not None:
            return functools.reduce(
                jnp.add, (y * weights[..., n, None] for n, y in enumerate(outputs))
            )
        with flop_share(chosen / count):
            every = [call(f, x, places=places, shared=shared, train=train) for f in self.experts]
        return (jnp.stack(every, axis=-1) * (each * weights[..., None]).sum(-2)[:, :, None]).sum(-1)

    @nn.nowrap
    def _balance(self, taken: Features, probabilities: Features, places: Places) -> None:
        (rows, length), real = places.segments.shape, (places.segments != 0)[..., None]
        group = jnp.arange(rows) // max(1, round(self.part.group / length))
        load, mean, tokens = (
            jax.ops.segment_sum((each * real).sum(1), group, rows)[group]
            for each in (taken, probabilities, 1.0)
        )
        loss = self.part.count * (load * mean / tokens.clip(1) ** 2).sum(-1)
        add_loss(self, "balance", self.part.balance * loss)
        log_value(self, "busiest_expert", (taken * real).sum((0, 1)).max() / real.sum().clip(1))

    @nn.nowrap
    def _only_the_chosen(
        self, x: Features, choices: Int[Array, "batch length chosen"], train: bool
    ) -> Float[Array, "chosen batch length features"] | None:
        """None where every expert must see the whole batch, or where that is no more work."""
        first, mesh = self.experts[0], jax.sharding.get_abstract_mesh()
        # Each device sorts its own rows, so that no token travels.
        shards = math.gcd(len(x), mesh.shape.get("data", 1) * mesh.shape.get("fsdp", 1))
        picks = choices.reshape(shards, -1, self.part.chosen)
        if (
            self.is_initializing()
            or not isinstance(first, nn.Module)
            or names_of(first) - {"train"}
            or math.prod(_tiles(picks[0].size, self.part.count)) >= len(picks[0]) * self.part.count
        ):
            return None
        module, params = first.unbind()[0], [f.variables.get("params", {}) for f in self.experts]
        key = self.make_rng("dropout") if self.has_rng("dropout") else jax.random.key(0)

        def expert(params: Any, x: Features, key: Array) -> Any:
            def run(bound: nn.Module) -> Any:
                return call(bound, x, train=train)

            options: Any = {"rngs": {"dropout": key}, "mutable": [LOGS, LOSSES]}
            return module.apply({"params": params}, method=run, **options)

        sown = jax.eval_shape(expert, params[0], x, key)[1]
        if sown.get(LOSSES):
            return None
        for f in self.experts if sown.get(LOGS) else ():  # a tile's would count its padding
            call(f, x[:1], train=train)
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *params)
        run = functools.partial(_in_tiles, expert, stacked, self.part.count)
        each = x.reshape(shards, -1, x.shape[-1]), picks, jax.random.split(key, shards)
        outputs = jax.vmap(run, out_axes=1)(*each) if shards > 1 else run(*(x[0] for x in each))
        return outputs.reshape(-1, *x.shape)


def _tiles(picks: int, experts: int) -> tuple[int, int]:
    """Their number and size. They hold any routing, as each expert leaves only one part empty."""
    size = max(_SMALLEST_TILE, 2 ** int(math.log2(1 + picks / experts / 8)))
    return (picks + experts * (size - 1)) // size, size


def _in_tiles(
    expert: Callable[..., Any],
    params: Any,
    count: int,
    x: Float[Array, "tokens features"],
    picks: Int[Array, "tokens chosen"],
    key: Array,
) -> Float[Array, "chosen tokens features"]:
    """Sorts the tokens into tiles that have one expert each, and runs all the tiles at once."""
    (tiles, size), chosen = _tiles(picks.size, count), picks.shape[1]
    taken = jax.nn.one_hot(picks.ravel(), count, dtype=jnp.int32)
    needed = -(-taken.sum(0) // size)
    ends = needed.cumsum()
    slots = (taken * ((ends - needed) * size + taken.cumsum(0) - 1)).sum(-1)
    tokens = jnp.zeros(tiles * size, jnp.int32).at[slots].set(jnp.arange(picks.size) // chosen)
    owners = (jnp.arange(tiles)[:, None] >= ends[:-1]).sum(-1)
    y, _ = jax.vmap(expert)(
        jax.tree.map(lambda each: each[owners], params),
        jnp.asarray(x)[tokens].reshape(tiles, 1, size, -1),
        jax.random.split(key, tiles),
    )
    return y.reshape(tiles * size, -1)[slots.reshape(picks.shape).T]
