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
        new = {name for name in defaults if values[name] is not before[name]}
        new -= {"pattern"} if values["pattern"] == before["pattern"] else set()
        # A part that is given beside its shorthand must agree with it. An inherited one gives way.
        given = {name for name in new if values[name] is not defaults[name]}
        for name, value in short.items():
            expand = _choose_part if name in _CHOICES else _set_in_networks
            values |= expand(values, given, name, value)
        init(self, **values)
        if _original is not None and new & {"feed_forward", "pattern"}:
            kept = [name for name in _OF_A_NETWORK if name not in short]
            init(self, **values | _inherited(self, _original, kept))

    usual = inspect.signature(init)
    arguments = [x for name, x in usual.parameters.items() if name != "_original"] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x, annotation=_TYPES[name])
        for name, x in _PAPERS.items()
    ]
    vars(expanding)["__signature__"] = usual.replace(parameters=arguments)
    for name, value in {"__init__": expanding, "shorthand": _TYPES}.items():
        setattr(kind, name, value)  # `override` takes the shorthand's types from the second
    return kind


def _choose_part(values: Values, given: set[str], name: str, value: Any) -> Values:
    slot, choices = _CHOICES[name]
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    if values[slot] not in choices.values() and value == _PAPERS[name]:
        return {}  # "not pre-norm" is true of any other wiring too
    if slot in given and values[slot] != choices[value]:
        raise ValueError(f"{name} is {value}, but {slot} is {values[slot]}; give one of them")
    return {slot: choices[value]}


def _set_in_networks(values: Values, given: set[str], name: str, value: Any) -> Values:
    slots = {"feed_forward": [values["feed_forward"]]}
    slots["pattern"] = [entry.feed_forward for entry in values["pattern"]]
    for slot in given & slots.keys():
        for network in _networks(*slots[slot]):
            if _is_set(network) and getattr(network, name) not in (value, _PAPERS[name]):
                raise ValueError(f"{name} is {value}, but {slot} has {network}; give one of them")
    used = [part or values["feed_forward"] for part in slots["pattern"] or [None]]
    if value != _PAPERS[name] and not any(_networks(*used)):
        raise ValueError(f"{name} has no effect beside {used[0]}")
    return _each_network(values, lambda network: _with(network, **{name: value}))


def _inherited(config: BlockSettings, original: BlockSettings, names: list[str]) -> Values:
    """A new network that sets no `activation` or `gated` keeps those that it would read."""
    settings = {name: network_setting(original, name) for name in names}
    settings = {name: value for name, value in settings.items() if value != _PAPERS[name]}

    def inherit(network: FFN) -> FFN:
        if network is BASES_NETWORK:
            return _with(network, **settings)
        if not settings or _is_set(network) or network in _networks_of(original):
            return network
        read = settings_read(network, config)
        return _with(network, **{name: x for name, x in settings.items() if name in read})

    return _each_network(vars(config), inherit)


def network_setting(config: BlockSettings, name: str) -> Any:
    """`activation` or `gated`, of the first feed-forward network that has it."""
    return next((getattr(x, name) for x in _networks_of(config) if _is_set(x)), _PAPERS[name])


def _is_set(network: FFN) -> bool:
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


def _networks_of(config: BlockSettings) -> Iterator[FFN]:
    return _networks(config.feed_forward, *(entry.feed_forward for entry in config.pattern))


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
