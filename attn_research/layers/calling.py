"""Calling what a mixer or a feed-forward part built, in a full pass and while decoding."""

import contextvars
import dataclasses
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import Shared
from attn_research.layers.past import (
    NeedsFullPass,
    Rehearsal,
    arguments_of,
    current_past,
    decoding,
    name_of,
    running,
)
from attn_research.layers.places import Places
from attn_research.layers.slots import FFN, Activated, BlockSettings, Features, Layer

_OF_CROSS_ATTENTION = {"memory", "memory_places"}  # a module that can serve as either goes without


def names_of(built: Callable[..., Any]) -> set[str]:
    """The arguments that it takes after x."""
    _, *others = arguments_of(built)
    names = {x.name for x in others if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    takes_any = any(x.kind == x.VAR_KEYWORD for x in others)
    return names - _OF_CROSS_ATTENTION | ({"places", "shared", "train"} if takes_any else set())


def call(built: Callable[..., Any], x: Any, **offered: Any) -> Any:
    """With the arguments that it names. Any other would silently keep its default."""
    with running(built, needs_a_state="places" in names_of(built)):
        return _call(built, x, **offered)


def _call(built: Callable[..., Any], x: Any, **offered: Any) -> Any:
    names = names_of(built)
    for name in names - offered.keys():
        what = name_of(built)
        raise TypeError(f"{what} takes {name!r}; after x it may take only {', '.join(offered)}")
    return built(x, **{name: offered[name] for name in names})


def mix(
    built: Any, layer: Layer, x: Features, places: Places, shared: Shared, train: bool
) -> Features:
    mixer, offered = layer.config.mixer, {"places": places, "train": train, "shared": shared}
    past, rows = current_past(), len(x)
    length = past.length if isinstance(past, Rehearsal) else x.shape[1]
    extends = hasattr(type(built), "extend") and "state" not in names_of(built)

    def step(state: Any) -> tuple[Features, Any]:
        if isinstance(state, PastInputs):
            return state.rerun(lambda x, at: _call(built, x, places=at, train=train), x, places)
        if state is None:
            return _call(built, x, **offered), None
        if extends:
            return built.extend(x, places, state, shared=shared)
        result = _call(built, x, **offered, state=state)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"{mixer} has an empty_state, so its module must return (y, state)")
        return result

    def empty() -> Any:
        bare = dataclasses.replace(layer, position_params=None)
        if (state := mixer.empty_state(bare, batch=rows, length=length)) is not None:
            return state
        reason = f"{type(mixer).__name__} has no empty_state"
        if "shared" in names_of(built):
            raise NeedsFullPass(reason)
        _announce(reason)
        return PastInputs.of(rows, length, layer.config.d_model)

    if past is None:  # and one that has `extend` needs its state only to decode
        return step(None if extends else mixer.empty_state(layer, batch=rows, length=length))[0]
    with running(built, needs_a_state=False):
        return past.advance(step, empty)


class PastInputs(Cache):
    """The state of a mixer that has none of its own: all that it has read, as the values."""

    @classmethod
    def of(cls, batch: int, length: int, width: int) -> "PastInputs":
        return cls.empty(batch=batch, length=length, heads=1, d_k=1, d_v=width, dtype=jnp.float32)

    def rerun(
        self, full_pass: Callable[[Features, Places], Features], x: Features, places: Places
    ) -> tuple[Features, "PastInputs"]:
        past = self.append(KeyValues(x[:, None, :, :1], x[:, None], places))
        with decoding(None):
            y = full_pass(past.values[:, 0], past.places)
        return lax.dynamic_slice_in_dim(y, self.filled, x.shape[1], axis=1), past


class PastStackInputs(PastInputs):
    """The state of a whole stack, which is rerun as one of its parts cannot decode from a cache."""


def rehearsed(
    stack: nn.Module, step: Callable[..., Any], batch: int, length: int, width: int
) -> tuple[Any, ...]:
    """The empty states that a stack's decoding step asks for, or one for the whole stack."""
    rehearsal = Rehearsal(length)

    def traced() -> None:
        jax.eval_shape(lambda: stack.clone(parent=None).init(jax.random.key(0), method=step))

    try:
        # Another thread has none of the caller's Flax interceptors, which would keep its tracers.
        with decoding(rehearsal), ThreadPoolExecutor(1) as thread:
            thread.submit(contextvars.copy_context().run, traced).result()
    except NeedsFullPass as reason:
        _announce(str(reason))
        return (PastStackInputs.of(batch, length, width),)
    return tuple(empty() for empty in rehearsal.empties)


@functools.cache
def _announce(reason: str) -> None:
    logging.getLogger("attn_research").warning(
        "%s, so each step of decoding takes its full pass", reason
    )


class _Alone(nn.Module):
    """Lets a part be built outside any model."""

    run: Callable[[], Any]

    @nn.compact
    def __call__(self) -> Any:
        return self.run()


def settings_read(part: FFN, config: BlockSettings) -> set[str]:
    """Which of `config.activation` and `config.gated` a user's network reads as it runs."""
    read = set()

    class Watched(Activated):
        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

    def run() -> None:
        x = jnp.zeros((1, 2, config.d_model))
        built = Watched(part).build(Layer(config=config))
        call(built, x, places=Places.of(x), shared={}, train=True)

    try:
        jax.eval_shape(lambda: _Alone(run, parent=None).init(jax.random.key(0)))
    except Exception:  # it runs only in a model, where the check refuses a setting that is unread
        return {"activation", "gated"}
    return read
