"""A config from a record of format 1, as today's records hold it."""

from collections.abc import Iterator
from typing import Any

from attn_research.runs.settings import Settings, with_settings

# The fields that the first release lacked, with the values that give its behaviour.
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
    },
    "optimizer": {"method": None},
    "train": {"loss": None},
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
    config = _with_network_fields(config)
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


def _with_network_fields(value: Any) -> Any:
    """A copy in which each `PositionWise` has its two fields, also inside a user's part."""
    if isinstance(value, list):
        return list(map(_with_network_fields, value))
    if not isinstance(value, dict):
        return value
    is_network = value.get("@type") == "PositionWise" and "@code" not in value
    return {k: _with_network_fields(x) for k, x in value.items()} | (_RELU if is_network else {})


def _networks(model: Settings) -> Iterator[tuple[Settings, str]]:
    """Where each network that could read the flags is held: its owner, and its slot there."""
    for owner in (model, *model["pattern"]):
        slot = "feed_forward"
        while (part := owner[slot]) and part["@type"] == "Experts" and "@code" not in part:
            owner, slot = part, "expert"
        if part and (part["@type"] != "SquaredReLU" or "@code" in part):
            yield owner, slot
