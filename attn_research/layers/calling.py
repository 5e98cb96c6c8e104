"""Calling what a mixer or a feed-forward part built, in a full pass and while decoding."""

import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import Shared
from attn_research.layers.places import Places
from attn_research.layers.slots import FFN, Activated, BlockSettings, Features, Layer

_OF_CROSS_ATTENTION = {"memory", "memory_places"}  # a module that can serve as either goes without


def _names(built: Callable[..., Any]) -> set[str]:
    """The arguments that it takes after x."""
    function = built.__call__ if isinstance(built, nn.Module) else built  # which skips its setup
    _, *others = inspect.signature(function).parameters.values()
    names = {x.name for x in others if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}
    takes_any = any(x.kind == x.VAR_KEYWORD for x in others)
    return names - _OF_CROSS_ATTENTION | ({"places", "shared", "train"} if takes_any else set())


def call(built: Callable[..., Any], x: Features, **offered: Any) -> Any:
    """With the arguments that it names. Any other would silently keep its default."""
    names = _names(built)
    for name in names - offered.keys():
        what = getattr(built, "__name__", type(built).__name__)
        raise TypeError(f"{what} takes {name!r}; after x it may take only {', '.join(offered)}")
    return built(x, **{name: offered[name] for name in names})


def mix(
    built: Any, layer: Layer, x: Features, places: Places, state: Any, shared: Shared, train: bool
) -> tuple[Features, Any]:
    """A mixer's output and its next state. `state` is None for a full pass."""
    mixer, offered = layer.config.mixer, {"places": places, "train": train, "shared": shared}
    if isinstance(state, PastInputs):
        return state.rerun(lambda x, places: call(built, x, places=places, train=train), x, places)
    if hasattr(type(built), "extend") and "state" not in _names(
        built
    ):  # only decoding needs its state
        if state is None:
            return call(built, x, **offered), None
        return built.extend(x, places, state, shared=shared)
    if state is None:
        state = mixer.empty_state(layer, batch=len(x), length=x.shape[1])
    if state is None:
        return call(built, x, **offered), None
    result = call(built, x, **offered, state=state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"{mixer} has an empty_state, so its module must return (y, state)")
    return result


class PastInputs(Cache):
    """The state of a mixer that has none of its own: all that it has read, as the values."""

    def rerun(
        self, full_pass: Callable[[Features, Places], Features], x: Features, places: Places
    ) -> tuple[Features, "PastInputs"]:
        past = self.append(KeyValues(x[:, None, :, :1], x[:, None], places))
        y = full_pass(past.values[:, 0], past.places)
        return lax.dynamic_slice_in_dim(y, self.filled, x.shape[1], axis=1), past


class PastStackInputs(PastInputs):
    """The state of a whole stack, which is rerun so that `shared` holds every position."""


def empty_states(layers: Sequence[Layer], *, batch: int, length: int) -> tuple[Any, ...]:
    """Each layer's state, or one for the whole stack."""
    states = []
    for layer in layers:
        mixer = layer.config.mixer
        if (state := mixer.empty_state(layer, batch=batch, length=length)) is None:
            _announce(type(mixer).__name__)
            sizes: Any = {"heads": 1, "d_k": 1, "d_v": layer.config.d_model, "dtype": jnp.float32}
            built = _Alone(functools.partial(mixer.build, layer), parent=None).apply({})
            if callable(built) and "shared" in _names(built):
                return (PastStackInputs.empty(batch=batch, length=length, **sizes),)
            state = PastInputs.empty(batch=batch, length=length, **sizes)
        states.append(state)
    return tuple(states)


@functools.cache
def _announce(mixer: str) -> None:
    logging.getLogger("attn_research").warning(
        "%s has no empty_state, so each step of decoding takes its full pass", mixer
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
