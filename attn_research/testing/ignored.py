"""Settings that the chosen parts never read: the traced program is the same with another value."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from attn_research.core.errors import UserError
from attn_research.core.specs import override
from attn_research.layers import Kernel, Mask, NoPositions, Window
from attn_research.layers.model_config import ModelConfig, is_standard
from attn_research.layers.params import abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.testing.probe import PROBE_VOCABULARY, Slots, probe_batch
from attn_research.training.optimizer import Rates, make_optimizer
from attn_research.training.program import traced


@dataclass(frozen=True)
class _OtherKernel(Kernel):
    """The built-in kernels can trace alike."""

    def attend(self, params: Any, q: Any, k: Any, v: Any, context: Any) -> Any:
        return -context.average(context.softmax(context.logits(q, k)), v)


def _halved(value: float) -> float:
    return value / 2


def _other_mask(value: Mask) -> Mask:
    return Window(3 if value == Window(2) else 2)


# For each slot, the settings that its part may fail to read, and another value for each. None
# stands for the setting's default.
_Others = dict[str, Callable[[Any], Any] | None]
_BESIDE: dict[str, _Others] = {
    "model.feed_forward": {"activation": None, "gated": None, "activation_dropout": _halved},
    "model.mixer": {
        "kv_heads": None,
        "attention": None,
        "temperature": _halved,
        "attention_dropout": _halved,
        "positions": lambda _: NoPositions(),
        "encoder_mask": _other_mask,
        "decoder_mask": _other_mask,
        "encoder_kernel": lambda _: _OtherKernel(),
        "decoder_kernel": lambda _: _OtherKernel(),
    },
    "model.normaliser": {"norm_epsilon": _halved},
    "model.wiring": {"norm": None, "normaliser": None, "norm_epsilon": _halved},
    "model.output": {"logit_scale": _halved, "tie_output": None},
    "optimizer.method": dict.fromkeys(("beta1", "beta2", "epsilon", "weight_decay"), _halved),
    "train.loss": {"label_smoothing": lambda _: 0.0},
}
_IN_A_PATTERN: dict[str, Callable[[Any], Any]] = {
    "mask": _other_mask,
    "positions": lambda _: NoPositions(),
    "kernel": lambda _: _OtherKernel(),
    "attention": lambda _: (),
}
_PAPERS = Slots(model=ModelConfig())


class Doubt(NamedTuple):
    setting: str
    parts: str  # that are suspected of not reading it
    other: Slots | None  # with another value of it; None if there is no doubt that it is unread


def doubts(slots: Slots) -> list[Doubt]:
    """Found without tracing. Most configs have none."""
    found = []
    for setting, parts, changes in (*_beside_parts(slots), *_in_the_pattern(slots.model)):
        names = " and ".join(dict.fromkeys(type(part).__name__ for part in parts))
        # A part that refuses the other value does read the setting.
        with contextlib.suppress(UserError):
            if (other := override(slots, changes)) != slots:
                found.append(Doubt(setting, names, other))
    replacing = "a pattern that replaces it in every layer"
    return found + [Doubt(setting, replacing, None) for setting in _replaced(slots.model)]


def ignored_settings(slots: Slots) -> Iterator[str]:
    @functools.cache
    def program(section: str, slots: Slots) -> str:
        return {"model": _model, "optimizer": _optimizer, "train": _loss}[section](slots)

    for setting, parts, other in doubts(slots):
        section = setting.partition(".")[0]
        if other is None or program(section, slots) == program(section, other):
            yield f"{setting} has no effect beside {parts}; leave it at its default"


# A setting, the parts that may not read it, and the changes that give it another value.
_Suspects = Iterator[tuple[str, list[Any], dict[str, Any]]]


def _beside_parts(slots: Slots) -> _Suspects:
    for path, others in _BESIDE.items():
        section, slot = path.split(".")
        own, papers = getattr(slots, section), getattr(_PAPERS, section)
        layers = map(own.of_layer, own.pattern) if getattr(own, "pattern", ()) else [own]
        parts = [getattr(layer, slot) for layer in layers]
        if any(is_standard(part) or part == getattr(papers, slot) for part in parts):
            continue
        for name, other in others.items():
            if (value := getattr(own, name)) != (default := getattr(papers, name)):
                setting = f"{section}.{name}"
                yield setting, parts, {setting: default if other is None else other(value)}


def _in_the_pattern(model: ModelConfig) -> _Suspects:
    for index, entry in enumerate(model.pattern):
        mixer = entry.mixer or model.mixer
        for name, other in () if is_standard(mixer) else _IN_A_PATTERN.items():
            if (value := getattr(entry, name)) is not None:
                pattern = list(model.pattern)
                pattern[index] = dataclasses.replace(entry, **{name: other(value)})
                yield f"model.pattern[{index}].{name}", [mixer], {"model.pattern": pattern}


def _replaced(model: ModelConfig) -> Iterator[str]:
    """The slots that are set, and that every entry of the pattern fills with its own part."""
    # Shorthand sets the stack's network along with the entries', which is no mistake.
    read = {(x.activation, x.gated) for x in map(model.of_layer, model.pattern)}
    by_shorthand = is_standard(model.feed_forward) and (model.activation, model.gated) in read
    for name in ("mixer", "attention") if by_shorthand else ("mixer", "feed_forward", "attention"):
        entries = [getattr(each, name) for each in model.pattern]
        if getattr(model, name) != getattr(_PAPERS.model, name) and entries and None not in entries:
            yield f"model.{name}"


def _model(slots: Slots) -> str:
    model = Transformer(config=slots.model, vocab_size=PROBE_VOCABULARY)

    def logits(batch: Any) -> Any:
        # Each parameter is a constant made of its path, so that an unused one changes nothing.
        def constant(path: Any, x: Any) -> Any:
            return jnp.full(x.shape, hash(jax.tree_util.keystr(path)) % 2**20, x.dtype)

        params = jax.tree.map_with_path(constant, abstract_params(model))
        bound = model.bind({"params": params}, rngs={"dropout": jax.random.key(0)})
        return bound(batch.target, batch.source, train=True)

    return traced(logits, probe_batch(model))[0]


def _optimizer(slots: Slots) -> str:
    def update(params: Any, gradient: Any, rate: Any) -> Any:
        optimizer = make_optimizer(slots.optimizer, Rates(rate, rate), steps=slots.train.steps)
        return optimizer.update(gradient, optimizer.init(params), params)

    params = abstract_params(Transformer(config=slots.model, vocab_size=PROBE_VOCABULARY))
    return traced(update, params, params, jax.ShapeDtypeStruct((), jnp.float32))[0]


def _loss(slots: Slots) -> str:
    train = slots.train

    def total(logits: Any, labels: Any, weights: Any) -> Any:
        return train.loss.total(logits, labels, weights, {}, smoothing=train.label_smoothing)

    shapes = ((2, 5, PROBE_VOCABULARY), jnp.float32), ((2, 5), jnp.int32), ((2, 5), jnp.float32)
    return traced(total, *(jax.ShapeDtypeStruct(*each) for each in shapes))[0]
