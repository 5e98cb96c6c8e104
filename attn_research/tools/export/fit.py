"""Whether another tool's architecture computes what a model's config says."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from attn_research.core.errors import require
from attn_research.core.specs import to_json
from attn_research.core.specs.fields import default_of
from attn_research.core.specs.serialise import display
from attn_research.layers import Automatic, Blockwise, CuDNN, Plain, Splash
from attn_research.layers.model_config import KERNEL_SLOTS, ModelConfig
from attn_research.parts import PositionWise

OTHERWISE = "The safetensors format takes any run"


class Rule(NamedTuple):
    wanted: str  # in words, for the refusal
    allows: Callable[[Any], bool]


def one_of(*values: Any) -> Rule:
    return Rule(" or ".join(map(str, values)), lambda value: value in values)


def free(names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), Rule("anything", lambda _: True))


def network(*gated: bool) -> Rule:
    """The paper's feed-forward network, with any activation."""
    wanted = "PositionWise" + f" with gated={gated[0]}" * (len(gated) == 1)
    return Rule(wanted, lambda part: type(part) is PositionWise and part.gated in gated)


def even_heads(config: ModelConfig) -> dict[str, Rule]:
    """For an architecture whose heads divide the model's width among them."""
    width = config.d_model / config.heads
    size = Rule(f"d_model / heads = {width:g}", lambda value: value == width)
    return {"d_k": size, "d_v": size, "kv_heads": one_of(None, config.heads)}


_EXACT = (Automatic, Plain, Blockwise, Splash, CuDNN)  # not subclasses, which may compute anything
_EVERYWHERE = {
    **free("layers d_model d_ff heads scale_embeddings tie_output logit_scale"),
    **free("dropout attention_dropout activation_dropout initialisation"),  # read only in training
    **dict.fromkeys(KERNEL_SLOTS, Rule("softmax attention", lambda x: type(x) in _EXACT)),
}


def check_fit(config: ModelConfig, architecture: str, rules: Mapping[str, Rule]) -> None:
    """A field with no rule must keep its default, so a new one is never exported unread."""
    rules, shown, misfits = {**_EVERYWHERE, **rules}, to_json(config), []
    defaults = to_json(type(config)())
    for field in dataclasses.fields(config):
        name = field.name
        if name in rules:
            wanted, fits = rules[name].wanted, rules[name].allows(getattr(config, name))
        else:
            wanted, fits = display(defaults[name]), getattr(config, name) == default_of(field)
        if not fits:
            misfits.append(f"model.{name}={display(shown[name])} (it needs {wanted})")
    require(not misfits, f"{architecture} cannot hold {', '.join(misfits)}. {OTHERWISE}")
