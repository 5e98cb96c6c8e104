"""Settings that the chosen parts never read: the traced program is the same with another value."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from attn_research.layers import Kernel, NoPositions, Rotary, Window
from attn_research.layers.changes import AttentionChange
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


# For each slot, the settings that its part may fail to read, and another value for each.
_Others = dict[str, Callable[[Any], Any]]
_BESIDE: dict[str, _Others] = {
    "feed_forward": {
        "activation": lambda _: "relu",
        "gated": lambda _: False,
        "activation_dropout": _halved,
    },
    "mixer": {
        "kv_heads": lambda _: None,
        "attention": lambda _: tuple[AttentionChange, ...](),
        "temperature": _halved,
        "attention_dropout": _halved,
        "positions": lambda x: Rotary() if x == NoPositions() else NoPositions(),
        "encoder_mask": lambda x: Window(3 if x == Window(2) else 2),
        "decoder_mask": lambda x: Window(3 if x == Window(2) else 2),
        "encoder_kernel": lambda _: _OtherKernel(),
        "decoder_kernel": lambda _: _OtherKernel(),
    },
    "normaliser": {"norm_epsilon": _halved},
    "wiring": {"norm": lambda _: "layer", "normaliser": lambda _: None, "norm_epsilon": _halved},
    "output": {"logit_scale": _halved, "tie_output": lambda _: True},
}
_IN_A_PATTERN: _Others = {
    "mask": _BESIDE["mixer"]["decoder_mask"],
    "positions": _BESIDE["mixer"]["positions"],
    "kernel": _BESIDE["mixer"]["decoder_kernel"],
    "attention": lambda _: (),
}
_PAPERS = ModelConfig()
_OF_AN_OPTIMIZER = ("beta1", "beta2", "epsilon", "weight_decay")

# The setting, the part that is suspected, and the two functions that would differ if it were read.
Doubt = tuple[str, str, Any, Any, Callable[[Any], str]]


def doubts(slots: Slots) -> list[Doubt]:
    """Found without tracing. Most configs have none."""
    found = list(_in_the_model(slots.model))
    optimizer, train = slots.optimizer, slots.train
    for name in _OF_AN_OPTIMIZER if optimizer.method != type(optimizer).method else ():
        if (value := getattr(optimizer, name)) not in (0, getattr(type(optimizer), name)):
            other = dataclasses.replace(optimizer, **{name: value / 2})
            versions = slots, dataclasses.replace(slots, optimizer=other)
            found.append((f"optimizer.{name}", _named(optimizer.method), *versions, _optimizer))
    if train.loss != type(train).loss and train.label_smoothing not in (
        0,
        type(train).label_smoothing,
    ):
        unsmoothed = dataclasses.replace(train, label_smoothing=0.0)
        found.append(("train.label_smoothing", _named(train.loss), train, unsmoothed, _loss))
    return found


def ignored_settings(slots: Slots) -> Iterator[str]:
    programs: dict[Any, str] = {}
    for setting, parts, own, other, trace in doubts(slots):
        programs |= {each: trace(each) for each in (own, other) if each not in programs}
        if programs[own] == programs[other]:
            yield f"{setting} has no effect beside {parts}; leave it at its default"


def _named(*parts: Any) -> str:
    return " and ".join(dict.fromkeys(type(part).__name__ for part in parts))


def _in_the_model(model: ModelConfig) -> Iterator[Doubt]:
    def changed(spec: Any, name: str, other: Callable[[Any], Any]) -> Any:
        return dataclasses.replace(spec, **{name: other(getattr(spec, name))})

    def doubt(setting: str, parts: list[Any], make: Callable[..., ModelConfig]) -> Iterator[Doubt]:
        try:
            yield f"model.{setting}", _named(*parts), model, make(), _model
        except ValueError:  # a part refuses the other value, so it does read the setting
            return

    for slot, others in _BESIDE.items():
        layers = [getattr(each, slot, None) or getattr(model, slot) for each in model.pattern]
        if any(map(is_standard, parts := layers or [getattr(model, slot)])):
            continue
        for name, other in others.items():
            if getattr(model, name) not in (getattr(_PAPERS, name), NoPositions()):
                yield from doubt(name, parts, lambda n=name, o=other: changed(model, n, o))
    for index, entry in enumerate(model.pattern):
        for name, other in (
            _IN_A_PATTERN.items() if not is_standard(entry.mixer or model.mixer) else ()
        ):
            if getattr(entry, name) not in (None, (), NoPositions()):
                pattern = list(model.pattern)
                pattern[index] = changed(entry, name, other)
                yield from doubt(
                    f"pattern[{index}].{name}",
                    [entry.mixer or model.mixer],
                    lambda p=tuple(pattern): dataclasses.replace(model, pattern=p),
                )
    # A setting that every entry of the pattern replaces. Shorthand reaches the entries too.
    read = {(x.activation, x.gated) for x in map(model.of_layer, model.pattern)}
    is_read = is_standard(model.feed_forward) and (model.activation, model.gated) in read
    plain = dataclasses.replace(model, feed_forward=_PAPERS.feed_forward) if is_read else model
    for name in ("mixer", "feed_forward", "attention"):
        entries = [getattr(each, name) for each in model.pattern]
        if getattr(plain, name) != getattr(_PAPERS, name) and entries and None not in entries:
            yield f"model.{name}", "a pattern that replaces it in every layer", 0, 0, str


def _model(config: ModelConfig) -> str:
    model = Transformer(config=config, vocab_size=PROBE_VOCABULARY)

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


def _loss(train: Any) -> str:
    def total(logits: Any, labels: Any, weights: Any) -> Any:
        return train.loss.total(logits, labels, weights, {}, smoothing=train.label_smoothing)

    shapes = ((2, 5, PROBE_VOCABULARY), jnp.float32), ((2, 5), jnp.int32), ((2, 5), jnp.float32)
    return traced(total, *(jax.ShapeDtypeStruct(*each) for each in shapes))[0]
