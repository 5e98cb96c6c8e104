"""What beam search and sampling have in common."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PRNGKeyArray

# The state's arrays have one row a hypothesis, with the beams of a sentence side by side.
Step = Callable[[Any, Int[Array, " rows"]], tuple[Float[Array, "rows vocab"], Any]]


class Start(NamedTuple):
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


class Method(abc.ABC):
    @abc.abstractmethod
    def __call__(self, step: Step, start: Start, *, steps: int, eos: int) -> Found:
        """`step` returns log-probabilities. No cap may exceed `steps`."""


def take_rows(state: Any, rows: Int[Array, " rows"]) -> Any:
    return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds") if x.ndim else x, state)


def top_k(x: Float[Array, "*rows n"], k: int) -> tuple[Array, Array]:
    # Without barriers XLA may merge a later slice into this and sort whole rows instead. With
    # one barrier around both results, it crashes on some meshes.
    values, places = map(lax.optimization_barrier, lax.top_k(x.reshape(-1, x.shape[-1]), k))
    return values.reshape(*x.shape[:-1], k), places.reshape(*x.shape[:-1], k)
