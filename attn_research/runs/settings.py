"""A run's config as its record holds it: nested dicts, which can be compared without JAX."""

import copy
from collections.abc import Callable
from typing import Any

from attn_research.core.files import digest
from attn_research.core.specs.fields import join
from attn_research.core.specs.serialise import CODE, differences

Settings = dict[str, Any]
RATE_PATHS = ("optimizer.peak_rate", "optimizer.rate_scale", "optimizer.final_rate")
# The seed, and the config's operational fields. A test holds the two lists together.
HOW_IT_RAN = (
    "seed",
    "start.source",
    "data.source",
    "data.columns",
    "data.header",
    "decode.batch_size",
    "train.microbatches",
    "train.remat",
    "train.profile",
    "train.log_every",
    "train.checkpoint_every",
    "train.evaluate_every",
    "train.short_budget",
)


def setting(config: Settings, path: str) -> Any:
    """Returns None where the config has no such field. A number picks an item of a list."""
    value: Any = config
    for name in path.split("."):
        items = {str(n): x for n, x in enumerate(value)} if isinstance(value, list) else value
        value = items.get(name) if isinstance(items, dict) else None
    return value


def with_settings(config: Settings, changes: Settings) -> Settings:
    """Returns a copy with new values by path. A path into an empty section changes nothing."""
    config = copy.deepcopy(config)
    for path, value in changes.items():
        section, _, name = path.rpartition(".")
        if (owner := setting(config, section) if section else config) is not None:
            owner[name] = value
    return config


def row_fingerprint(config: Settings) -> str:
    """Hashes all that decides the result but the seed, so the seeds of a row share it."""
    return digest(with_settings(config, dict.fromkeys(HOW_IT_RAN)))


def changed_fields(base: Settings, row: Settings, *, tuned: bool) -> Settings:
    """The row's settings that decide a result and differ from the base's, but for tuned rates."""
    ignored = HOW_IT_RAN + RATE_PATHS * tuned
    return {path: new for path, _, new in differences(base, row) if path not in ignored}


def map_parts(change: Callable[[Settings, str], Settings], value: Any, path: str = "") -> Any:
    """Returns a copy in which `change(part, path)` stands for each of the user's own parts."""
    if isinstance(value, list):
        return [map_parts(change, item, f"{path}[{n}]") for n, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    value = {name: map_parts(change, item, join(path, name)) for name, item in value.items()}
    return change(value, path) if CODE in value else value
