"""The launcher: check every row, train what is missing, write the report."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax

from attn_research.core.errors import UserError, log, require
from attn_research.core.specs.source import one_version
from attn_research.report.result import Report
from attn_research.report.write import report_on
from attn_research.runs.identity import adopt
from attn_research.runs.scoring import renew_test_set
from attn_research.runs.trackers import check_tracker
from attn_research.runs.tracking import Track, tracking
from attn_research.runs.train import notices
from attn_research.sweeps import limits
from attn_research.sweeps.declaration import Sweep
from attn_research.sweeps.executors import Executor, Local
from attn_research.sweeps.folder import Datasets, SweepFolder
from attn_research.sweeps.grids import Changes
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.schedule import JobQueue, Scheduler
from attn_research.sweeps.selection import Selection, Trial
from attn_research.training import hosts
from attn_research.training.mesh import parse_mesh


def run_sweep(
    sweep: Sweep,
    *,
    out: str | os.PathLike[str],
    scale: str | None = None,
    settings: Changes | None = None,
    rows: Iterable[str] | None = None,
    seeds: int | None = None,
    mesh: str | None = None,
    workers: int | None = None,
    lanes: int | None = None,
    tune: bool = False,
    match: str | None = None,
    max_seeds: int | None = None,
    sizes: Sequence[float] = (),
    track: Track = None,
) -> Report:
    """Trains the runs that `out` lacks, and reports on all that it holds.

    Args:
        sweep: The base and its rows.
        out: The sweep's folder, or a `gs://` address.
        scale: Which of the sweep's bases; by default its first.
        settings: Changes to the base, such as {"data.source": "my-text"} or those of `start_from`.
        rows: The names of those to train; by default all.
        seeds: For each row; by default the sweep's own number.
        mesh: For each run, such as "data=2,fsdp=2".
        workers: Processes; by default one for each core. 0 trains in this process.
        lanes: The most runs in one program; by default 1 on a CPU, and elsewhere what fits.
        tune: Search for each row's learning rate first.
        match: "params", "flops" or "time": what each row gets as much of as the baseline. "auto"
            is what its `Row` says.
        max_seeds: Add seeds in rounds, up to so many, until each row is decided.
        sizes: Repeat at these multiples of the size and the tokens.
        track: "mlflow", "wandb", or a function that is given each `RunUpdate`.

    Returns:
        The report, which is also written to `out`.

    Examples:
        >>> sweep = Sweep(rows={"pre-norm": {"model.pre_norm": True}})
        >>> print(run_sweep(sweep, out="runs/norms", seeds=3))  # doctest: +SKIP
    """
    trial = Trial(tune=tune, match=match, max_seeds=max_seeds, sizes=tuple(sizes))
    trial = trial.as_compare() if sweep.as_compare else trial
    chosen = None if rows is None else list(rows)
    selection = Selection(sweep, scale, settings, chosen, seeds, trial, "run_sweep()")
    with hosts.output_folder(out) as folder:
        launch(selection, folder, Local(workers, lanes=lanes), mesh=mesh, track=track)
        return report_on(folder)


@one_version()
def prepared(
    selection: Selection,
    out: Path,
    executor: Executor,
    mesh: str | None,
    *,
    ask: Callable[[str], None] | None = None,
    shards: int = 1,
    datasets: Datasets | None = None,
) -> list[SweepFolder]:
    """Each size's folder, once every check has passed. It writes no run and no `sweep.json`."""
    if mesh not in (None, "pmap"):
        parse_mesh(str(mesh))
    trial, datasets = selection.trial, {} if datasets is None else datasets
    first = SweepFolder(selection, out, 1.0, datasets)
    # A size from an earlier command is still reported, so it is checked too.
    sizes = sorted({*trial.sizes, *(first.old.sizes if first.old else ())} - {1})
    checked = [first, *(SweepFolder(selection, out, size, datasets) for size in sizes)]
    folders = [each for each in checked if each.size in (1, *trial.sizes)]
    executor.check(mesh, [each.configs[row] for each in folders for row in selection.runs])
    if ask is not None and (cost := limits.great_cost(folders, executor, shards)):
        hosts.on_leader(lambda: ask(cost))
    is_elsewhere = executor.cores is None and jax.default_backend() == "cpu"
    for folder in checked:
        folder.prepare(mesh, times_here=not is_elsewhere and jax.process_count() == 1)
    for folder in folders:
        limits.check_passes(folder)
    return checked


@one_version()
def launch(
    selection: Selection,
    out: Path,
    executor: Executor,
    *,
    mesh: str | None = None,
    shard: str | None = None,
    track: Track = None,
    ask: Callable[[str], None] | None = None,
) -> list[Job]:
    """The jobs that were called for, after each has had its turn.

    `ask` is told of a cost of days before any is spent, and raises to refuse it.
    """
    check_tracker(track)
    part, trial = _parse_shard(shard), selection.trial
    require(
        shard is None or not trial.is_adaptive,
        "--shard cannot go with --tune or --max-seeds, whose later runs depend on all the earlier; "
        "give each machine its own --rows, or use --executor slurm",
    )
    checked = prepared(selection, out, executor, mesh, ask=ask, shards=part.step)
    first, folders = checked[0], [each for each in checked if each.size in (1, *trial.sizes)]
    hosts.on_leader(lambda: _renew_runs(checked))
    kinds = {(c.task, c.data): c for row in selection.runs for c in [first.configs[row]]}.values()
    for notice in dict.fromkeys(text for c in kinds for text in notices(c, first.dataset(c))):
        log.warning("%s", notice)
    schedulers, runs = [], trial.runs_at_a_time
    workers = executor.grouping.workers if len(folders) == 1 else 1
    for folder in checked:  # a size that is only reported has to know of edited rows too
        hosts.on_leader(folder.save if folder in folders else folder.mark_edits)
    for folder in folders:
        lanes, all_runs = 1, runs * len(selection.runs) * len(folders)
        if trial.is_adaptive:
            step_flops = folder.flops[folder.baseline] / folder.configs[folder.baseline].train.steps
            lanes = executor.grouping.lanes(step_flops, runs, all_runs)
        schedulers.append(Scheduler(folder, mesh, lanes, workers))
    queue = JobQueue(schedulers, part)
    require(bool(queue.jobs), f"shard {shard} has no runs")
    queue.state_cost(out, executor.cores)
    with tracking(track, functools.partial(queue.tracked, out.name)):
        executor.run(queue, out)
    hosts.on_leader(lambda: _adopt_jobs(queue))
    return queue.needed


def _renew_runs(folders: list[SweepFolder]) -> None:
    """Stored runs take the present names of the user's parts, and the present test set."""
    for folder in folders:
        for place, config in folder.stored_runs():
            adopt(place, config)
            renew_test_set(place, config, folder.dataset(config))


def _adopt_jobs(queue: JobQueue) -> None:
    """A worker on another device traces another program than the next launcher will."""
    for job in queue.jobs.values():
        if job.record is not None:
            adopt(job.folder, job.config, just_trained=True)


def _parse_shard(text: str | None) -> slice:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text or "0/1")
    if match is None or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard takes i/n with i from 0 to n-1, such as 0/4, not {text!r}")
    return slice(int(match[1]), None, int(match[2]))
