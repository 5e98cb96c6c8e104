"""The kinds of change that `proxy` gets wrong. docs/proxy.md has the evidence."""

from collections.abc import Iterator
from typing import Any

from attn_research.core.specs.serialise import TYPE
from attn_research.report import wording
from attn_research.runs.record import Record
from attn_research.runs.settings import Settings

# Each is known by a field of the config, or by the class of a part.
_KINDS = {
    "positions": "positions",
    "biases": "biases",
    "tie_output": "tied embeddings",
    "mixer": "mixers",
    "Experts": "experts",
    "cooldown": "cooldowns",
}
_LARGEST = 1e6  # parameters; a base that was made larger may not share those faults


def kinds(ours: Record, theirs: Record) -> str:
    """Those in which the two sides differ, in words."""
    if theirs.params > _LARGEST:
        return ""
    row, base = ours.config, theirs.config
    found = [x for mark, x in _KINDS.items() if [*_uses(mark, row)] != [*_uses(mark, base)]]
    if _may_saturate(row["model"]) and row["model"]["normaliser"] != base["model"]["normaliser"]:
        found.append("stand-ins for a norm")
    return wording.listed(found) if found else ""


def _may_saturate(model: Settings) -> bool:
    """Behind a small output matrix, a bounded function is driven to its bounds."""
    is_norm = model["normaliser"].get(TYPE) in ("RMSNorm", "LayerNorm")
    return not is_norm and model["initialisation"].get("embeddings", 1) < 1


def _uses(mark: str, value: Any) -> Iterator[Any]:
    """At any depth, since a pattern gives single layers parts of their own."""
    if isinstance(value, dict):
        if value.get(mark) is not None:
            yield value[mark]
        if value.get(TYPE) == mark:
            yield mark
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _uses(mark, item)
