"""What a stack remembers between decoding steps: one state for each place that asks, in order.

A rehearsal traces one step to learn which states there are, so no part has to declare them, and a
block that runs twice gets two.
"""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp

T = TypeVar("T")
Step = Callable[[Any], tuple[T, Any]]
Empty = Callable[[], Any]


class NeedsFullPass(Exception):
    """Ends a rehearsal. Its text says which part cannot decode from a cache."""


class Past:
    """Hands out the states of the step before, and collects the new ones."""

    def __init__(self, states: Sequence[Any]) -> None:
        self.states, self.taken = list(states), 0

    def advance(self, step: Step[T], empty: Empty) -> T:
        index, self.taken = self.taken, self.taken + 1
        if index == len(self.states):
            raise ValueError("the parts ask for more states than the cache has")
        y, self.states[index] = step(self.states[index])
        return y


class Rehearsal(Past):
    """Starts each state as it is asked for, and notes how. `length` is a cache's."""

    def __init__(self, length: int) -> None:
        super().__init__(())
        self.length, self.empties = length, list[Empty]()
        self.carried = [False]  # for each part that is running, innermost last

    def advance(self, step: Step[T], empty: Empty) -> T:
        self.empties.append(empty)
        return step(empty())[0]


_past = contextvars.ContextVar[Past | None]("past", default=None)
current_past = _past.get


@contextlib.contextmanager
def decoding(past: Past | None) -> Iterator[None]:
    """None stands for a full pass."""
    token = _past.set(past)
    try:
        yield
    finally:
        _past.reset(token)


def carry(step: Callable[[Any], tuple[Any, Any]], like: Any) -> Any:
    """Runs `y, state = step(state)` and returns y. While decoding, the state goes to the next call.

    Any part of a stack may call it. In a full pass the state is always zeros.

    Args:
        step: Is given the state, and returns its result and the new state.
        like: A tree of arrays with the state's shapes and types, which lead with the batch.

    Examples:
        >>> x = jnp.ones((1, 3))
        >>> print(carry(lambda state: shift(x, state, Places.of(x)), x[:, 0]))
        [[0. 1. 1.]]
    """
    shapes, past = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like), _past.get()

    def zeros() -> Any:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    if isinstance(past, Rehearsal):
        past.carried[-1] = True
    return past.advance(step, zeros) if past and jax.tree.leaves(like) else step(zeros())[0]


@contextlib.contextmanager
def running(built: Any, *, needs_a_state: bool) -> Iterator[None]:
    """A part that knows the places may read other positions, which decoding shows it only once."""
    if not isinstance(past := _past.get(), Rehearsal):
        yield
        return
    past.carried.append(False)
    yield
    if not past.carried.pop() and needs_a_state:
        raise NeedsFullPass(f"{name_of(built)} names `places` and does not call `carry`")


def name_of(built: Any) -> str:
    return getattr(built, "__qualname__", type(built).__name__).partition(".")[0]


def arguments_of(built: Callable[..., Any]) -> list[inspect.Parameter]:
    function = built.__call__ if isinstance(built, nn.Module) else built  # which skips its setup
    return list(inspect.signature(function).parameters.values())


def offer(built: Callable[..., Any], *inputs: Any, **offered: Any) -> Any:
    """Calls it on the inputs, and on whichever of the others it names."""
    names = offered.keys() & {x.name for x in arguments_of(built)[len(inputs) :]}
    with running(built, needs_a_state="places" in names):
        return built(*inputs, **{name: offered[name] for name in names})
