"""`pre_norm`, `norm`, `activation` and `gated`: a config takes them, and stores them as parts."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import flax.linen as nn
import jax.numpy as jnp

from attn_research.layers.calling import settings_read
from attn_research.layers.slots import (
    FFN,
    Activated,
    Activation,
    BlockSettings,
    Features,
    Layer,
    Norm,
    Normaliser,
    Part,
    Sublayer,
    Wire,
    Wiring,
)
from attn_research.layers.sublayers import LayerNorm, PositionWise, PostNorm

Config = TypeVar("Config", bound=BlockSettings)
Values = dict[str, Any]


@dataclass(frozen=True)
class RMSNorm(Normaliser):
    """Zhang and Sennrich 2019: LayerNorm with no mean and no bias.

    Examples:
        >>> config = ModelConfig(normaliser=RMSNorm())  # as norm="rms" is
    """

    def build(self, layer: Layer) -> nn.Module:
        return nn.RMSNorm(epsilon=layer.config.norm_epsilon, dtype=jnp.float32)


@dataclass(frozen=True)
class PreNorm(Wiring):
    """Xiong et al. 2020: x + Dropout(Sublayer(LayerNorm(x))).

    Examples:
        >>> config = ModelConfig(wiring=PreNorm())  # as pre_norm=True is
    """

    final_norm = True

    def build(self, layer: Layer) -> Wire:
        def wire(x: Features, sublayers: Sequence[Sublayer]) -> Features:
            for f in sublayers:
                x = x + f.dropout(f(f.norm(x)))
            return x

        return wire


_TYPES = {"pre_norm": bool, "norm": Norm, "activation": Activation, "gated": bool}
_PAPERS: Values = {"pre_norm": False, "norm": "layer", "activation": "relu", "gated": False}
_CHOICES: dict[str, tuple[str, dict[Any, Part]]] = {
    "pre_norm": ("wiring", {False: PostNorm(), True: PreNorm()}),
    "norm": ("normaliser", {"layer": LayerNorm(), "rms": RMSNorm()}),
}
_OF_A_NETWORK = ("activation", "gated")
BASES_NETWORK = (
    PositionWise()
)  # a part's default, which takes the two from the config that it joins


def with_shorthand(kind: type[Config]) -> type[Config]:
    """Lets a config's constructor take the shorthand, and None for a slot's default part."""
    init = kind.__init__
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}

    @functools.wraps(init)
    def expanding(self: Config, *, _original: Any = None, **values: Any) -> None:
        short = {name: values.pop(name) for name in _TYPES if name in values}
        values = defaults | {
            name: value
            for name, value in values.items()
            if value is not None or not isinstance(defaults.get(name), Part)
        }
        before = defaults if _original is None else vars(_original)
        # A part that is given beside its shorthand must agree with it. An inherited one gives way.
        inherited = [*defaults.values(), *before.values(), *_networks_in(before)]
        parts = [values["wiring"], values["normaliser"], *_networks_in(values)]
        given = [part for part in parts if not any(part is each for each in inherited)]
        if _original is not None and any(isinstance(part, FFN) for part in given):
            values |= _each_network(values, functools.partial(_inheriting, _original, given))
        for name, value in short.items():
            expand = _choose_part if name in _CHOICES else _set_in_networks
            values |= expand(values, given, name, value)
        init(self, **values)

    usual = inspect.signature(init)
    arguments = [x for name, x in usual.parameters.items() if name != "_original"] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x, annotation=_TYPES[name])
        for name, x in _PAPERS.items()
    ]
    vars(expanding)["__signature__"] = usual.replace(parameters=arguments)
    for name, value in {"__init__": expanding, "shorthand": _TYPES}.items():
        setattr(kind, name, value)  # `override` takes the shorthand's types from the second
    return kind


def _choose_part(values: Values, given: list[Part], name: str, value: Any) -> Values:
    slot, choices = _CHOICES[name]
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    if values[slot] not in choices.values() and value == _PAPERS[name]:
        return {}  # "not pre-norm" is true of any other wiring too
    if values[slot] in given and values[slot] != choices[value]:
        raise ValueError(f"{name} is {value}, but {slot} is {values[slot]}; give one of them")
    return {slot: choices[value]}


def _set_in_networks(values: Values, given: list[Part], name: str, value: Any) -> Values:
    for network in filter(_is_set, given):
        if getattr(network, name) not in (value, _PAPERS[name]):
            raise ValueError(f"{name} is {value}, but a network is {network}; give one of them")
    own = [entry.feed_forward for entry in values["pattern"]] or [None]
    used = [part or values["feed_forward"] for part in own]
    if value != _PAPERS[name] and not any(_networks(*used)):
        raise ValueError(f"{name} has no effect beside {used[0]}")
    return _each_network(values, lambda network: _with(network, **{name: value}))


def _inheriting(original: BlockSettings, given: list[Part], network: FFN) -> FFN:
    """A new network that sets no `activation` or `gated` keeps those that it would read."""
    settings = {name: network_setting(original, name) for name in _OF_A_NETWORK}
    settings = {name: value for name, value in settings.items() if value != _PAPERS[name]}
    if not settings or network not in given:
        return network
    if _is_set(network):
        return _with(network, **settings) if network is BASES_NETWORK else network
    read = settings_read(network, original)
    return _with(network, **{name: value for name, value in settings.items() if name in read})


def network_setting(config: BlockSettings, name: str) -> Any:
    """`activation` or `gated`, of the first feed-forward network that has it."""
    networks = filter(_is_set, _networks_in(vars(config)))
    return next((getattr(network, name) for network in networks), _PAPERS[name])


def _is_set(network: Part) -> bool:
    """Whether it holds an `activation` and `gated`, as a bare part of the user's does not."""
    return type(network) is PositionWise or isinstance(network, Activated)


def _with(network: Any, **settings: Any) -> FFN:
    network = dataclasses.replace(network if _is_set(network) else Activated(network), **settings)
    is_needless = isinstance(network, Activated) and network == Activated(network.part)
    return network.part if is_needless else network


def _inner(part: FFN) -> dict[str, FFN] | None:
    """The networks in a built-in part such as `Experts`; None for one that takes the settings."""
    if _is_set(part) or not type(part).__module__.startswith("attn_research."):
        return None
    return {name: value for name, value in vars(part).items() if isinstance(value, FFN)}


def _networks(*parts: FFN | None) -> Iterator[FFN]:
    for part in filter(None, parts):
        yield from [part] if (inner := _inner(part)) is None else _networks(*inner.values())


def _networks_in(values: Values) -> Iterator[FFN]:
    return _networks(values["feed_forward"], *(entry.feed_forward for entry in values["pattern"]))


def _each_network(values: Values, change: Callable[[FFN], FFN]) -> Values:
    def changed(part: Any) -> Any:
        if (inner := _inner(part)) is None:
            return change(part)
        return dataclasses.replace(part, **{name: changed(each) for name, each in inner.items()})

    pattern = tuple(
        dataclasses.replace(entry, feed_forward=entry.feed_forward and changed(entry.feed_forward))
        for entry in values["pattern"]
    )
    return {"feed_forward": changed(values["feed_forward"]), "pattern": pattern}
