"""What beam search and sampling have in common."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray

# The state's arrays have one row a hypothesis, with the beams of a sentence side by side.
Step = Callable[[Any, Int[Array, " rows"]], tuple[Float[Array, "rows vocab"], Any]]
Ends = int | tuple[int, ...]  # the token that ends an output, or several that do
_BLOCK = 32


class SearchStart(NamedTuple):
    state: Any
    tokens: Int[Array, " batch"]  # the last token of each prompt
    caps: Int[Array, " batch"]  # the most tokens that each may add, EOS included
    keys: PRNGKeyArray  # one a sentence


class Found(NamedTuple):
    """Best first. A score of -inf marks an unused place."""

    tokens: Int[Array, "batch n_best steps"]
    lengths: Int[Array, "batch n_best"]  # with EOS
    scores: Float[Array, "batch n_best"]
    ended: Bool[Array, "batch n_best"]  # by EOS, and not by the cap


class Search(NamedTuple):
    """Sentences that are equally far along. Each array but `length` leads with them."""

    length: Int[Array, ""]
    start: SearchStart  # with the state and the last tokens as they are now, for each hypothesis
    found: Found
    done: Bool[Array, " batch"]
    live: Any = None  # the method's own record of its hypotheses


class Method(abc.ABC):
    beam: int = 1  # the hypotheses of a sentence

    @abc.abstractmethod
    def begin(self, start: SearchStart, *, steps: int) -> Search:
        """No cap may exceed `steps`."""

    @abc.abstractmethod
    def advance(self, step: Step, search: Search, *, eos: Ends, in_place: bool = False) -> Search:
        """One token more. `step` returns log-probabilities. A done sentence keeps what it found.

        `in_place` copies as few of the state's rows as it can, one at a time, which suits a CPU.
        """


def nothing_found(batch: int, n_best: int, steps: int, score: float) -> Found:
    lengths = jnp.zeros((batch, n_best), jnp.int32)
    tokens = jnp.zeros((batch, n_best, steps), jnp.int32)
    return Found(tokens, lengths, jnp.full(lengths.shape, score, jnp.float32), lengths > 0)


def take_rows(state: Any, rows: Int[Array, " rows"]) -> Any:
    return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds") if x.ndim else x, state)


def copy_rows(state: Any, rows: Int[Array, " rows"], source: Any = None) -> Any:
    """Row i becomes `rows[i]` of `source`, or of `state` itself, unless that is negative.

    No row may be both read and written. Each of these rows may span several of an array's.
    """
    (targets,) = jnp.nonzero(rows >= 0, size=len(rows))

    def copy(number: Array, state: Any) -> Any:
        target = targets[number]

        def read(x: Array) -> Array:
            span = len(x) // len(rows) if x.ndim else 0
            return lax.dynamic_slice_in_dim(x, rows[target] * span, span) if span else x

        def write(x: Array, new: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(x, new, target * len(new), 0) if x.ndim else x

        # Without the barrier XLA would copy the whole array, which it both reads and writes.
        new = lax.optimization_barrier(jax.tree.map(read, state if source is None else source))
        return jax.tree.map(write, state, new)

    return lax.fori_loop(0, (rows >= 0).sum(), copy, state)


def pick(tree: Any, places: Int[Array, "batch k"]) -> Any:
    rows = jnp.arange(len(places))[:, None]
    return jax.tree.map(lambda x: x.at[rows, places].get(mode="promise_in_bounds"), tree)


def top_k(x: Float[Array, "*rows n"], k: int) -> tuple[Array, Array]:
    values, places = _top_k_of_rows(x.reshape(-1, x.shape[-1]), k)
    return values.reshape(*x.shape[:-1], k), places.reshape(*x.shape[:-1], k)


def _top_k_of_rows(x: Float[Array, "rows n"], k: int) -> tuple[Array, Array]:
    """The k largest lie in the k blocks with the largest maxima, so only those are sorted."""
    rows, n = x.shape
    if n < 4 * k * _BLOCK:
        return _sorted_top(x, k)
    padded = jnp.pad(x, [(0, 0), (0, -n % _BLOCK)], constant_values=-jnp.inf)
    blocks = padded.reshape(rows, -1, _BLOCK)
    chosen = _sorted_top(blocks.max(-1), k)[1]
    values, places = _sorted_top(pick(blocks, chosen).reshape(rows, -1), k)
    return values, jnp.minimum(pick(chosen, places // _BLOCK) * _BLOCK + places % _BLOCK, n - 1)


def _sorted_top(x: Float[Array, "rows n"], k: int) -> tuple[Array, Array]:
    # Without barriers XLA may merge a later slice into this and sort whole rows instead. With
    # one barrier around both results, it crashes on some meshes.
    values, places = map(lax.optimization_barrier, lax.top_k(x, k))
    return values, places
