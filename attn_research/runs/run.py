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
from attn_research.layers.params import Params
from attn_research.runs import identity, scoring, start
from attn_research.runs.config import RunConfig
from attn_research.runs.evaluate import Evaluator
from attn_research.runs.sharing import rates_of, without_rates
from attn_research.text.counts import flops_per_token
from attn_research.text.data.store import Store, write_examples
from attn_research.text.tasks.batches import HeldOutBatches
from attn_research.text.tasks.task import Evaluation, Feed
from attn_research.training import checkpoint, hosts
from attn_research.training.compile import abstract_state, make_recipe
from attn_research.training.lane import Diverged, Lane, Progress
from attn_research.training.mesh import Layout
from attn_research.training.metrics_log import Line, read_metrics, thinned
from attn_research.training.peaks import peak_flops


class Run:
    """Whoever makes one holds the folder's lock."""

    def __init__(
        self,
        config: RunConfig,
        store: Store,
        folder: Path,
        layout: Layout,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self.config, self.store, self.folder, self.layout = config, store, folder, layout
        self.on_progress = on_progress
        shared, vocab_size = without_rates(config), store.facts["vocab_size"]
        self.recipe = make_recipe(
            shared.model, vocab_size, shared.train, shared.optimizer, layout.device
        )
        scored = dataclasses.replace(config, model=shared.model)
        self.evaluator = Evaluator(scored, store.tokenizer, layout)
        self.record = identity.existing_record(folder, config, store) or identity.new_record(
            config, store
        )
        self._lane: Lane | None = None
        self._last_perplexity: Evaluation | None = None

    def begin(self) -> None:
        self.update(status="running", error=None)
        hosts.on_leader(self._copy_inputs)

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
        return tree["params"]

    def newest_checkpoint(self) -> int:
        return hosts.on_leader(lambda: checkpoint.newest_whole(self.folder / "checkpoints")) or 0

    def lane(self, feed: Feed, environment: dict[str, Any]) -> Lane:
        others = (each for each in self.record.environments if each != environment)
        self.update(
            environments=[*others, environment],
            notices=[*self.store.facts["notices"], *feed.notices],
        )
        dev = self.evaluator.batches(self.store.held_out("dev"))
        self._lane = Lane(
            folder=self.folder,
            seed=self.config.seed,
            rates=rates_of(self.config),
            feed=feed,
            first_params=None if self.config.start is None else lambda x: self._started(x, dev),
            steps=self.config.train.steps,
            dev_loss=lambda params: self._dev_loss(params, dev),
            utilisation=self._utilisation(dev.row_length),
            on_progress=self.on_progress,
        )
        return self._lane

    def save_weights(self, params: Params) -> None:
        assert self._lane is not None
        notes = {"step": self._lane.step, "seconds": self._lane.seconds}
        checkpoint.save(self.folder / "weights", {"params": params}, notes)

    def finish(self, params: Params) -> None:
        try:
            self._score(params)
        except Diverged as error:
            self.update(status="diverged", error=str(error))
            return
        self.update(status="done")
        hosts.on_leader(lambda: shutil.rmtree(self.folder / "checkpoints", ignore_errors=True))

    def _started(self, drawn: Params, dev: HeldOutBatches) -> Params:
        assert self.config.start is not None
        params, loss = start.first_params(self.config, drawn), None
        with contextlib.suppress(Diverged):
            loss = self._dev_loss(params, dev)
        source, transfer = self.config.start.source, start.transfer(self.config)
        log.info("%s starts from %s: %s", self.folder, source, transfer)
        log.info("its dev loss at step 0 is %s", "not finite" if loss is None else f"{loss:.4f}")
        if hosts.is_leader():
            facts = {"source": source, "digest": self.config.start.digest, "dev_loss": loss}
            write_json(self.folder / start.FILE, facts | vars(transfer), version=start.FORMAT)
        return params

    def _copy_inputs(self) -> None:
        """So that the run translates and evaluates once the corpus is gone."""
        write_atomically(self.folder / "tokenizer.model", self.evaluator.tokenizer.model)
        for split in self.store.facts["examples"].keys() - {"train"}:
            write_examples(self.folder / f"{split}.json", self.store.held_out(split))

    def _dev_loss(self, params: Params, dev: HeldOutBatches) -> float:
        self._last_perplexity = self.evaluator.perplexity(params, dev)
        return self._last_perplexity.metrics["loss"]

    def _utilisation(self, context: int) -> Callable[[float], Line]:
        model = self.recipe.model
        flops = flops_per_token(model.config, model.vocab_size, context)
        peak = peak_flops(self.layout.device.device_kind) if model.dtype == jnp.bfloat16 else None

        def measure(tokens_per_second: float) -> Line:
            rate = flops * tokens_per_second
            share = {} if peak is None else {"mfu": rate / (peak * self.layout.mesh.size)}
            return {"model_flops_per_second": rate, **share}

        return measure

    def _score(self, params: Params) -> None:
        # The loop ends by evaluating its last weights, which are final unless they are averaged.
        known = self._last_perplexity if self.config.train.average_last == 1 else None
        result = self.evaluator.evaluate(params, self.store.held_out("dev"), "dev", known)
        if result.outputs and hosts.is_leader():
            write_atomically(self.folder / "dev.output.txt", "\n".join([*result.outputs, ""]))
        record = dataclasses.replace(
            self.record,
            metrics=result.metrics,
            signatures=result.signatures,
            sentences=result.sentences,
            measured=result.measured,
        )
        if self.config.score_test:
            record = scoring.with_test_scores(
                record, self.evaluator, params, self.store.held_out("test")
            )
        self.record = record
