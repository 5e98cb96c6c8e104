"""Training runs in their folders, from the start or from where they stopped."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from attn_research.core.errors import UserError, log
from attn_research.core.locks import locked
from attn_research.core.specs.source import one_version
from attn_research.runs import datasets, identity, scoring
from attn_research.runs.config import RunConfig
from attn_research.runs.progress import ProgressDisplay
from attn_research.runs.record import Record
from attn_research.runs.run import Run
from attn_research.runs.trackers import check_tracker
from attn_research.runs.tracking import Track, Tracked, tracking
from attn_research.training import hosts
from attn_research.training.dispatch import compile_dispatch
from attn_research.training.lane import Progress
from attn_research.training.loop import Loop
from attn_research.training.mesh import Layout
from attn_research.training.short_run import ShortRun
from attn_research.training.stopping import Interrupted, stop_requests
from attn_research.training.workload import Dataset, Params


class Assignment(NamedTuple):
    config: RunConfig
    folder: Path
    on_progress: Callable[[Progress], None]


class Busy(UserError):
    """Another process is training this run."""


@one_version()
def train(
    config: RunConfig, *, out: str | os.PathLike[str], mesh: str | None = None, track: Track = None
) -> Record:
    """Trains and evaluates one run, or continues to. A finished run is left as it is.

    Args:
        config: What to train.
        out: The run's folder, or a `gs://` address. One that holds another run is refused.
        mesh: Such as "data=2,fsdp=2". By default every device takes its own rows.
        track: "mlflow", "wandb", or a function that is given each `RunUpdate`.

    Returns:
        The run's record, with its `status` and its `metrics`.

    Examples:
        >>> config = override(SCALES["demo"], {"train.steps": 20})
        >>> train(config, out="runs/one").status  # doctest: +SKIP
        'done'
    """
    check_tracker(track)
    hosts.check_joined()
    with hosts.output_folder(out) as folder:
        return _train_in(folder, config, mesh, track)


def _train_in(folder: Path, config: RunConfig, mesh: str | None, track: Track) -> Record:
    layout = Layout.of(mesh)
    identity.existing_record(folder, config, None)  # before any download
    identity.check_kernels(config, layout.device)
    identity.check_parts(folder, config, layout.device)
    dataset = datasets.prepared(config, [folder])
    for notice in notices(config, dataset):
        log.warning("%s", notice)
    hosts.on_leader(lambda: identity.adopt(folder, config))
    hosts.on_leader(lambda: scoring.renew_test_set(folder, config, dataset))
    with tracking(track, lambda: [Tracked(folder, folder.name)]), ProgressDisplay() as display:
        return train_prepared(config, dataset, folder, layout, display.watcher(folder.name))


def notices(config: RunConfig, dataset: Dataset) -> list[str]:
    return [*dataset.facts["notices"], *config.task.notices(config, dataset)]


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Raises `Busy` if another process holds the run."""

    def claim() -> bool:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(locked(folder / ".lock", wait=False))
        except filelock.Timeout:
            return False
        return True

    with contextlib.ExitStack() as stack:
        if not hosts.on_leader(claim):
            raise Busy(f"another process is training {folder}")
        yield


def train_prepared(
    config: RunConfig,
    dataset: Dataset,
    folder: Path,
    layout: Layout,
    on_progress: Callable[[Progress], None],
) -> Record:
    if train_together([Assignment(config, folder, on_progress)], dataset, layout, 1):
        raise Busy(f"another process is training {folder}")
    return Record.read(folder)


@one_version()
def train_together(
    assignments: Sequence[Assignment], dataset: Dataset, layout: Layout, lanes: int
) -> list[Path]:
    """The runs have one `program_key`. Returns the folders that another process holds."""

    def is_finished(assignment: Assignment) -> bool:
        def look() -> bool:
            record = identity.existing_record(assignment.folder, assignment.config, dataset)
            return record is not None and record.finished

        return hosts.on_leader(look)

    runs, busy = [], []
    with contextlib.ExitStack() as locks:
        for assignment in (each for each in assignments if not is_finished(each)):
            identity.check_parts(assignment.folder, assignment.config, layout.device)
            try:
                locks.enter_context(claimed(assignment.folder))
            except Busy:
                busy.append(assignment.folder)
                continue
            if not is_finished(assignment):  # again, now that no other process can finish it
                runs.append(
                    Run(
                        assignment.config,
                        dataset,
                        assignment.folder,
                        layout,
                        assignment.on_progress,
                    )
                )
        try:
            _carry_out(runs, lanes)
        except BaseException as error:
            for run in runs:
                run.stopped_by(error)
            raise
    hosts.catch_up()
    return busy


def _carry_out(runs: list[Run], lanes: int) -> None:
    weights: dict[Run, Params] = {}
    by_step = collections.defaultdict(list)  # a kill can fall between two lanes' saves
    for run in runs:
        run.begin()
        if (params := run.saved_weights()) is None:
            by_step[run.newest_checkpoint()].append(run)
        else:
            weights[run] = params
    for step, alike in by_step.items():
        weights |= _train(alike, step, lanes)
    failures = []
    for run, params in weights.items():
        try:
            run.finish(params)
        except Exception as error:  # which must not keep the others from their scores
            run.stopped_by(error)
            failures.append(error)
    if failures:
        raise failures[0]


def _train(runs: list[Run], step: int, lanes: int) -> dict[Run, Params]:
    first = runs[0]
    recipe, workload = first.recipe, first.workload
    flops = workload.cost.flops / recipe.train.steps
    dispatch = compile_dispatch(recipe, first.rates, workload.feed, first.layout, lanes, flops)
    here = identity.environment(dispatch.batches, recipe.objective.dtype) | {
        "lanes": dispatch.lanes
    }
    log.info(
        "%s parameters on %d × %s (%s), %s, %d microbatch%s an update",
        f"{first.record.params:,}",
        *(here[key] for key in ("devices", "device", "mesh", "precision", "microbatches")),
        "es" * (here["microbatches"] != 1),
    )
    weights, feeds = {}, {(x.config.seed, x.config.start): x.workload.feed for x in runs}
    for index in range(0, len(runs), dispatch.lanes):
        some = runs[index : index + dispatch.lanes]
        own = {x: x.lane(feeds[x.config.seed, x.config.start], here) for x in some}
        with stop_requests() as stop:
            each, share = list(own.values()), first.config.train.short_budget
            short_run = None if share is None else ShortRun.of(recipe, share, each)
            loop = Loop(
                recipe=recipe, dispatch=dispatch, lanes=each, stop=stop, short_run=short_run
            )
            try:
                final = loop.run(step)
            finally:
                for run in (run for run, lane in own.items() if lane.diverged):
                    run.update(status="diverged", error=own[run].diverged)
            for run, lane in own.items():
                if not lane.diverged:
                    run.save_weights(final[lane])
                    weights[run] = final[lane]
            if hosts.on_any(stop.is_set()):
                raise Interrupted("stopped after the last step, and saved", stop.signal)
    return weights
