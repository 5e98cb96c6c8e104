"""Which of a run's parameters come from its source, and which are new."""

import fnmatch
import math
import re
from dataclasses import dataclass
from typing import Any

import jax

from attn_research.core.errors import UserError, require
from attn_research.core.specs import differences, to_json
from attn_research.core.specs.serialise import display
from attn_research.layers.model_config import for_any_device
from attn_research.layers.params import Params, abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.runs import source as sources
from attn_research.runs.config import RunConfig
from attn_research.text.data.config import VOCABULARY
from attn_research.text.data.hub_tokenizer import HubTokenizer
from attn_research.text.tasks import LanguageModelling, Parsing

FILE, FORMAT = "start.json", 1
_MOST_NAMED = 6
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Transfer:
    taken: Shapes
    new: Shapes
    skipped: Shapes  # of the source's
    changed: dict[str, list[Any]]  # the model's settings, as the source's and as the run's

    def __str__(self) -> str:
        def total(shapes: Shapes) -> str:
            return f"{sum(map(math.prod, shapes.values())):,}"

        parts = [f"{total(self.taken)} parameters are taken"]
        parts += [f"{total(self.new)} are new ({_named(self.new)})" if self.new else "none is new"]
        if self.skipped:
            parts += [f"{total(self.skipped)} are skipped ({_named(self.skipped)})"]
        changes = (
            f"{x} was {display(a)} and is {display(b)}" for x, (a, b) in self.changed.items()
        )
        return "; ".join([", ".join(parts), *changes])


def _named(paths: Shapes) -> str:
    """With one name for all the layers, which also serves as a pattern."""
    names = list(dict.fromkeys(re.sub(r"blocks_\d+", "blocks_*", path) for path in paths))
    names = list(paths) if len(paths) == 1 else names
    return ", ".join(names[:_MOST_NAMED]) + ", …" * (len(names) > _MOST_NAMED)


def _path(where: Any) -> str:
    return jax.tree_util.keystr(where, simple=True, separator="/").replace(".", "/")


def transfer(config: RunConfig) -> Transfer:
    """Refuses a config that would lose any of its source without saying so."""
    assert config.start is not None
    source, name = sources.described(config.start), config.start.source
    _check_text(config, source)
    model = Transformer(config=for_any_device(config.model), vocab_size=source.tokenizer.vocab_size)
    ours = {_path(at): x.shape for at, x in jax.tree.leaves_with_path(abstract_params(model))}
    skipped: Shapes = {}
    for pattern in config.start.skip.replace(",", " ").split():
        found = {at: x for at, x in source.shapes.items() if fnmatch.fnmatchcase(at, pattern)}
        require(
            bool(found),
            f"start.skip has {pattern}, which matches no weight of {name}; "
            f"it has {_named(source.shapes)}",
        )
        skipped |= found
    taken = {path: shape for path, shape in source.shapes.items() if path not in skipped}
    unlike = {path: shape for path, shape in taken.items() if ours.get(path, shape) != shape}
    for path, shape in unlike.items():
        raise UserError(
            f"{path} is {shape} in {name}, and {ours[path]} here. Keep the source's sizes, or "
            f"name in start.skip what is to start anew: {_named(unlike)}"
        )
    unused = {path: shape for path, shape in taken.items() if path not in ours}
    require(
        not unused,
        f"this model has no place for some weights of {name}. If that is meant, name them in "
        f"start.skip: {_named(unused)}",
    )
    changed = differences(source.config["model"], to_json(config.model), "model")
    return Transfer(
        taken=taken,
        new={path: shape for path, shape in ours.items() if path not in taken},
        skipped=skipped,
        changed={path: [old, new] for path, old, new in changed},
    )


def _check_text(config: RunConfig, source: sources.Source) -> None:
    for field in VOCABULARY:
        ours, theirs = getattr(config.data, field), source.config["data"][field]
        require(
            ours == theirs,
            f"data.{field} is {ours}, but a run keeps the vocabulary of the weights that it starts "
            f"from, for which it is {theirs}",
        )
    require(
        isinstance(config.task, LanguageModelling)
        or not isinstance(source.tokenizer, HubTokenizer),
        "a pretrained model goes on as a language model; use --scale proxy, or set "
        "task=LanguageModelling(context=N)",
    )
    require(
        not isinstance(config.task, Parsing) or source.config["task"]["@type"] == "Parsing",
        "a parser can only start from a parser, whose vocabulary has the labels of trees",
    )


def first_params(config: RunConfig, drawn: Params) -> Params:
    """`drawn` are those of the seed. The source's take their places, on the same devices."""
    assert config.start is not None
    weights = sources.weights_of(config.start)
    taken = transfer(config).taken

    def chosen(where: Any, own: jax.Array) -> jax.Array:
        if (path := _path(where)) not in taken:
            return own
        return jax.device_put(weights[path].astype(own.dtype), own.sharding)

    return jax.tree.map_with_path(chosen, drawn)
