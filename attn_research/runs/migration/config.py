"""A config from a record of format 1, as today's records hold it."""

from collections.abc import Iterator
from typing import Any

from attn_research.runs.settings import Settings, map_parts, with_settings

# The fields that either release lacked, with the values that give its behaviour.
_ADDED: dict[str, Settings] = {
    "model": {
        "kv_heads": None,
        "attention": [],
        "mixer": None,
        "feed_forward": None,
        "normaliser": None,
        "wiring": None,
        "pattern": [],
        "encoder_layers": None,
        "output": None,
        "initialisation": None,
        "learn_embedding_scale": False,
        "stacking": {"@type": "InOrder"},
        "extra_heads": [],
        "whole": None,
    },
    "data": {"start_token": False},
    "optimizer": {"method": None},
    "train": {"loss": None, "short_budget": None},
    "decode": {"early_stop": False},
}
# An empty slot stood for the paper's part.
_PAPERS = {
    "model": {
        "mixer": "Attention",
        "feed_forward": "PositionWise",
        "normaliser": "LayerNorm",
        "wiring": "PostNorm",
        "output": "Linear",
        "initialisation": "Xavier",
    },
    "optimizer": {"method": "Adam"},
    "train": {"loss": "CrossEntropy"},
}
# These flags chose a part for a slot that was empty.
_CHOICES = {"pre_norm": ("wiring", True, "PreNorm"), "norm": ("normaliser", "rms", "RMSNorm")}
# These were the model's, and every feed-forward network read them.
_RELU: Settings = {"activation": "relu", "gated": False}
# The fields that built-in parts have gained.
_IN_PARTS: dict[str, Settings] = {
    "PositionWise": _RELU,
    "QKNorm": {"across_heads": False},
    "LatentAttention": {"on_top": False},
    "DynamicTanh": {"attention_alpha": None},
    "Experts": {"group": 1},
}


def migrated(stored: Settings) -> Settings:
    config: Settings = {"metrics": [], "start": None, **stored}
    for section, added in _ADDED.items():
        config[section] = added | config[section]
    model = config["model"]
    for flag, (slot, value, part) in _CHOICES.items():
        if model.pop(flag, None) == value:
            model[slot] = {"@type": part}
    for section, slots in _PAPERS.items():
        for slot, part in slots.items():
            config[section][slot] = config[section][slot] or {"@type": part}
    flags = {name: model.pop(name) for name in _RELU}
    # Muon reads the built-in parts' weights in the same way with either value.
    has_own_parts = map_parts(lambda *_: {}, model) != model
    config = _with_fields(config, _IN_PARTS | {"Muon": {"only_kernels": has_own_parts}})
    for owner, slot in _networks(config["model"]):
        if "@code" not in owner[slot]:
            owner[slot] |= flags
        elif flags != _RELU:
            owner[slot] = {"@type": "Activated", "part": owner[slot], **flags}
    return config


def with_stored_changes(base: Settings, changes: Settings) -> Settings:
    """A row's config, from the `changes` of an old `sweep.json`.

    `base` is already today's, so what its old flags said must be read back from its parts.
    """
    base = with_settings(base, {f"model.{name}": value for name, value in _RELU.items()})
    for owner, slot in _networks(model := base["model"]):
        if "@code" not in (network := owner[slot]):
            model |= {name: network[name] for name in _RELU}
            owner[slot] = network.get("part", network)
    model |= {slot: None for flag, (slot, *_) in _CHOICES.items() if f"model.{flag}" in changes}
    return migrated(with_settings(base, changes))


def _with_fields(value: Any, added: dict[str, Settings]) -> Any:
    """A copy in which each built-in part has these fields, also inside a user's part."""
    if isinstance(value, list):
        return [_with_fields(x, added) for x in value]
    if not isinstance(value, dict):
        return value
    fields = {} if "@code" in value else added.get(value.get("@type", ""), {})
    return {name: _with_fields(x, added) for name, x in value.items()} | fields


def _networks(model: Settings) -> Iterator[tuple[Settings, str]]:
    """Where each network that could read the flags is held: its owner, and its slot there."""
    for owner in (model, *model["pattern"]):
        slot = "feed_forward"
        while (part := owner[slot]) and part["@type"] == "Experts" and "@code" not in part:
            owner, slot = part, "expert"
        if part and (part["@type"] != "SquaredReLU" or "@code" in part):
            yield owner, slot
