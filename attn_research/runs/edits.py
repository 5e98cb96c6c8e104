"""Whether the user's code in a config is the code that a stored run was trained with.

Two things must agree: the hash of the source, which is each part's `@code`, and the traced program.
The source covers what no probe reaches, and the trace what no reading finds, such as a file's text.
"""

import contextlib
import dataclasses
from collections.abc import Iterable
from typing import Any

from attn_research.core.errors import UserError, log
from attn_research.core.files import digest
from attn_research.core.specs.fields import field_types, is_built_in, own_classes
from attn_research.core.specs.serialise import CODE, TYPE
from attn_research.core.specs.source import current_reach, remembered
from attn_research.layers.model_config import for_any_device
from attn_research.runs.config import RunConfig
from attn_research.runs.migration.first_hash import is_first_hash_of
from attn_research.runs.record import Record
from attn_research.runs.settings import Settings, map_parts
from attn_research.testing.probe import Slots, digests
from attn_research.training import program


def code_of(config: RunConfig) -> dict[str, Any]:
    """A record's `code`. It is empty if every part is built in."""
    if not (insides := [current_reach(kind).library for kind in own_classes(config)]):
        return {}
    traced, paths, tracer = None, None, program.tracer_digest()
    slots = Slots(
        model=for_any_device(config.model), train=config.train, optimizer=config.optimizer
    )
    if any(own_classes(slots)):
        try:
            traced, paths = digests(slots)
        except Exception:  # such as a kernel for another device; the check says what is wrong
            log.debug("cannot trace the model", exc_info=True)
            tracer += ", untraced"  # which is no sign of an edit
    return {"parameters": paths, "programs": {tracer: digest([traced, insides])}}


def _gained(kind: type, stored: Iterable[str]) -> Settings:
    """The fields that its built-in bases have gained since, whose defaults change nothing."""
    bases = (x for x in kind.__mro__ if is_built_in(x) and dataclasses.is_dataclass(x))
    fields = (field for base in bases for field in dataclasses.fields(base))
    return {field.name: field.default for field in fields if field.name not in stored}


def as_now_named(record: Record, kinds: Iterable[type]) -> Settings:
    """The record's config, in which each part has the name of the class that has its code."""
    own = [x for x in kinds if dataclasses.is_dataclass(x) and not is_built_in(x)]

    def renamed(part: Settings, path: str) -> Settings:
        # Only a class that is meant is read, as a file may define others that cannot be.
        fields = part.keys() - {TYPE, CODE}
        alike = (x for x in own if {*field_types(x)} - _gained(x, fields).keys() == fields)
        for kind in sorted(alike, key=lambda kind: kind.__name__ != part[TYPE]):
            with contextlib.suppress(UserError):
                source = current_reach(kind).source
                if part[CODE] == source or is_first_hash_of(kind, part[CODE]):
                    return part | _gained(kind, fields) | {TYPE: kind.__name__, CODE: source}
        return part

    return map_parts(renamed, record.config)


def hidden_edit(record: Record, config: RunConfig) -> str | None:
    """Names what the trace has noticed, in a run whose config and source are those of `config`."""
    if not (now := code_of(config)):
        return None
    [(tracer, traced)], then = now["programs"].items(), record.code
    if len({then.get("parameters"), now["parameters"]} - {None}) > 1:
        return f"the code of {_names(config)} has been edited: it has other parameters"
    if then.get("programs", {}).get(tracer, traced) != traced:
        return (
            f"the code of {_names(config)} has been edited, or a file, setting or library object "
            "that it reads has changed: it computes something else"
        )
    return None


def has_todays_trace(record: Record, config: RunConfig) -> bool:
    traces = set(code_of(config).get("programs", {}).values())
    return traces <= set(record.code.get("programs", {}).values())


def say_what_is_unknown(record: Record, config: RunConfig) -> None:
    """Call it for a run that passes for `config`'s."""
    if has_todays_trace(record, config):
        return
    notice = (
        f"runs with {_names(config)} were trained with other library versions or hardware. The "
        "hash of the source matches, so they are used; but a change since in a file, a setting or "
        "an object that it reads could go unnoticed"
    )
    if notice not in remembered():
        remembered()[notice] = True
        log.warning("%s", notice)


def _names(config: RunConfig) -> str:
    return " and ".join(sorted({kind.__name__ for kind in own_classes(config)}))
