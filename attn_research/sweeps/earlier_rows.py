"""Whether the rows that earlier commands left in a folder still have the code of their runs."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from attn_research.core.errors import UserError
from attn_research.core.specs import from_json, override
from attn_research.core.specs.serialise import TYPE
from attn_research.runs import edits, identity
from attn_research.runs.config import RunConfig
from attn_research.runs.record import Record
from attn_research.runs.settings import RATE_PATHS, Settings, map_parts, setting
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps.sizing import SCALED
from attn_research.sweeps.tuning import at_settings

State = Literal["same", "edited", "unchecked"]


def state_of(
    row: str, run: Path, declare: Callable[[str], RunConfig | None], outline: Outline
) -> State:
    """`declare` gives a row's config by the files in its name; None if it cannot load them."""
    record, parts = Record.read(run), dict[str, Settings]()
    map_parts(lambda part, path: parts.setdefault(path, part), record.config)
    names = [part[TYPE] for part in parts.values()]
    if not names and ".py:" not in row:
        return "same"
    config = declare(row)
    # A notebook or a script names its rows freely, and has their classes in its own namespace.
    kinds = [vars(sys.modules["__main__"]).get(name) for name in names]
    classes = [kind for kind in kinds if isinstance(kind, type) and dataclasses.is_dataclass(kind)]
    if config is None and (".py:" in row or len(classes) < len(names)):
        return "unchecked"
    try:
        if config is None:
            config = from_json(RunConfig, edits.as_now_named(record, classes), variants=classes)
        chosen = ("seed", "model.d_ff", *SCALED, *RATE_PATHS)  # by the trial, and not by the code
        as_run = override(config, {path: setting(record.config, path) for path in chosen})
        as_run = at_settings(as_run, outline.tuned_settings(row, record)[1:])
        identity.existing_record(run, as_run, None)
    except UserError:
        return "edited"
    return "same"
