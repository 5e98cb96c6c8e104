"""Where each element of a sequence sits. Padding, packing and caching all read this."""

from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jaxtyping import Int, Shaped


class Places(struct.PyTreeNode):
    """Where each element sits. Attention stays within a segment, and segment 0 is padding.

    Args:
        positions: Each element's, within its example.
        segments: Which of the row's examples it belongs to, from 1.
        contiguous: A promise that each segment is one unbroken run whose positions rise by one.
        pairs: By name, an example's own number for each pair of its elements, such as a distance.
            Where the one named "mask" is false, the query does not see the key.
        columns: Each element's index along the last axis of those.

    Examples:
        >>> print(Places.of(jnp.ones((1, 4, 8)), lengths=jnp.array([3])).segments)
        [[1 1 1 0]]
    """

    positions: Int[Array, "batch length"]
    segments: Int[Array, "batch length"]
    contiguous: bool = struct.field(pytree_node=False, default=False)
    pairs: Mapping[str, Shaped[Array, "batch length all"]] | None = None
    columns: Int[Array, "batch length"] | None = None

    def between(self, keys: "Places", name: str) -> Shaped[Array, "batch queries keys"]:
        """One of `pairs`, for these queries and those keys. Either may be any tile."""
        if name not in (pairs := self.pairs or {}) or keys.columns is None:
            raise ValueError(f"the data has no array named {name}, with a number for each pair")
        return jnp.take_along_axis(pairs[name], keys.columns[:, None], axis=2)

    @classmethod
    def of(
        cls, x: Shaped[Array, "batch length ..."], *, lengths: Int[Array, " batch"] | None = None
    ) -> Self:
        """One sequence a row; what follows its length is padding."""
        positions = jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape[:2])
        real = positions >= 0 if lengths is None else positions < jnp.asarray(lengths)[:, None]
        # Without the barrier XLA works out every mask as it compiles, which can take seconds.
        positions, segments = lax.optimization_barrier((positions * real, real.astype(jnp.int32)))
        return cls(positions, segments, contiguous=True)


def places_for(x: Shaped[Array, "..."], places: Places | None) -> Places:
    if x.ndim != 3:
        raise ValueError(f"expected an array of [batch, length, features], not {x.shape}")
    if places is None:
        return Places.of(x)
    if not places.positions.shape == places.segments.shape == x.shape[:2]:
        raise ValueError(
            f"positions {places.positions.shape} and segments {places.segments.shape} "
            f"do not match the input's batch and length {x.shape[:2]}"
        )
    return places
