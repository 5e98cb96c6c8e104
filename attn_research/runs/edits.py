"""Whether the user's code in a config is the code that a stored run was trained with.

Two things must agree: the source, less its names and comments, and the traced program. The source
covers what no probe reaches, and the trace covers what no reading finds, such as a file's content.
"""

import contextlib
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, log
from attn_research.core.files import digest, read_json, write_json
from attn_research.core.specs.fields import is_built_in, join, own_classes, specs_in
from attn_research.core.specs.serialise import CODE, TYPE
from attn_research.core.specs.source import current_reach, remembered, source_digest
from attn_research.layers.model_config import for_any_device
from attn_research.runs.config import RunConfig
from attn_research.runs.record import Record
from attn_research.testing.probe import Slots, digests
from attn_research.training import program

LATER_FILE, FORMAT = "code.json", 1


def _own_parts(config: RunConfig) -> dict[str, type]:
    return {path: type(part) for path, part in specs_in(config) if not is_built_in(type(part))}


def code_of(config: RunConfig) -> dict[str, Any]:
    """A record's `code`. It is empty if every part is built in."""
    reaches = {path: current_reach(kind) for path, kind in _own_parts(config).items()}
    if not reaches:
        return {}
    found: dict[str, Any] = {"sources": {path: x.source for path, x in reaches.items()}}
    traced, paths, tracer = None, None, program.tracer_digest()
    if any(own_classes((config.model, config.train, config.optimizer))):
        traced, paths = _trace(config)
        tracer = tracer if traced else f"{tracer}, untraced"  # which is no sign of an edit
    insides = [reach.library for reach in reaches.values()]
    return found | {"parameters": paths, "programs": {tracer: digest([traced, insides])}}


def _trace(config: RunConfig) -> tuple[str | None, str | None]:
    slots = Slots(
        model=for_any_device(config.model), train=config.train, optimizer=config.optimizer
    )
    try:
        return digests(slots)
    except Exception:  # such as a kernel for another device; the check says what is wrong
        log.debug("cannot trace the model", exc_info=True)
        return None, None


def _stored(folder: Path, record: Record) -> dict[str, Any]:
    """With what was learnt of the run later, which leaves a finished record as it was."""
    path = folder / LATER_FILE
    code = read_json(path, version=FORMAT) if path.exists() else record.code
    if code and not all(isinstance(code.get(key), dict) for key in ("sources", "programs")):
        raise UserError(f"the hashes of the code in {folder} are damaged")
    return code


def as_now_named(folder: Path, record: Record, kinds: Iterable[type]) -> dict[str, Any]:
    """The record's config, with the name and `@code` that its parts have among `kinds`."""
    sources = _stored(folder, record).get("sources", {})
    own = [x for x in kinds if sources and dataclasses.is_dataclass(x) and not is_built_in(x)]

    def renamed(value: Any, path: str) -> Any:
        if isinstance(value, list):
            return [renamed(item, f"{path}[{n}]") for n, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        value = {name: renamed(item, join(path, name)) for name, item in value.items()}
        if CODE in value and path in sources:
            # Only a class that is meant is read, as a file may define others that cannot be.
            named = [kind for kind in own if kind.__name__ == value.get(TYPE)]
            fields = value.keys() - {TYPE, CODE}
            alike = (x for x in own if {each.name for each in dataclasses.fields(x)} == fields)
            for kind in (*named, *alike):
                with contextlib.suppress(UserError):
                    if current_reach(kind).source == sources[path]:
                        return value | {TYPE: kind.__name__, CODE: source_digest(kind)}
            value[CODE] = "another"
        return value

    return renamed(record.config, "")


def hidden_edit(folder: Path, record: Record, config: RunConfig) -> str | None:
    """For a run whose config and source are those of `config`."""
    if not (then := _stored(folder, record)):
        return None
    now = code_of(config)
    [(tracer, traced)] = now["programs"].items()
    parts = " or ".join(now["sources"])
    if None not in (then.get("parameters"), now["parameters"]) and (
        then["parameters"] != now["parameters"]
    ):
        return f"the code of {parts} has been edited: its parameters have other names or shapes"
    if then["programs"].get(tracer, traced) != traced:
        return (
            f"the code of {parts} has been edited, or a file, setting or library object that it "
            "reads has changed: it computes something else"
        )
    return None


def say_what_is_unknown(folder: Path, record: Record, config: RunConfig) -> None:
    """For a run that passes for `config`'s."""
    names = " and ".join(sorted({kind.__name__ for kind in own_classes(config)}))
    if not names:
        return
    if not (then := _stored(folder, record)):
        _say_once(
            f"runs with {names} come from an earlier release, whose hash of your code matches but "
            "could miss an edit to an object, an imported helper or a derivative rule. They are "
            "used; if you have made such an edit since, train them again"
        )
    elif not set(code_of(config)["programs"].values()) <= set(then["programs"].values()):
        _say_once(
            f"runs with {names} were trained with other library versions or hardware. The source "
            "is unchanged, so they are used; but a change since in a file, a setting or a library "
            "object that it reads would go unnoticed"
        )


def remember(folder: Path, record: Record, config: RunConfig) -> None:
    """So that from now on an edit is noticed with these versions too."""
    now, programs = code_of(config), _stored(folder, record).get("programs", {})
    if not now["programs"].keys() <= programs.keys():
        with contextlib.suppress(OSError):  # in a read-only folder, the notice is given each time
            later = now | {"programs": programs | now["programs"]}
            write_json(folder / LATER_FILE, later, version=FORMAT)


def _say_once(notice: str) -> None:
    if notice not in remembered():
        remembered()[notice] = True
        log.warning("%s", notice)
