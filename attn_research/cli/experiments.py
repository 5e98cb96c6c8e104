"""train, prepare and check."""

import json
from argparse import Namespace

from attn_research.cli.options import join_hosts, settings
from attn_research.cli.variants import classes_in
from attn_research.devices import hosts
from attn_research.errors import log, require, unknown
from attn_research.files import local_path
from attn_research.runs.config import SCALES, RunConfig
from attn_research.runs.record import Record
from attn_research.specs import from_json, override
from attn_research.sweeps.lookup import load_sweep, load_value


def _one_config(arguments: Namespace) -> RunConfig:
    """Here --set has the last word, after the row."""
    if getattr(arguments, "repeat", None):
        require(
            arguments.row is None and arguments.scale is None,
            "--repeat takes the whole config from the record, so --row and --scale are no use",
        )
        record = Record.read(local_path(arguments.repeat))
        config = from_json(RunConfig, record.config, variants=classes_in(arguments.code))
    else:
        declared = load_sweep(arguments.sweep)
        config = declared.config(arguments.row or declared.baseline, scale=arguments.scale)
    return override(config, settings(arguments))


def train(arguments: Namespace) -> int:
    from attn_research.runs import train as runs

    join_hosts(arguments)
    config = _one_config(arguments)
    if arguments.seed is not None:
        config = override(config, {"seed": arguments.seed})
    record = runs.train(config, out=arguments.out, mesh=arguments.mesh)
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
    from attn_research.testing import check_variant

    variant, name = load_value(arguments.variant), arguments.variant.rpartition(":")[2]
    if arguments.scale is None and not arguments.set:
        check_variant(variant)
    else:
        if (scale := arguments.scale or "demo") not in SCALES:
            raise unknown("scale", scale, SCALES)
        check_variant(variant, model=override(SCALES[scale], settings(arguments)).model)
    print(
        f"{name} keeps the contract: no leak from the future, padding or neighbours; "
        "cached decoding equals the full pass; gradients are finite"
    )
