"""The boxes in a layer of Figure 1: multi-head attention, feed forward, and add & norm."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from attn_research.layers.attention import Context, Keys, Values, Weights
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import AttentionChange, Heads, Hooks, Shared
from attn_research.layers.dropout import Dropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel, weights_of
from attn_research.layers.learnable import Params, Sizes, declare_params
from attn_research.layers.logs import log_largest_logit
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.products import product
from attn_research.layers.slots import (
    FFN,
    Activation,
    Features,
    Layer,
    Mixer,
    Normaliser,
    Sublayer,
    Wire,
    Wiring,
)

Memory = Float[Array, "batch memory_length memory_features"]
Projected = Float[Array, "batch length d_model"]
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


class MultiHeadAttention(nn.Module, kw_only=True):
    """Section 3.2.2: Concat(head_1 … head_h) W^O, with head_i = Attention(QW_i^Q, KW_i^K, VW_i^V).

    Args:
        d_model: The width of the output.
        heads: How many there are.
        d_k: The width of a head's queries and keys, independent of `d_model / heads`.
        d_v: The width of a head's values.
        kv_heads: Neighbouring heads share one of so many keys and values. None shares nothing.
        temperature: What the logits are divided by. None is sqrt(d_k).
        dropout: The rate on the attention weights.
        biases: Whether the four projections have them.
        mask: Which keys a query may see.
        positions: A scheme that rotates or biases. One that is added to the input goes to a stack.
        kernel: What computes each head.
        changes: Applied in their order.
        position_params: Set by a stack, whose layers share them.
        index: Of its layer in the stack.
        dtype: For matrix products.

    Examples:
        >>> attention = MultiHeadAttention(d_model=16, heads=2, d_k=4, d_v=12, mask=Causal())
        >>> params = jax.eval_shape(attention.init, jax.random.key(0), jnp.ones((1, 5, 16)))
        >>> params["params"]["value"]["kernel"].shape
        (16, 24)
    """

    d_model: int
    heads: int
    d_k: int
    d_v: int
    kv_heads: int | None = None
    temperature: float | None = None
    dropout: float = 0.0
    biases: bool = True
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    changes: tuple[AttentionChange, ...] = ()
    position_params: Params | None = None
    index: int = 0
    dtype: DTypeLike = jnp.float32

    @classmethod
    def of(cls, layer: Layer, /, **others: Any) -> Self:
        """A layer's self-attention, but for `others`."""
        config = layer.config
        shape = ("d_model", "heads", "d_k", "d_v", "kv_heads", "temperature", "biases")
        place = ("mask", "positions", "kernel", "position_params", "index", "dtype")
        settings = {name: getattr(config, name) for name in shape}
        settings |= {name: getattr(layer, name) for name in place}
        settings |= {"dropout": config.attention_dropout, "changes": config.attention}
        return cls(**(settings | others))

    def setup(self) -> None:
        kv_heads = self.heads if self.kv_heads is None else self.kv_heads
        if kv_heads < 1 or self.heads % kv_heads:
            raise ValueError(f"kv_heads must divide the {self.heads} heads, not be {kv_heads}")
        if self.temperature is not None and self.temperature <= 0:
            raise ValueError(f"temperature must be above 0, not {self.temperature}")
        if self.position_params is None and type(self.positions).embed is not Positions.embed:
            raise ValueError(f"{self.positions} is added to a stack's input; give it to the stack")
        # The authors' code draws W^Q, W^K and W^V as one Xavier-uniform matrix.
        fan_out = self.heads * self.d_k + kv_heads * (self.d_k + self.d_v)

        def fused_xavier(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
            bound = math.sqrt(6 / (shape[0] + fan_out))
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        dense = functools.partial(
            nn.Dense, use_bias=self.biases, dtype=self.dtype, dot_general=product
        )
        self.query = dense(self.heads * self.d_k, kernel_init=fused_xavier)
        self.key = dense(kv_heads * self.d_k, kernel_init=fused_xavier)
        self.value = dense(kv_heads * self.d_v, kernel_init=fused_xavier)
        self.out = dense(self.d_model, kernel_init=nn.initializers.xavier_uniform())
        causal = self.mask.reach()[0] >= 0
        sizes = Sizes(self.d_model, self.heads, self.d_k, self.d_v, causal, kv_heads)
        self._kernel_params = declare_params(self, "kernel_params", self.kernel, sizes)
        self._position_params = (
            declare_params(self, "position_table", self.positions, sizes)
            if self.position_params is None
            else self.position_params
        )
        own = [declare_params(self, f"change_{n}", x, sizes) for n, x in enumerate(self.changes)]
        self._hooks = Hooks(self.changes, own)

    def __call__(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        shared: Shared | None = None,
        train: bool = False,
    ) -> Projected:
        """Self-attention, or attention from `x` to `memory`."""
        places, source = self._sides(x, places, memory, memory_places, shared)
        return self.attend(x, places, source, train=train)

    def extend(
        self, x: Features, places: Places, cache: Cache, *, shared: Shared | None = None
    ) -> tuple[Projected, Cache]:
        """Self-attention for new positions, which join the cache."""
        cache = cache.append(self.project(x, places, shared))
        return self.attend(x, places, cache, cached=True), cache

    def weights(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        shared: Shared | None = None,
    ) -> Weights:
        """The attention weights behind the same call, whichever kernel computes it."""
        places, source = self._sides(x, places, memory, memory_places, dict(shared or {}))
        return self._weights(x, places, source)

    @nn.nowrap
    def _weights(self, x: Features, places: Places, source: KeyValues) -> Weights:
        context = self._context(places, source.places, train=False, cached=False)
        q, (k, v) = self.queries(x, places), self.keys_and_values(source)
        return weights_of(self.kernel, dict(self._kernel_params), q, k, v, context)

    @nn.nowrap
    def queries(self, x: Features, places: Places) -> Heads:
        queries = self._hooks.chain("queries", split(self.query(x), self.d_k), places=places)
        return self.rotate(queries, places)

    def project(self, x: Features, places: Places, shared: Shared | None = None) -> KeyValues:
        """What a cache keeps of `x`."""
        keys = self._hooks.chain("keys", split(self.key(x), self.d_k), places=places)
        values = split(self.value(x), self.d_v)
        values = self._hooks.chain(
            "values", values, {} if shared is None else shared, places=places
        )
        return KeyValues(self.rotate(keys, places), values, places)

    @nn.nowrap
    def keys_and_values(self, source: KeyValues) -> tuple[Keys, Values]:
        """Each head's, from what `project` gave."""
        if (group := self.heads // source.keys.shape[1]) == 1:
            return source.keys, source.values
        return source.keys.repeat(group, axis=1), source.values.repeat(group, axis=1)

    @nn.nowrap
    def rotate(self, x: Heads, places: Places) -> Heads:
        return self.positions.rotate(dict(self._position_params), x, places.positions)

    def attend(
        self,
        x: Features,
        places: Places,
        source: KeyValues,
        *,
        train: bool = False,
        cached: bool = False,
    ) -> Projected:
        """Equation 1 in each head, by the kernel; then the heads are joined and projected."""
        rows, length = x.shape[:2]
        if cached and rows != (sources := source.keys.shape[0]):
            # Neighbouring rows are beams of one source, and share its keys and values.
            x = x.reshape(sources, -1, x.shape[-1])
            places = Places(
                places.positions.reshape(sources, -1), places.segments.reshape(sources, -1)
            )
        context = self._context(places, source.places, train=train, cached=cached)
        q, (k, v) = self.queries(x, places), self.keys_and_values(source)
        with self._hooks.honoured_by(self.kernel):
            heads = self.kernel.attend(dict(self._kernel_params), q, k, v, context)
        log_largest_logit(self, q, k, context)
        heads = self._hooks.chain("output", heads, x, places=places)
        return self.out(heads.swapaxes(1, 2).reshape(rows, length, self.heads * self.d_v))

    @nn.nowrap
    def _sides(
        self,
        x: Features,
        places: Places | None,
        memory: Memory | None,
        given: Places | None,
        shared: Shared | None,
    ) -> tuple[Places, KeyValues]:
        places = places_for(x, places)
        if memory is None:
            if given is not None:
                raise ValueError("memory_places was given without a memory")
            return places, self.project(x, places, shared)
        return places, self.project(memory, places_for(memory, given), shared)

    @nn.nowrap
    def _context(self, queries: Places, keys: Places, *, train: bool, cached: bool) -> Context:
        bias = None
        if type(self.positions).bias is not Positions.bias:
            hook = functools.partial(self.positions.bias, heads=self.heads)
            bias = jax.tree_util.Partial(hook, dict(self._position_params))
        return Context(
            queries=queries,
            keys=keys,
            scale=1 / (self.temperature or math.sqrt(self.d_k)),
            mask=self.mask,
            bias=bias,
            dropout=self.dropout,
            dropout_key=self.make_rng("dropout") if train and self.dropout else None,
            cached=cached,
            adjust=self._hooks.adjust(),
            sinks=self._hooks.sinks(),
            layer=self.index,
            pair_bias=self._hooks.pair_bias(),
        )


def split(x: Features, width: int) -> Float[Array, "batch heads length width"]:
    return x.reshape(*x.shape[:2], -1, width).swapaxes(1, 2)


@dataclass(frozen=True)
class Attention(Mixer):
    """Section 3.2: multi-head self-attention.

    Examples:
        >>> config = ModelConfig(mixer=Attention())
    """

    def build(self, layer: Layer) -> nn.Module:
        return MultiHeadAttention.of(layer)

    def empty_state(self, layer: Layer, *, batch: int, length: int) -> Cache:
        config = layer.config
        sizes = {"heads": config.kv_heads or config.heads, "d_k": config.d_k, "d_v": config.d_v}
        return Cache.empty(batch=batch, length=length, dtype=layer.dtype, **sizes)


class FeedForward(nn.Module, kw_only=True):
    """Equation 2: FFN(x) = max(0, x W_1 + b_1) W_2 + b_2.

    Args:
        d_ff: The hidden width.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether a second projection multiplies the hidden layer.
        biases: Whether the projections have them.
        dropout: The rate on the hidden layer.
        dtype: For matrix products.

    Examples:
        >>> x = jnp.ones((1, 5, 8))
        >>> params = jax.eval_shape(FeedForward(d_ff=32).init, jax.random.key(0), x)
        >>> params["params"]["hidden"]["kernel"].shape
        (8, 32)
    """

    d_ff: int
    activation: Activation = "relu"
    gated: bool = False
    biases: bool = True
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Features, *, train: bool = False) -> Features:
        return self._run(x, train, lambda name, projected: projected)

    @nn.nowrap
    def _run(self, x: Features, train: bool, then: Callable[[str, Any], Any]) -> Features:
        """`then` lets a subclass change each projection to the hidden width."""
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation {self.activation!r} is not one of {list(_ACTIVATIONS)}")
        dense = functools.partial(
            nn.Dense,
            use_bias=self.biases,
            kernel_init=nn.initializers.xavier_uniform(),
            dtype=self.dtype,
            dot_general=product,
        )
        hidden = _ACTIVATIONS[self.activation](then("hidden", dense(self.d_ff, name="hidden")(x)))
        if self.gated:
            hidden *= then("gate", dense(self.d_ff, name="gate")(x))
        return dense(x.shape[-1], name="out")(Dropout(self.dropout)(hidden, train=train))


@dataclass(frozen=True)
class PositionWise(FFN):
    """Section 3.3: a `FeedForward` network at each position.

    Args:
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether a second projection multiplies the hidden layer, as in SwiGLU.

    Examples:
        >>> swiglu = ModelConfig(feed_forward=PositionWise("silu", gated=True))
    """

    activation: Activation = "relu"
    gated: bool = False

    def build(self, layer: Layer) -> nn.Module:
        config = layer.config
        # When a user's part builds a bare `PositionWise()`, it gets the layer's activation.
        chosen = config if self == PositionWise() else self
        return FeedForward(
            d_ff=config.d_ff,
            activation=chosen.activation,
            gated=chosen.gated,
            biases=config.biases,
            dropout=config.activation_dropout,
            dtype=layer.dtype,
        )


@dataclass(frozen=True)
class LayerNorm(Normaliser):
    """Ba et al. 2016: γ · (x - mean) / deviation + β.

    Examples:
        >>> config = ModelConfig(normaliser=LayerNorm())
    """

    def build(self, layer: Layer) -> nn.Module:
        config = layer.config
        return nn.LayerNorm(epsilon=config.norm_epsilon, use_bias=config.biases, dtype=jnp.float32)


@dataclass(frozen=True)
class PostNorm(Wiring):
    """Sections 3.1 and 5.4: LayerNorm(x + Dropout(Sublayer(x))).

    Examples:
        >>> config = ModelConfig(wiring=PostNorm())
    """

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = f.norm(x + f.dropout(f(x)))
            return x

        return wire
