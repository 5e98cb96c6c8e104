"""Calling what a mixer or a feed-forward part built."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from attn_research.layers.attention import MultiHeadAttention
from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import Shared
from attn_research.layers.config import Features, Layer
from attn_research.layers.paper import Attention
from attn_research.layers.places import Places


class PastInputs(Cache):
    """The state of a mixer that has none of its own: all that it has read, as the values."""


def call(built: Callable[..., Any], x: Features, **offered: Any) -> Any:
    """With the arguments that it names. Any other would silently keep its default."""
    _, *names = inspect.signature(built).parameters
    for name in set(names) - offered.keys():
        what = getattr(built, "__name__", type(built).__name__)
        raise TypeError(f"{what} takes {name!r}; after x it may take only {', '.join(offered)}")
    return built(x, **{name: offered[name] for name in names})


def empty_state(layer: Layer, *, batch: int, length: int) -> Any:
    mixer = layer.config.mixer or Attention()
    if (state := mixer.empty_state(layer, batch=batch, length=length)) is not None:
        return state
    _announce(type(mixer).__name__)
    sizes = {"heads": 1, "d_k": 1, "d_v": layer.config.d_model}
    return PastInputs.empty(batch=batch, length=length, dtype=jnp.float32, **sizes)


@functools.cache
def _announce(mixer: str) -> None:
    logging.getLogger("attn_research").warning(
        "%s has no empty_state, so each step of decoding takes its full pass", mixer
    )


def mix(
    built: Any, layer: Layer, x: Features, places: Places, state: Any, shared: Shared, train: bool
) -> tuple[Features, Any]:
    """`state` is None for a full pass."""
    if isinstance(built, MultiHeadAttention):  # which needs no cache to see its whole input
        if state is None:
            return built(x, places, shared=shared, train=train), None
        if not isinstance(state, PastInputs):
            return built.extend(x, places, state, shared=shared)
    if isinstance(state, PastInputs):
        past = state.append(KeyValues(x[:, None, :, :1], x[:, None], places))
        inputs = past.values[:, 0], past.places
        if isinstance(built, MultiHeadAttention):
            handed: Shared = {}
            y = built(*inputs, shared=handed)
            if handed:
                raise ValueError(f"{layer.config.mixer} needs an empty_state to use `shared`")
        else:  # not offered `shared`, which holds only the new positions
            y = call(built, inputs[0], places=inputs[1], train=train)
        return lax.dynamic_slice_in_dim(y, state.filled, x.shape[1], axis=1), past
    mixer, offered = layer.config.mixer or Attention(), {"places": places, "train": train}
    if state is None:
        state = mixer.empty_state(layer, batch=len(x), length=x.shape[1])
    if state is None:
        return call(built, x, **offered, shared=shared), None
    result = call(built, x, **offered, shared=shared, state=state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"{mixer} has an empty_state, so its module must return (y, state)")
    return result
