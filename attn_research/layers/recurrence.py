"""A state along the sequence that survives packed examples, padding and cached decoding."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from attn_research.layers.places import Places


def _starts(places: Places) -> Bool[Array, "batch length"]:
    before = jnp.pad(places.segments[:, :-1], [(0, 0), (1, 0)])
    follows_another = (before != 0) & (before != places.segments)
    return (places.segments != 0) & ((places.positions == 0) | follows_another)


def _where(flags: Bool[Array, "..."], a: Array | int, b: Array) -> Array:
    return jnp.where(flags.reshape(flags.shape + (1,) * (b.ndim - flags.ndim)), a, b)


def recur(
    step: Callable[[Any, Any], tuple[Any, Any]], inputs: Any, state: Any, places: Places
) -> tuple[Any, Any]:
    """Runs `y, state = step(input, state)` at each position, and returns the ys and the state.

    Args:
        step: Is given one position of the inputs.
        inputs: A tree of arrays that lead with `[batch, length]`.
        state: A tree of arrays that lead with `[batch]`.
        places: The state is zero where an example starts, and padding leaves it alone.

    Examples:
        >>> packed = Places(jnp.array([[0, 1, 0, 1]]), jnp.array([[1, 1, 2, 2]]))
        >>> print(recur(lambda x, s: (s + x, s + x), jnp.ones((1, 4)), jnp.zeros(1), packed)[0])
        [[1. 2. 1. 2.]]
    """

    def at_position(state: Any, here: Any) -> tuple[Any, Any]:
        x, starts, real = here
        y, new = step(x, jax.tree.map(lambda s: _where(starts, 0, s), state))
        return jax.tree.map(lambda n, s: _where(real, n.astype(s.dtype), s), new, state), y

    by_position = (inputs, _starts(places), places.segments != 0)
    state, ys = lax.scan(at_position, state, jax.tree.map(lambda x: x.swapaxes(0, 1), by_position))
    return jax.tree.map(lambda y: y.swapaxes(0, 1), ys), state


def shift(
    x: Float[Array, "batch length *features"],
    state: Float[Array, "batch *features"],
    places: Places,
) -> tuple[Float[Array, "batch length *features"], Float[Array, "batch *features"]]:
    """The previous position's x, which is zero where an example starts, and the last x seen.

    Args:
        x: What to delay by one position.
        state: The last x of the call before.
        places: Of x.

    Examples:
        >>> packed = Places(jnp.array([[0, 1, 0, 1]]), jnp.array([[1, 1, 2, 2]]))
        >>> print(*shift(jnp.array([[1.0, 2, 3, 4]]), jnp.zeros(1), packed))
        [[0. 1. 0. 3.]] [4.]
    """
    known = jnp.concatenate([state[:, None].astype(x.dtype), x], axis=1)
    last = (jnp.arange(1, known.shape[1]) * (places.segments != 0)).max(1)
    previous = _where(_starts(places), 0, known[:, :-1])
    return previous, known[jnp.arange(len(x)), last].astype(state.dtype)
