"""Section 3.5's sinusoids, and the other position schemes."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from attn_research.layers.learnable import Learnable, Params, Sizes

Embedded = Float[Array, "batch length d_model"]
Heads = Float[Array, "batch heads length d_k"]
Position = Int[Array, "batch length"]
Query = Int[Array, "batch 1 queries 1"]
Key = Int[Array, "batch 1 1 keys"]
Bias = Float[Array, "#batch #heads #queries #keys"]


class Positions(Learnable):
    """A position scheme. Subclass as a frozen dataclass, and write any of the hooks.

    A stack's layers share one set of the parameters that `init(key, sizes)` returns.

    Examples:
        >>> @dataclass(frozen=True)
        ... class LogDistance(Positions):
        ...     def bias(self, params, query, key, heads):
        ...         return -jnp.log1p(jnp.abs(query - key))
        >>> config = ModelConfig(positions=LogDistance())
    """

    def embed(self, params: Params, x: Embedded, positions: Position) -> Embedded:
        """Applied to a stack's input."""
        return x

    def rotate(self, params: Params, x: Heads, positions: Position) -> Heads:
        """Applied to the queries and to the keys of self-attention."""
        return x

    def bias(self, params: Params, query: Query, key: Key, heads: int) -> Bias | None:
        """Added to a tile of self-attention's logits."""
        return None

    def limit(self) -> int | None:
        """The number of positions that the scheme can represent, if it has an end."""
        return None


def _rates(width: int, base: float) -> list[float]:
    return [base ** (-two_i / width) for two_i in range(0, width, 2)]


def _angles(positions: Position, rates: list[float]) -> Float[Array, "batch length half"]:
    # Always float32: bfloat16 cannot tell position 256 from 257.
    each = jnp.array(rates, jnp.float32)
    return positions[..., None].astype(jnp.float32) * each


def _interleave(even: Float[Array, "*a n"], odd: Float[Array, "*a n"]) -> Float[Array, "*a 2*n"]:
    return jnp.stack([even, odd], axis=-1).reshape(*even.shape[:-1], -1)


def sinusoids(positions: Position, d_model: int) -> Embedded:
    """Section 3.5: PE(pos, 2i) = sin(pos / 10000^(2i/d_model)), and PE(pos, 2i+1) its cosine.

    Args:
        positions: Of each element.
        d_model: The width of the result.

    Examples:
        >>> print(sinusoids(jnp.array([[0]]), 4))
        [[[0. 1. 0. 1.]]]
    """
    angles = _angles(positions, _rates(d_model, 10_000.0))
    return _interleave(jnp.sin(angles), jnp.cos(angles))[..., :d_model]


@dataclass(frozen=True)
class NoPositions(Positions):
    """Order reaches the model through its masks alone.

    Examples:
        >>> config = ModelConfig(decoder_only=True, positions=NoPositions())
    """


@dataclass(frozen=True)
class Sinusoidal(Positions):
    """Section 3.5: `sinusoids` are added to a stack's input.

    Examples:
        >>> print(Sinusoidal().embed({}, jnp.ones((1, 1, 4)), jnp.array([[0]])))
        [[[1. 2. 1. 2.]]]
    """

    def embed(self, params: Params, x: Embedded, positions: Position) -> Embedded:
        return x + sinusoids(positions, x.shape[-1])


@dataclass(frozen=True)
class Learned(Positions):
    """A table that starts, and by default is scaled, like the token embeddings.

    Args:
        max_length: The table's rows. A later position is an error.
        scaled: Whether a row is multiplied by sqrt(d_model).

    Examples:
        >>> Learned(max_length=256).limit()
        256
    """

    max_length: int = 1024
    scaled: bool = True

    def __post_init__(self) -> None:
        if self.max_length < 2:
            raise ValueError(f"max_length must be at least 2, not {self.max_length}")

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        shape = (self.max_length, sizes.d_model)
        return {"table": jax.random.normal(key, shape) * sizes.d_model**-0.5}

    def embed(self, params: Params, x: Embedded, positions: Position) -> Embedded:
        if not isinstance(positions, jax.core.Tracer) and positions.max() >= self.max_length:
            raise ValueError(f"position {positions.max()} is past max_length {self.max_length}")
        # Under jit a position past the table gives NaN, never a clamped row.
        rows = jnp.take(params["table"], positions, axis=0, mode="fill")
        return x + rows * (math.sqrt(x.shape[-1]) if self.scaled else 1)

    def limit(self) -> int:
        return self.max_length


@dataclass(frozen=True)
class Rotary(Positions):
    """Su et al. 2021: turn each pair of dimensions by an angle proportional to the position.

    Args:
        base: Pair i turns by position · base^(-2i/d_k).

    Examples:
        >>> config = ModelConfig(positions=Rotary(base=500_000))
    """

    base: float = 10_000.0

    def __post_init__(self) -> None:
        if self.base <= 1:
            raise ValueError(f"base must be above 1, not {self.base}")

    def rotate(self, params: Params, x: Heads, positions: Position) -> Heads:
        if x.shape[-1] % 2:
            raise ValueError(f"d_k must be even for rotary positions, not {x.shape[-1]}")
        angles = _angles(positions, self._rates(x.shape[-1]))[:, None]
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        cos, sin = _interleave(cos, cos), _interleave(-sin, sin)
        swapped = x.reshape(*x.shape[:-1], -1, 2)[..., ::-1].reshape(x.shape)
        return (x * cos + swapped * sin).astype(x.dtype)

    def _rates(self, width: int) -> list[float]:
        return _rates(width, self.base)


@dataclass(frozen=True)
class StretchedRotary(Rotary):
    """Llama 3.1's rotary positions, whose slow pairs are slowed further for a longer context.

    Args:
        base: As for `Rotary`.
        factor: The slowest pairs turn so many times more slowly.
        original_length: The context in which a pair's turns are counted.
        low_turns: A pair with fewer turns is slowed by the whole factor.
        high_turns: A pair with more is left as it is. Those between get a blend.

    Examples:
        >>> config = ModelConfig(positions=StretchedRotary(base=500_000, factor=32))
    """

    factor: float = 8.0
    original_length: int = 8192
    low_turns: float = 1.0
    high_turns: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.factor < 1 or self.original_length < 1:
            raise ValueError(
                f"factor and original_length must be at least 1, not {self.factor} and "
                f"{self.original_length}"
            )
        if not 0 < self.low_turns < self.high_turns:
            raise ValueError(
                f"low_turns must be above 0 and below high_turns, not {self.low_turns}"
            )

    def _rates(self, width: int) -> list[float]:
        def stretched(rate: float) -> float:
            turns = self.original_length * rate / math.tau
            kept = min(max((turns - self.low_turns) / (self.high_turns - self.low_turns), 0), 1)
            return rate * (kept + (1 - kept) / self.factor)

        return [stretched(rate) for rate in super()._rates(width)]


@dataclass(frozen=True)
class ALiBi(Positions):
    """Press et al. 2022: a penalty linear in distance, with a fixed slope for each head.

    Examples:
        >>> print(ALiBi().bias({}, np.array([[[[2]]]]), np.array([[[[0, 1]]]]), heads=8)[0, 0])
        [[-1.  -0.5]]
    """

    def bias(self, params: Params, query: Query, key: Key, heads: int) -> Bias:
        # A geometric series for the largest power of two, then every other slope of the next.
        whole = 1 << (heads.bit_length() - 1)
        exponents = [*range(1, whole + 1), *(i + 0.5 for i in range(heads - whole))]
        slopes = jnp.array([2 ** (-8 * exponent / whole) for exponent in exponents])
        return -slopes[:, None, None] * jnp.abs(query - key)


@dataclass(frozen=True)
class Discount(Positions):
    """Weights a key t - j steps away by gamma^|t - j| before the weights are normalised.

    Args:
        gamma: Above 0 and at most 1, which changes nothing.

    Examples:
        >>> config = ModelConfig(positions=Discount(gamma=0.8))
    """

    gamma: float = 0.9

    def __post_init__(self) -> None:
        if not 0 < self.gamma <= 1:
            raise ValueError(f"gamma must be above 0 and at most 1, not {self.gamma}")

    def bias(self, params: Params, query: Query, key: Key, heads: int) -> Bias:
        return math.log(self.gamma) * jnp.abs(query - key)


@dataclass(frozen=True)
class RelativeBuckets(Positions):
    """T5's learned bias for each head: exact for near keys, then logarithmic in distance.

    Args:
        buckets: A multiple of 4. A stack that looks both ways gives half to each.
        max_distance: Keys from this far on share the last bucket.

    Examples:
        >>> config = ModelConfig(positions=RelativeBuckets(buckets=16, max_distance=64))
    """

    buckets: int = 32
    max_distance: int = 128

    def __post_init__(self) -> None:
        if self.buckets < 4 or self.buckets % 4:
            raise ValueError(f"buckets must be a positive multiple of 4, not {self.buckets}")
        if self.max_distance <= self.buckets // 2:
            raise ValueError(f"max_distance must be above buckets / 2, not {self.max_distance}")

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        # A stack that never looks ahead spends all its buckets on the past, as T5's decoder does.
        shape = (self.buckets, sizes.heads) if sizes.causal else (2, self.buckets // 2, sizes.heads)
        return {"table": jax.random.normal(key, shape) * sizes.d_model**-0.5}

    def bias(self, params: Params, query: Query, key: Key, heads: int) -> Bias:
        table, offset = params["table"], (query - key)[:, 0]
        count = table.shape[-2]
        exact = count // 2
        growth = (self.max_distance / exact) ** (1 / (count - exact))
        starts = [math.ceil(exact * growth**i - 1e-9) for i in range(count - exact)]
        edges = jnp.array([*range(1, exact), *starts])
        bucket = jnp.searchsorted(edges, jnp.abs(offset), side="right", method="compare_all")
        if table.ndim == 3:
            bucket += count * (offset < 0)
        return jnp.moveaxis(jnp.take(table.reshape(-1, heads), bucket, axis=0), -1, 1)
