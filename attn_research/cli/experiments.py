"""sweep, train, plan, prepare and check."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from attn_research.cli.variants import classes_in
from attn_research.devices import hosts
from attn_research.errors import UserError, describe, log, require, unknown
from attn_research.files import local_path
from attn_research.runs.config import SCALES, RunConfig
from attn_research.runs.record import Record
from attn_research.specs import from_json, override, parse_settings
from attn_research.sweeps.jobs import Selection
from attn_research.sweeps.lookup import load_file, load_sweep


def _settings(arguments: Namespace) -> dict[str, Any]:
    flags = {"source": "data", "pair": "pair", "columns": "columns", "header": "header"}
    given = {f"data.{field}": getattr(arguments, flag) for field, flag in flags.items()}
    return {k: v for k, v in given.items() if v is not None} | parse_settings(arguments.set)


def _selection(arguments: Namespace) -> tuple[Selection, Path]:
    declared, rows = load_sweep(arguments.sweep), arguments.rows
    if rows is not None:
        rows = [rows] if rows in declared.named_rows else [n.strip() for n in rows.split(",")]
    name = "-".join(
        filter(None, [Path(arguments.sweep).stem, declared.scale_name(arguments.scale)])
    )
    selection = Selection(declared, arguments.scale, _settings(arguments), rows, arguments.seeds)
    return selection, local_path(arguments.out or Path("runs", name))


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
    return override(config, _settings(arguments))


def _join_hosts(arguments: Namespace) -> None:
    place = arguments.coordinator, arguments.hosts, arguments.host_index
    if arguments.distributed or any(value is not None for value in place):
        hosts.join(*place)
        if not hosts.is_leader():
            log.setLevel("ERROR")


def sweep(arguments: Namespace) -> int:
    from attn_research.report.write import write_report
    from attn_research.sweeps import executors
    from attn_research.sweeps.launch import launch

    executor: executors.Executor
    if arguments.executor == "slurm":
        from attn_research.sweeps.slurm import Slurm

        executors.keep_off_accelerators()
        executor = Slurm(parse_settings(arguments.slurm, flag="--slurm"), arguments.workers)
    else:
        require(not arguments.slurm, "--slurm needs --executor slurm")
        _join_hosts(arguments)
        executor = executors.local_executor(arguments.workers, arguments.mesh)
    selection, out = _selection(arguments)
    jobs = launch(selection, out, executor, mesh=arguments.mesh, shard=arguments.shard)
    if not hosts.is_leader():
        return 0
    print(f"\n{write_report(out)}\n\nThe report is {out / 'report.html'}")
    if unfinished := [job.name for job in jobs if not job.finished]:
        log.warning("%s failed; the same command tries again", ", ".join(unfinished))
    return int(bool(unfinished))


def train(arguments: Namespace) -> int:
    from attn_research.runs import train as runs

    _join_hosts(arguments)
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


def plan(arguments: Namespace) -> None:
    from attn_research.cli.plan_table import plan_table
    from attn_research.sweeps import executors
    from attn_research.sweeps import plan as plans

    require(arguments.topology or not arguments.mesh, "--mesh needs --topology here")
    executors.keep_off_accelerators()
    selection, out = _selection(arguments)
    rows = plans.plan(selection, out)
    if arguments.topology:
        from attn_research.sweeps.topology import fit_on

        configs = {row: configs[0] for row, configs in selection.runs.items()}
        fits = fit_on(arguments.topology, arguments.mesh, configs)
        rows = [row | fit for row, fit in zip(rows, fits, strict=True)]
    print(json.dumps(rows, indent=1) if arguments.json else plan_table(rows, out))


def prepare(arguments: Namespace) -> None:
    from attn_research.runs.overview import as_text, overview

    facts = overview(_one_config(arguments))
    print(json.dumps(facts, indent=1, ensure_ascii=False) if arguments.json else as_text(facts))


def check(arguments: Namespace) -> None:
    from attn_research.testing import check_variant

    file, colon, name = arguments.variant.rpartition(":")
    require(bool(colon and file and name), f"expected FILE.py:NAME, not {arguments.variant!r}")
    names = vars(load_file(Path(file)))
    if name not in names:
        raise unknown(f"name in {file}", name, [each for each in names if each[0] != "_"])
    try:
        variant = names[name]() if isinstance(names[name], type) else names[name]
    except (TypeError, ValueError) as error:
        raise UserError(
            f"cannot make {name}(): {describe(error)}. Name an instance of it"
        ) from None
    if arguments.scale is None and not arguments.set:
        check_variant(variant)
    else:
        if (scale := arguments.scale or "demo") not in SCALES:
            raise unknown("scale", scale, SCALES)
        check_variant(variant, model=override(SCALES[scale], _settings(arguments)).model)
    print(
        f"{name} keeps the contract: no leak from the future, padding or neighbours; "
        "cached decoding equals the full pass; gradients are finite"
    )
