"""compare, screen, sweep and plan."""

import dataclasses
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from attn_research.cli.options import join_hosts, settings, start_settings
from attn_research.cli.printing import print_report
from attn_research.core.buckets import is_url
from attn_research.core.errors import UserError, log, require
from attn_research.core.files import opened, resolved
from attn_research.sweeps import executors
from attn_research.sweeps.declaration import Sweep
from attn_research.sweeps.lookup import load_sweep
from attn_research.sweeps.selection import Selection, Trial
from attn_research.training import hosts


def _sizes(arguments: Namespace) -> tuple[float, ...]:
    try:
        return () if arguments.sizes is None else tuple(map(float, arguments.sizes.split(",")))
    except ValueError:
        raise UserError(f"--sizes takes numbers such as 0.5,1,2, not {arguments.sizes!r}") from None


def _trial(arguments: Namespace, as_compare: bool) -> Trial:
    also_tune = (
        x.strip() for paths in getattr(arguments, "also_tune", ()) for x in paths.split(",")
    )
    trial = Trial(
        tune=arguments.tune,
        also_tune=tuple(also_tune),
        match=None if arguments.match == "none" else arguments.match,
        max_seeds=arguments.max_seeds,
        sizes=_sizes(arguments),
        max_passes=getattr(arguments, "max_passes", None),
        screen=arguments.command == "screen",
    )
    trial = trial.as_compare() if as_compare else trial
    return dataclasses.replace(trial, match=None) if arguments.match == "none" else trial


def _command(arguments: Namespace, *start: str) -> str:
    """As typed, less the choice of rows and seeds, and of where to run them."""
    words = ["attn", arguments.command, *start]
    for flag in ("scale", "base", "data", "pair", "columns", "start", "match", "sizes", "out"):
        if (value := getattr(arguments, flag, None)) is not None:
            words += [f"--{flag}", value]
    for file in arguments.code:
        words += ["--code", file]
    for path in getattr(arguments, "also_tune", ()):
        words += ["--tune", path]
    if arguments.header is not None:
        words.append("--header" if arguments.header else "--no-header")
    return shlex.join([*words, *(["--set", *arguments.set] if arguments.set else [])])


def _selection(
    arguments: Namespace, declared: Sweep, trial: Trial, command: str
) -> tuple[Selection, str]:
    rows = arguments.rows
    if rows is not None:
        rows = [rows] if rows in declared.named_rows else [n.strip() for n in rows.split(",")]
    scale = declared.scale_name(arguments.scale)
    name = "-".join(filter(None, [Path(arguments.sweep).stem, scale]))
    changes = start_settings(arguments) | settings(arguments)
    selection = Selection(declared, arguments.scale, changes, rows, arguments.seeds, trial, command)
    return selection, resolved(arguments.out or Path("runs", name))


def _executor(arguments: Namespace) -> executors.Executor:
    if arguments.executor == "slurm":
        from attn_research.sweeps.cluster import parse_options
        from attn_research.sweeps.slurm import Slurm

        require(arguments.lanes is None, "--lanes cannot go with --executor slurm")
        require(not is_url(arguments.out), "--executor slurm needs an --out that the nodes mount")
        executors.keep_off_accelerators()
        return Slurm(parse_options(arguments.slurm), arguments.workers)
    require(not arguments.slurm, "--slurm needs --executor slurm")
    join_hosts(arguments)
    return executors.local_executor(arguments.workers, arguments.mesh, arguments.lanes)


def _ask(cost: str) -> None:
    if sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty():
        print(f"attn: {cost}. Start? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise UserError(f"{cost}. Nothing was trained; to start it, give --yes")


def _run(
    arguments: Namespace,
    executor: executors.Executor,
    select: Callable[[Path], Selection],
    out: str,
) -> int:
    from attn_research.report.write import report_on
    from attn_research.sweeps.launch import launch

    with hosts.output_folder(out) as folder:
        jobs = launch(
            select(folder),
            folder,
            executor,
            mesh=arguments.mesh,
            shard=arguments.shard,
            track=arguments.track,
            ask=None if arguments.yes else _ask,
        )
        if not hosts.is_leader():
            return 0
        if unfinished := [job.name for job in jobs if not job.finished]:
            log.warning("%s failed; the same command tries again", ", ".join(unfinished))
        if unfinished and not any(folder.glob("runs/*/*/record.json")):
            return 1
        report = report_on(folder)
    print_report(report, out, as_json=arguments.json)
    return int(bool(unfinished))


def sweep(arguments: Namespace) -> int:
    executor, declared = _executor(arguments), load_sweep(arguments.sweep)
    trial = _trial(arguments, declared.as_compare)
    command = _command(arguments, arguments.sweep, *["--tune"] * arguments.tune)
    selection, out = _selection(arguments, declared, trial, command)
    return _run(arguments, executor, lambda _: selection, out)


def compare(arguments: Namespace) -> int:
    from attn_research.sweeps.comparison import DEFAULT_SCALE, default_folder, selection_of
    from attn_research.sweeps.screen import Ideas, without_broken

    executor, command = _executor(arguments), _command(arguments)
    scale, trial = arguments.scale or DEFAULT_SCALE, _trial(arguments, as_compare=True)
    changes = start_settings(arguments) | settings(arguments)
    out = resolved(arguments.out or default_folder(scale, arguments.base, arguments.command))

    def of(some: Ideas) -> Selection:
        return selection_of(some, scale, changes, trial, command, arguments.base)

    def select(folder: Path) -> Selection:
        if not trial.screen:
            return of(arguments.changes)
        return without_broken(arguments.changes, of, folder, executor, arguments.mesh)

    return _run(arguments, executor, select, out)


screen = compare  # which reads from its arguments that it is a screen


def plan(arguments: Namespace) -> None:
    from attn_research.cli.plan_table import plan_table
    from attn_research.sweeps import plan as plans

    require(arguments.topology or not arguments.mesh, "--mesh needs --topology here")
    executors.keep_off_accelerators()
    require(not (arguments.topology and arguments.sizes), "--topology cannot go with --sizes")
    trial = Trial(sizes=_sizes(arguments))
    selection, out = _selection(arguments, load_sweep(arguments.sweep), trial, "")
    with opened(out) as folder:
        rows = plans.plan(selection, folder)
    if arguments.topology:
        from attn_research.sweeps.topology import fit_on

        configs = {row: configs[0] for row, configs in selection.runs.items()}
        fits = fit_on(arguments.topology, arguments.mesh, configs)
        rows = [row | fit for row, fit in zip(rows, fits, strict=True)]
    print(json.dumps(rows, indent=1) if arguments.json else plan_table(rows, out))
