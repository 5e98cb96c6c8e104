"""What a tracker is told. MLflow and Weights & Biases each log the steps that they lack."""

import contextlib
import importlib.util
import json
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attn_research.core.errors import require, unknown
from attn_research.core.files import read_json
from attn_research.core.locks import locked
from attn_research.core.specs.serialise import TYPE, display
from attn_research.training.metrics_log import read_metrics

FILE, FORMAT = "tracking.json", 1
_NAMES, _PROJECT = ("mlflow", "wandb"), "attn-research"
_MLFLOW_BATCH = 1000  # the most metrics that it stores in one transaction
_MLFLOW_STATUS = {"running": "RUNNING", "interrupted": "KILLED", "done": "FINISHED"}


@dataclass(frozen=True, kw_only=True)
class RunUpdate:
    """News of one run, for the function that `train`, `run_sweep` or `compare` gets as `track`.

    Args:
        folder: The run's folder.
        name: Such as "swiglu seed 2" or "base at rate 0.006"; for a lone run, its folder's name.
        row: Its row in a sweep, or "".
        sweep: The name of its sweep's folder, or "".
        config: Every field of its config, as nested dicts.
        status: "running", "interrupted", "failed", "diverged" or "done".
        steps: The lines of `metrics.jsonl` since the last update, each with its `step`.
        scores: Such as `dev_ppl`, once the run is done.

    Examples:
        >>> def show(update: RunUpdate) -> None:
        ...     for line in update.steps:
        ...         print(update.name, line["step"], line["loss"])
        >>> train(SCALES["demo"], out="runs/one", track=show)  # doctest: +SKIP
    """

    folder: Path
    name: str
    row: str
    sweep: str
    config: dict[str, Any]
    status: str
    steps: list[dict[str, Any]]
    scores: dict[str, float]


Tracker = Callable[[RunUpdate], object]


@contextlib.contextmanager
def _notes(folder: Path) -> Iterator[dict[str, Any]]:
    """The run's id and what was sent, under a lock that lets two launchers share a folder.

    They lie in the run's folder, so a moved run keeps its id and a new run gets another.
    """

    def save() -> None:  # not by `write_json`, which from this thread would upload a bucket's run
        partial = folder / f".{FILE}.partial"
        partial.write_text(json.dumps({"format": FORMAT} | notes) + "\n")
        partial.replace(folder / FILE)

    with locked(folder / ".tracking.lock", wait=True):
        if (folder / FILE).exists():
            notes = read_json(folder / FILE, version=FORMAT)
        else:
            notes = {"id": uuid.uuid4().hex}
            save()
        before = dict(notes)
        yield notes
        if notes != before:
            save()


def _settings(value: Any) -> Any:
    """Nested by section. A part is one setting, written as a user would write it."""
    if isinstance(value, dict) and TYPE not in value:
        return {name: _settings(each) for name, each in value.items()}
    return display(value) if isinstance(value, dict | list) else value


def _numbers(line: dict[str, Any]) -> dict[str, float]:
    return {name: math.nan if x is None else x for name, x in line.items()}


def _final(update: RunUpdate) -> dict[str, float]:
    return {f"final/{name}": x for name, x in update.scores.items()}


class _MLflow:
    """The store itself says which steps it has, so a kill at any moment repeats none."""

    def __init__(self) -> None:
        import mlflow

        self._mlflow, self._client = mlflow, None
        self._ids: dict[Path, str] = {}

    def __call__(self, update: RunUpdate) -> None:
        from flax.traverse_util import flatten_dict

        client: Any = self._client or self._mlflow.MlflowClient()
        self._client = client
        with _notes(update.folder) as notes:
            if update.folder not in self._ids:
                self._ids[update.folder] = self._find_or_create(client, update, notes["id"])
            run = client.get_run(id_ := self._ids[update.folder])
            if not run.data.params:
                settings = flatten_dict(_settings(update.config), sep=".").items()
                params = [self._mlflow.entities.Param(name, str(x)) for name, x in settings]
                client.log_batch(id_, params=params)
            for batch in self._batches(update, run.data.metrics):
                client.log_batch(id_, metrics=batch, synchronous=True)
            if (status := _MLFLOW_STATUS.get(update.status, "FAILED")) == run.info.status:
                return
            (client.update_run if status == "RUNNING" else client.set_terminated)(id_, status)

    def _find_or_create(self, client: Any, update: RunUpdate, own_id: str) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or update.sweep or _PROJECT
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        if runs := client.search_runs([experiment], f"tags.attn_id = '{own_id}'"):
            return runs[0].info.run_id
        tags = {"attn_id": own_id, "row": update.row, "folder": str(update.folder)}
        return client.create_run(experiment, tags=tags, run_name=update.name).info.run_id

    def _batches(self, update: RunUpdate, has: dict[str, float]) -> Iterator[list[Any]]:
        """Of whole steps. `has` holds each metric's last value, and `step` is one of them."""
        now = int(1000 * time.time())
        lines = [(x["step"], _numbers(x)) for x in update.steps if x["step"] > has.get("step", -1)]
        scores = {name: x for name, x in _final(update).items() if has.get(name) != x}
        batch: list[Any] = []
        for step, values in [*lines, (update.config["train"]["steps"], scores)]:
            if len(batch) + len(values) > _MLFLOW_BATCH:
                yield batch
                batch = []
            for name, x in values.items():
                allowed = re.sub(r"[^\w./ -]", "_", name)
                batch.append(self._mlflow.entities.Metric(allowed, x, now, step))
        if batch:
            yield batch


class _WandB:
    """A server says which steps it has. Offline, the run's notes do."""

    def __init__(self) -> None:
        import wandb

        self._wandb = wandb
        self._open: dict[Path, Any] = {}

    def __call__(self, update: RunUpdate) -> None:
        user = self._wandb.setup().settings
        offline, project = user.mode in ("offline", "dryrun"), user.project or _PROJECT
        key = f"wandb {user.mode} {user.entity or ''}/{project}"
        with _notes(update.folder) as notes:
            sent = notes.get(key, {"step": -1})
            last = max([sent["step"], *(line["step"] for line in update.steps)])
            now = {"step": last, "status": update.status, "scores": update.scores}
            if now == sent:
                return
            if update.folder not in self._open:
                self._open[update.folder] = self._resume(update, notes, project, offline)
            run = self._open[update.folder]
            first = sent["step"] + 1 if offline else run.step
            # A run that is new to W&B also lacks the steps that the deleted one was sent.
            lines = read_metrics(update.folder) if first <= sent["step"] else update.steps
            for line in (line for line in lines if first <= line["step"] <= last):
                run.log(_numbers(line), step=line["step"], commit=True)
            run.summary.update(_final(update) | {"status": update.status})
            if update.status != "running":
                self._open.pop(update.folder).finish(exit_code=int(update.status != "done"))
            notes[key] = now

    def _resume(self, update: RunUpdate, notes: dict[str, Any], project: str, offline: bool) -> Any:
        """W&B refuses the id of a run that was deleted there, at times with a bare time-out."""
        try:
            return self._begin(update, notes.get("wandb_id", notes["id"]), project, offline)
        except self._wandb.errors.CommError:
            run = self._begin(update, new_id := uuid.uuid4().hex, project, offline)
            notes["wandb_id"] = new_id  # only now, so that an outage leaves the run its id
            return run

    def _begin(self, update: RunUpdate, id_: str, project: str, offline: bool) -> Any:
        # What this process prints and uses says nothing of a run that a worker trains.
        quiet = self._wandb.Settings(console="off", silent=True, x_disable_stats=True)
        return self._wandb.init(
            id=id_,
            project=project,
            name=update.name,
            group=update.sweep or None,
            config=_settings(update.config) | {"row": update.row},
            resume=None if offline else "allow",
            reinit="create_new",
            settings=quiet,
        )

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish(exit_code=1)


def check_tracker(track: object) -> None:
    """Refuses a tracker that cannot work, before anything trains."""
    if track is None or callable(track):
        return
    if not isinstance(track, str) or track not in _NAMES:
        raise unknown("tracker", str(track), _NAMES)
    installed = importlib.util.find_spec(track) is not None
    require(installed, f'tracking with {track} needs it installed: pip install ".[{track}]"')


def tracker_for(track: str | Tracker) -> contextlib.AbstractContextManager[Tracker]:
    if track == "wandb":
        return contextlib.closing(_WandB())
    return contextlib.nullcontext(_MLflow() if isinstance(track, str) else track)
