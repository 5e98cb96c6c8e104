"""Multi-head attention, section 3.2.2."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Context, Kernel, Queries, Weights
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.variant import Params, Sizes, declare_params

Sequence = Float[Array, "batch length features"]
Memory = Float[Array, "batch memory_length memory_features"]


class MultiHeadAttention(nn.Module, kw_only=True):
    """Concat(head_1 … head_h) W^O, where head_i = Attention(Q W_i^Q, K W_i^K, V W_i^V).

    `d_k` and `d_v` are independent of each other and of `d_model / heads`. The logits are divided
    by `temperature`, which is sqrt(d_k) unless given.
    """

    d_model: int
    heads: int
    d_k: int
    d_v: int
    temperature: float | None = None
    dropout: float = 0.0
    biases: bool = True
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    # Set by a stack, whose layers share its position parameters.
    position_params: Params | None = None
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        if self.temperature is not None and self.temperature <= 0:
            raise ValueError(f"temperature must be above 0, not {self.temperature}")
        if self.position_params is None and type(self.positions).embed is not Positions.embed:
            raise ValueError(f"{self.positions} is added to a stack's input; give it to the stack")
        # The authors' code draws W^Q, W^K and W^V as one Xavier-uniform matrix.
        fan_out = self.heads * (2 * self.d_k + self.d_v)

        def fused_xavier(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
            bound = math.sqrt(6 / (shape[0] + fan_out))
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        dense = functools.partial(nn.Dense, use_bias=self.biases, dtype=self.dtype)
        self.query = dense(self.heads * self.d_k, kernel_init=fused_xavier)
        self.key = dense(self.heads * self.d_k, kernel_init=fused_xavier)
        self.value = dense(self.heads * self.d_v, kernel_init=fused_xavier)
        self.out = dense(self.d_model, kernel_init=nn.initializers.xavier_uniform())
        sizes = Sizes(self.d_model, self.heads, self.d_k, self.d_v, self.mask.reach()[0] >= 0)
        self._kernel_params = declare_params(self, "kernel_params", self.kernel, sizes)
        self._position_params = (
            declare_params(self, "position_table", self.positions, sizes)
            if self.position_params is None
            else self.position_params
        )

    def __call__(
        self,
        x: Sequence,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        train: bool = False,
    ) -> Sequence:
        """Self-attention, or attention from `x` to `memory`."""
        places, source = self._sides(x, places, memory, memory_places)
        return self.attend(x, places, source, train=train)

    def weights(
        self,
        x: Sequence,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
    ) -> Weights:
        """The attention weights behind the same call, whichever kernel computes it."""
        places, source = self._sides(x, places, memory, memory_places)
        context = self._context(places, source.places, train=False, cached=False)
        q = self._queries(x, places)
        return self.kernel.weights(dict(self._kernel_params), q, source.keys, context)

    def extend(self, x: Sequence, places: Places, cache: Cache) -> tuple[Sequence, Cache]:
        """Self-attention for new positions, which join the cache."""
        cache = cache.append(self.project(x, places))
        return self.attend(x, places, cache, cached=True), cache

    def project(self, x: Sequence, places: Places) -> KeyValues:
        keys = self.positions.rotate(
            dict(self._position_params), self._split(self.key(x)), places.positions
        )
        return KeyValues(keys, self._split(self.value(x)), places)

    def attend(
        self,
        x: Sequence,
        places: Places,
        source: KeyValues,
        *,
        train: bool = False,
        cached: bool = False,
    ) -> Sequence:
        rows, length = x.shape[:2]
        if cached and rows != (sources := source.keys.shape[0]):
            # Neighbouring rows are beams of one source, and share its keys and values.
            x = x.reshape(sources, -1, x.shape[-1])
            places = Places(
                places.positions.reshape(sources, -1), places.segments.reshape(sources, -1)
            )
        context = self._context(places, source.places, train=train, cached=cached)
        q = self._queries(x, places)
        heads = self.kernel.attend(
            dict(self._kernel_params), q, source.keys, source.values, context
        )
        return self.out(heads.swapaxes(1, 2).reshape(rows, length, self.heads * self.d_v))

    def _sides(
        self, x: Sequence, places: Places | None, memory: Memory | None, given: Places | None
    ) -> tuple[Places, KeyValues]:
        places = places_for(x, places)
        if memory is None:
            if given is not None:
                raise ValueError("memory_places was given without a memory")
            return places, self.project(x, places)
        return places, self.project(memory, places_for(memory, given))

    def _split(self, x: Sequence) -> Float[Array, "batch heads length width"]:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def _queries(self, x: Sequence, places: Places) -> Queries:
        q = self._split(self.query(x))
        return self.positions.rotate(dict(self._position_params), q, places.positions)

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
        )
