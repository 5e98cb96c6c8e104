"""train, prepare and check."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from attn_research.arrays.sources import is_users_code
from attn_research.arrays.task import ArrayTask
from attn_research.cli.options import join_hosts, settings, start_settings
from attn_research.cli.variants import classes_in
from attn_research.core.errors import UserError, log, require, unknown
from attn_research.core.files import opened
from attn_research.core.specs import differences, override, to_json
from attn_research.core.specs.serialise import display
from attn_research.layers.model_config import WholeModel
from attn_research.runs.config import RunConfig
from attn_research.runs.load import stored_config
from attn_research.runs.scales import SCALES
from attn_research.sweeps.declaration import Row, Sweep
from attn_research.sweeps.lookup import load_sweep, load_value
from attn_research.training import hosts


def _one_config(arguments: Namespace) -> RunConfig:
    whole = [f"--{flag}" for flag in ("repeat", "extend") if getattr(arguments, flag, None)]
    for flag in whole:
        require(
            arguments.row is None and arguments.scale is None,
            f"{flag} takes the whole config from the record, so --row and --scale are no use",
        )
    require(len(whole) < 2, "give --repeat or --extend, not both")
    if whole == ["--extend"]:
        return override(RunConfig(), start_settings(arguments) | settings(arguments))
    if whole:
        with opened(arguments.repeat) as folder:
            config = stored_config(folder, classes_in(arguments.code))
        require(
            not is_users_code(source := config.data.source) or "data.source" in settings(arguments),
            f"the data of {arguments.repeat} is made by {source}; to run it, name it with --data",
        )
        return override(config, start_settings(arguments) | settings(arguments))
    declared = load_sweep(arguments.sweep)
    row = arguments.row or declared.baseline
    return _row(declared, row, arguments.scale, start_settings(arguments), settings(arguments))


def _row(
    sweep: Sweep, row: str, scale: str | None, start: dict[str, Any], changes: dict[str, Any]
) -> RunConfig:
    """The row's changes come after --set, as in a sweep. A notice names what they replace."""
    config = sweep.config(row, scale=scale, settings=start | changes)
    try:
        asked = override(config, changes)
    except UserError as error:
        raise UserError(f"--set is of no use after the changes of row {row}: {error}") from None
    for path, kept, lost in differences(to_json(config), to_json(asked)):
        log.warning(
            "%s is %s, not the %s that --set gives, as row %s changes it afterwards",
            *(path, display(kept), display(lost), row),
        )
    return config


def train(arguments: Namespace) -> int:
    from attn_research.runs import train as runs

    join_hosts(arguments)
    config = _one_config(arguments)
    if arguments.seed is not None:
        config = override(config, {"seed": arguments.seed})
    record = runs.train(config, out=arguments.out, mesh=arguments.mesh, track=arguments.track)
    if record.status != "done":
        log.warning("the run %s: %s", record.status, record.error)
    elif hosts.is_leader():
        print(f"{arguments.out}, measured on {record.data['name']}")
        print("\n".join(f"{name:<24}{value:.4f}" for name, value in record.metrics.items()))
    return int(record.status != "done")


def prepare(arguments: Namespace) -> None:
    from attn_research.runs.overview import as_text, overview

    facts = overview(_one_config(arguments))
    print(json.dumps(facts, indent=1, ensure_ascii=False) if arguments.json else as_text(facts))


def check(arguments: Namespace) -> None:
    from attn_research.testing.check import TINY, check_in

    variant, name = load_value(arguments.variant), arguments.variant.rpartition(".py:")[2]
    scale, changes = arguments.scale, settings(arguments)
    if scale is not None and scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    if isinstance(variant, Row):
        variant = {**variant.changes, **variant.at_scale.get(scale or "", {})}
    is_whole = isinstance(
        variant.get("model.whole") if isinstance(variant, Mapping) else variant, WholeModel
    )
    base = SCALES[scale or ("mini" if is_whole else "demo")]  # a whole model cannot translate
    if not (scale or arguments.set or is_whole):
        base = RunConfig(model=TINY)
    shape = check_in(override(base, changes), variant)
    if isinstance(base.task, ArrayTask):
        print(f"{name} keeps the contract: gradients are finite, and nothing leaks from {shape}")
        return
    print(
        f"{name} keeps the contract: no leak from the future, padding or neighbours; "
        "cached decoding equals the full pass; gradients are finite. The future was checked with "
        f"{shape}"
    )
