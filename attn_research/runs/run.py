"""One run's folder and record, from its first step to its scores."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp

from attn_research.core.errors import describe, log
from attn_research.core.files import write_atomically, write_json
from attn_research.runs import identity, start
from attn_research.runs.config import RunConfig
from attn_research.runs.record import SHORT_LOSS
from attn_research.training import checkpoint, hosts
from attn_research.training.compile import abstract_state
from attn_research.training.lane import Lane, Progress
from attn_research.training.mesh import Layout
from attn_research.training.metrics_log import read_metrics, thinned
from attn_research.training.optimizer import Rates
from attn_research.training.peaks import peak_flops
from attn_research.training.step import Recipe
from attn_research.training.workload import Dataset, Diverged, Feed, Params


class Run:
    """Whoever makes one holds the folder's lock."""

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        folder: Path,
        layout: Layout,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self.config, self.dataset, self.folder, self.layout = config, dataset, folder, layout
        self.on_progress = on_progress
        existing = identity.existing_record(folder, config, dataset)
        self.record = existing or identity.new_record(config, dataset)
        self.workload = config.task.workload(config, dataset, layout)
        self.recipe = Recipe.of(self.workload.objective, config.train, config.optimizer)
        self.rates = Rates.of(config.optimizer, config.model.d_model, self.workload.given)
        self._lane: Lane | None = None
        self._short_loss: float | None = None

    def begin(self) -> None:
        self.update(status="running", error=None)
        hosts.on_leader(lambda: self.workload.keep(self.folder))

    def update(self, **changes: Any) -> None:
        if self._lane is not None:
            changes = {"step": self._lane.step, "train_seconds": self._lane.seconds} | changes
        lines = read_metrics(self.folder)
        curve = [[x["step"], x["loss"], x["dev_loss"]] for x in lines if "dev_loss" in x]
        diagnostics = thinned(lines, ends_badly=changes.get("status") == "diverged")
        self.record = dataclasses.replace(
            self.record, curve=curve, diagnostics=diagnostics, **changes
        )
        if hosts.is_leader():
            self.record.write(self.folder)

    def stopped_by(self, error: BaseException) -> None:
        if self.record.status != "running":
            return
        stopped = isinstance(error, KeyboardInterrupt)
        with contextlib.suppress(OSError):  # a full disk must not hide the first error
            self.update(
                status="interrupted" if stopped else "failed",
                error=None if stopped else describe(error),
            )

    def saved_weights(self) -> Params | None:
        saved = self.folder / "weights"
        if hosts.on_leader(lambda: checkpoint.damage(saved)) is not None:
            return None
        like = {"params": abstract_state(self.recipe, self.layout).params}
        tree, notes = checkpoint.restore(saved, like)
        self.update(step=notes["step"], train_seconds=notes["seconds"])
        self._short_loss = notes.get("short_loss")
        return tree["params"]

    def newest_checkpoint(self) -> int:
        return hosts.on_leader(lambda: checkpoint.newest_whole(self.folder / "checkpoints")) or 0

    def lane(self, feed: Feed, environment: dict[str, Any]) -> Lane:
        others = (each for each in self.record.environments if each != environment)
        self.update(
            environments=[*others, environment],
            notices=[
                *self.dataset.facts["notices"],
                *self.config.task.notices(self.config, self.dataset),
            ],
        )
        peak = peak_flops(self.layout.device.device_kind)
        is_rated = self.recipe.objective.dtype == jnp.bfloat16  # as the makers' peaks are
        self._lane = Lane(
            workload=self.workload,
            folder=self.folder,
            seed=self.config.seed,
            rates=self.rates,
            feed=feed,
            first_params=None if self.config.start is None else self._started,
            steps=self.config.train.steps,
            peak_flops=peak * self.layout.mesh.size if peak and is_rated else None,
            on_progress=self.on_progress,
        )
        return self._lane

    def save_weights(self, params: Params) -> None:
        assert self._lane is not None
        self._short_loss = self._lane.short_loss
        checkpoint.save(self.folder / "weights", {"params": params}, self._lane.notes)

    def finish(self, params: Params) -> None:
        try:
            self._score(params)
        except Diverged as error:
            self.update(status="diverged", error=str(error))
            return
        self.update(status="done")
        hosts.on_leader(lambda: shutil.rmtree(self.folder / "checkpoints", ignore_errors=True))

    def _started(self, drawn: Params) -> Params:
        assert self.config.start is not None
        params, loss = start.first_params(self.config, drawn), None
        with contextlib.suppress(Diverged):
            loss = self.workload.dev_loss(params)
        source, transfer = self.config.start.source, start.transfer(self.config)
        log.info("%s starts from %s: %s", self.folder, source, transfer)
        log.info("its dev loss at step 0 is %s", "not finite" if loss is None else f"{loss:.4f}")
        if hosts.is_leader():
            facts = {"source": source, "digest": self.config.start.digest, "dev_loss": loss}
            write_json(self.folder / start.FILE, facts | vars(transfer), version=start.FORMAT)
        return params

    def _score(self, params: Params) -> None:
        scores = dict(vars(self.workload.evaluate(params, "dev")))
        if (outputs := scores.pop("outputs")) and hosts.is_leader():
            write_atomically(self.folder / "dev.output.txt", "\n".join([*outputs, ""]))
        if self._short_loss is not None:
            scores["metrics"] = scores["metrics"] | {SHORT_LOSS: self._short_loss}
        record, facts = dataclasses.replace(self.record, **scores), self.dataset.facts
        if self.config.score_test:
            test = self.workload.evaluate(params, "test")
            record = record.with_test_scores(test, facts["test_hash"], facts["examples"]["test"])
        self.record = record
