"""Masks are descriptions that can produce any tile, never stored L × L arrays.

Padding and segments are not masks here: attention always applies them, from `Places`.
"""

import abc
import math
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

QueryPositions = Int[Array, "#batch queries 1"]
KeyPositions = Int[Array, "#batch 1 keys"]
Allowed = Bool[Array, "#batch #queries #keys"]


class Mask(abc.ABC):
    """Which keys a query may see. Subclass as a frozen dataclass; combine with `&` and `|`.

    Examples:
        >>> @dataclass(frozen=True)
        ... class EveryOther(Mask):
        ...     def allows(self, query, key):
        ...         return (query - key) % 2 == 0
        >>> config = ModelConfig(decoder_mask=EveryOther() | Window(4))
    """

    @abc.abstractmethod
    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        """Whether the query at each of these positions may see the key at each of those."""

    def reach(self) -> tuple[float, float]:
        """Bounds on `query - key` wherever `allows` is true. Tight bounds let kernels skip more."""
        return -math.inf, math.inf

    def is_band(self) -> bool:
        """Whether everything within `reach` is allowed."""
        return False

    def __and__(self, other: "Mask") -> "Mask":
        return Both(self, other) if isinstance(other, Mask) else NotImplemented

    def __or__(self, other: "Mask") -> "Mask":
        return Either(self, other) if isinstance(other, Mask) else NotImplemented


class _Band(Mask):
    """A mask that is fully described by its reach."""

    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        nearest, furthest = self.reach()
        allowed = jnp.ones((1, 1, 1), bool)
        if nearest > -math.inf:
            allowed &= query - key >= nearest
        if furthest < math.inf:
            allowed &= query - key <= furthest
        return allowed

    def is_band(self) -> bool:
        return type(self).allows is _Band.allows


@dataclass(frozen=True)
class Bidirectional(_Band):
    """Every key.

    Examples:
        >>> Bidirectional().reach()
        (-inf, inf)
    """


@dataclass(frozen=True)
class Causal(_Band):
    """The query's own position and earlier ones.

    Examples:
        >>> print(Causal().allows(np.array([[[1]]]), np.array([[[0, 1, 2]]])))
        [[[ True  True False]]]
    """

    def reach(self) -> tuple[float, float]:
        return 0, math.inf


@dataclass(frozen=True)
class Window(_Band):
    """Keys fewer than `size` positions away, on either side.

    Args:
        size: 1 leaves only the query's own position.

    Examples:
        >>> (Causal() & Window(4)).reach()
        (0, 3)
    """

    size: int

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError(f"size must be at least 1, not {self.size}")

    def reach(self) -> tuple[float, float]:
        return 1 - self.size, self.size - 1


@dataclass(frozen=True)
class MinDistance(Mask):
    """Keys at least `distance` positions away, on either side.

    Args:
        distance: 1 hides only the query's own position.

    Examples:
        >>> print(MinDistance(1).allows(np.array([[[1]]]), np.array([[[0, 1, 2]]])))
        [[[ True False  True]]]
    """

    distance: int

    def __post_init__(self) -> None:
        if self.distance < 0:
            raise ValueError(f"distance must not be negative, not {self.distance}")

    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        return jnp.abs(query - key) >= self.distance


@dataclass(frozen=True)
class Prefix(Mask):
    """The first `length` keys. `Causal() | Prefix(n)` is the mask of a prefix language model.

    Args:
        length: Counted from each example's start.

    Examples:
        >>> print(Prefix(2).allows(np.array([[[0]]]), np.array([[[0, 1, 2]]])))
        [[[ True  True False]]]
    """

    length: int

    def __post_init__(self) -> None:
        if self.length < 1:
            raise ValueError(f"length must be at least 1, not {self.length}")

    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        return key < self.length


@dataclass(frozen=True)
class Both(Mask):
    first: Mask
    second: Mask

    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        return self.first.allows(query, key) & self.second.allows(query, key)

    def reach(self) -> tuple[float, float]:
        nearest, furthest = zip(self.first.reach(), self.second.reach(), strict=True)
        return max(nearest), min(furthest)

    def is_band(self) -> bool:
        return self.first.is_band() and self.second.is_band()


@dataclass(frozen=True)
class Either(Mask):
    first: Mask
    second: Mask

    def allows(self, query: QueryPositions, key: KeyPositions) -> Allowed:
        return self.first.allows(query, key) | self.second.allows(query, key)

    def reach(self) -> tuple[float, float]:
        nearest, furthest = zip(self.first.reach(), self.second.reach(), strict=True)
        return min(nearest), max(furthest)
