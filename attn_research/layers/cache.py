"""Keys and values kept between decoding steps. They are passed in and returned, never mutated."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from attn_research.layers.places import Places


class KeyValues(struct.PyTreeNode):
    """What attention reads from: a sequence, projected.

    Args:
        keys: After any rotation.
        values: One for each key.
        places: Where the keys sit.

    Examples:
        >>> x = jnp.ones((1, 2, 5, 4))
        >>> KeyValues(x, x, Places.of(x[:, 0])).widened(3).keys.shape
        (1, 2, 8, 4)
    """

    keys: Float[Array, "batch heads length d_k"]
    values: Float[Array, "batch heads length d_v"]
    places: Places

    def widened(self, extra: int) -> Self:
        """With `extra` more empty slots."""
        keys, values = (
            jnp.pad(x, [(0, 0), (0, 0), (0, extra), (0, 0)]) for x in (self.keys, self.values)
        )
        places = jax.tree.map(lambda x: jnp.pad(x, [(0, 0), (0, extra)]), self.places)
        return self.replace(keys=keys, values=values, places=places)


class Cache(KeyValues):
    """One attention layer's past. It stores places, so empty and padded slots stay invisible.

    Args:
        filled: How many slots have been written.

    Examples:
        >>> cache = Cache.empty(batch=1, length=8, heads=2, d_k=4, d_v=4, dtype=jnp.float32)
        >>> x = jnp.ones((1, 2, 5, 4))
        >>> int(cache.append(KeyValues(x, x, Places.of(x[:, 0]))).filled)
        5
    """

    filled: Int[Array, ""]

    @classmethod
    def empty(
        cls, *, batch: int, length: int, heads: int, d_k: int, d_v: int, dtype: DTypeLike
    ) -> Self:
        """With room for `length` positions."""
        keys, values = (jnp.zeros((batch, heads, length, width), dtype) for width in (d_k, d_v))
        nowhere = jnp.zeros((batch, length), jnp.int32)
        return cls(keys, values, Places(nowhere, nowhere), jnp.int32(0))

    def append(self, new: KeyValues) -> Self:
        """With `new` in its next slots."""
        filled, slots = self.filled + new.keys.shape[2], self.keys.shape[2]
        if not isinstance(filled, jax.core.Tracer) and filled > slots:
            raise ValueError(f"the cache has {slots} slots and cannot hold {filled} positions")

        def write(old: Array, update: Array, axis: int) -> Array:
            return lax.dynamic_update_slice_in_dim(old, update.astype(old.dtype), self.filled, axis)

        # Under jit an overfull write would be clamped onto the last slots; make it NaN instead.
        values = jnp.where(filled > slots, jnp.nan, new.values)
        places = Places(
            write(self.places.positions, new.places.positions, 1),
            write(self.places.segments, new.places.segments, 1),
        )
        return type(self)(
            write(self.keys, new.keys, 2), write(self.values, values, 2), places, filled
        )
