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
    """One attention layer's past. It stores places, so empty and padded slots stay invisible."""

    filled: Int[Array, ""]

    @classmethod
    def empty(
        cls, *, batch: int, length: int, heads: int, d_k: int, d_v: int, dtype: DTypeLike
    ) -> Self:
        keys, values = (jnp.zeros((batch, heads, length, width), dtype) for width in (d_k, d_v))
        nowhere = jnp.zeros((batch, length), jnp.int32)
        return cls(keys, values, Places(nowhere, nowhere), jnp.int32(0))

    def append(self, new: KeyValues) -> Self:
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
