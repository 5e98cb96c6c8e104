"""A state along the sequence that survives packed examples, padding and cached decoding."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from attn_research.layers.past import carry
from attn_research.layers.places import Places


def starts(places: Places) -> Bool[Array, "batch length"]:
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
        x, first, real = here
        y, new = step(x, jax.tree.map(lambda s: _where(first, 0, s), state))
        return jax.tree.map(lambda n, s: _where(real, n.astype(s.dtype), s), new, state), y

    by_position = (inputs, starts(places), places.segments != 0)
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
    [previous], [last] = delays(x, [state], places)
    return previous, last


def delays(
    x: Float[Array, "batch length *features"], recent: Sequence[Array], places: Places
) -> tuple[list[Array], list[Array]]:
    """`shift` by 1, 2 and so on, up to the number of `recent` positions, which are newest first."""
    count, length = len(recent), x.shape[1]
    known = jnp.concatenate([*(each[:, None].astype(x.dtype) for each in recent[::-1]), x], axis=1)
    example = jnp.pad(starts(places).cumsum(1), [(0, 0), (count, 0)])
    spans = (slice(count - n, count - n + length) for n in range(1, count + 1))
    delayed = [_where(example[:, at] != example[:, count:], 0, known[:, at]) for at in spans]
    last = (jnp.arange(1, length + 1) * (places.segments != 0)).max(1)
    return delayed, [
        _where(last == 0, old, new[jnp.arange(len(x)), last - 1].astype(old.dtype))
        for old, new in zip(recent, [x, *delayed], strict=False)
    ]


def convolve(
    x: Float[Array, "batch length features"], taps: Float[Array, "taps features"], places: Places
) -> Float[Array, "batch length features"]:
    """A causal convolution of each feature by itself. It calls `carry`, so it decodes from a cache.

    Args:
        x: What to convolve.
        taps: The weights of the position itself, of the one before, and so on.
        places: Nothing passes from one example to the next.

    Examples:
        >>> x = jnp.ones((1, 3, 1))
        >>> print(convolve(x, jnp.array([[1.0], [10.0]]), Places.of(x))[0, :, 0])
        [ 1. 11. 11.]
    """
    earlier = carry(lambda recent: delays(x, recent, places), [x[:, 0]] * (len(taps) - 1))
    return sum((each * tap for each, tap in zip(earlier, taps[1:], strict=True)), x * taps[0])
