"""The kinds of change that `proxy` gets wrong. docs/proxy.md has the evidence."""

from collections.abc import Iterator
from typing import Any

from attn_research.core.specs.serialise import TYPE
from attn_research.report import wording
from attn_research.runs.record import Record

# Each is known by a field of the model, or by the class of a part.
_KINDS = {
    "positions": "positions",
    "biases": "biases",
    "tie_output": "tied embeddings",
    "mixer": "mixers",
    "Experts": "experts",
    "DynamicTanh": "Dynamic Tanh",
}
_LARGEST = 1e6  # parameters; a base that was made larger may not share those faults


def kinds(ours: Record, theirs: Record) -> str:
    """Those in which the two sides differ, in words."""
    if theirs.params > _LARGEST:
        return ""
    row, base = ours.config["model"], theirs.config["model"]
    found = [x for mark, x in _KINDS.items() if [*_uses(mark, row)] != [*_uses(mark, base)]]
    return wording.listed(found) if found else ""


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
