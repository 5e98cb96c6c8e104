"""Training one run in its folder, from the start or from where it stopped."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax.numpy as jnp

from attn_research.data.store import Store, write_examples
from attn_research.devices import hosts
from attn_research.devices.layout import Layout
from attn_research.devices.peaks import peak_flops
from attn_research.errors import UserError, describe, log
from attn_research.files import local_path, write_atomically
from attn_research.models.flops import flops_per_token
from attn_research.models.params import Params
from attn_research.runs import identity, scoring
from attn_research.runs.config import RunConfig
from attn_research.runs.evaluate import Evaluator
from attn_research.runs.progress import ProgressDisplay
from attn_research.runs.record import Record
from attn_research.tasks.batches import HeldOutBatches
from attn_research.tasks.task import Evaluation
from attn_research.testing import check_config
from attn_research.training import checkpoint
from attn_research.training.compile import abstract_state, compile_step, make_recipe, memory_limit
from attn_research.training.loop import Diverged, Loop, Progress
from attn_research.training.metrics_log import Line, read_metrics
from attn_research.training.optimizer import Rates
from attn_research.training.stopping import Interrupted, stop_requests


class Busy(UserError):
    """Another process is training this run."""


def train(config: RunConfig, *, out: str | os.PathLike[str], mesh: str | None = None) -> Record:
    """Trains and evaluates, or continues to. A finished run is left as it is."""
    folder = local_path(out)
    hosts.check_joined()
    layout = Layout.of(mesh)
    identity.existing_record(folder, config, None)  # before any download
    identity.check_kernels(config, layout.device)
    check_config(config.model)
    store = identity.prepared(config, [folder])
    for notice in notices(config, store):
        log.warning("%s", notice)
    hosts.on_leader(lambda: scoring.renew_test_set(folder, config, store))
    with ProgressDisplay() as display:
        return train_prepared(config, store, folder, layout, display.watcher(folder.name))


def notices(config: RunConfig, store: Store) -> list[str]:
    feed = config.task.feed(store, config.model, config.data, config.seed)
    return [*store.facts["notices"], *feed.notices]


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so none is ever left behind."""

    def claim() -> bool:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            return False
        return True

    with contextlib.ExitStack() as stack:
        if not hosts.on_leader(claim):
            raise Busy(f"another process is training {folder}")
        yield


def train_prepared(
    config: RunConfig,
    store: Store,
    folder: Path,
    layout: Layout,
    on_progress: Callable[[Progress], None],
) -> Record:
    def is_finished() -> bool:
        record = identity.existing_record(folder, config, store)
        return record is not None and record.finished

    if not hosts.on_leader(is_finished):
        with claimed(folder):
            if not hosts.on_leader(is_finished):  # again, now that no other process can finish it
                return _Run(config, store, folder, layout).carry_out(on_progress)
    return Record.read(folder)


class _Run:
    def __init__(self, config: RunConfig, store: Store, folder: Path, layout: Layout) -> None:
        self.config, self.store, self.folder, self.layout = config, store, folder, layout
        self.evaluator = Evaluator(config, store.tokenizer, layout)
        self.recipe = make_recipe(
            config.model, store.facts["vocab_size"], config.train, config.optimizer, layout.device
        )
        self.record = identity.existing_record(folder, config, store) or identity.new_record(
            config, store
        )
        self.loop: Loop | None = None
        self._last_perplexity: Evaluation | None = None

    def carry_out(self, on_progress: Callable[[Progress], None]) -> Record:
        self._update(status="running", error=None)
        try:
            hosts.on_leader(self._copy_inputs)
            self._finish(self._weights(on_progress))
        except Diverged as error:
            self._update(status="diverged", error=str(error))
        except BaseException as error:
            stopped = isinstance(error, KeyboardInterrupt)
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                self._update(
                    status="interrupted" if stopped else "failed",
                    error=None if stopped else describe(error),
                )
            raise
        return self.record

    def _update(self, **changes: Any) -> None:
        if self.loop is not None:
            changes = {"step": self.loop.step, "train_seconds": self.loop.seconds} | changes
        evaluated = (line for line in read_metrics(self.folder) if "dev_loss" in line)
        curve = [[line["step"], line["loss"], line["dev_loss"]] for line in evaluated]
        self.record = dataclasses.replace(self.record, curve=curve, **changes)
        if hosts.is_leader():
            self.record.write(self.folder)

    def _copy_inputs(self) -> None:
        """So that the run translates and evaluates once the corpus is gone."""
        write_atomically(self.folder / "tokenizer.model", self.evaluator.tokenizer.model)
        for split in self.store.facts["examples"].keys() - {"train"}:
            write_examples(self.folder / f"{split}.json", self.store.held_out(split))

    def _weights(self, on_progress: Callable[[Progress], None]) -> Params:
        config, saved = self.config, self.folder / "weights"
        if hosts.on_leader(lambda: checkpoint.damage(saved)) is None:
            like = {"params": abstract_state(self.recipe, self.layout).params}
            tree, notes = checkpoint.restore(saved, like)
            self._update(step=notes["step"], train_seconds=notes["seconds"])
            return tree["params"]
        feed = config.task.feed(self.store, config.model, config.data, config.seed)
        compiled = compile_step(self.recipe, feed, self.layout, memory_limit(self.layout))
        here = identity.environment(compiled, self.recipe.model.dtype)
        log.info(
            "%s parameters on %d × %s (%s), %s, %d microbatch(es) an update",
            f"{self.record.params:,}",
            *(here[key] for key in ("devices", "device", "mesh", "precision", "microbatches")),
        )
        self._update(
            environments=[*(each for each in self.record.environments if each != here), here],
            notices=notices(config, self.store),
        )
        dev = self.evaluator.batches(self.store.held_out("dev"))
        with stop_requests() as stop:
            self.loop = loop = Loop(
                recipe=self.recipe,
                rates=Rates.of(config.optimizer, config.model.d_model),
                compiled=compiled,
                folder=self.folder,
                dev_loss=lambda params: self._dev_loss(params, dev),
                utilisation=self._utilisation(dev.row_length),
                on_progress=on_progress,
                stop=stop,
            )
            params = loop.run(config.seed)
            checkpoint.save(saved, {"params": params}, {"step": loop.step, "seconds": loop.seconds})
            if hosts.on_any(stop.is_set()):
                raise Interrupted("stopped after the last step, and saved", stop.signal)
        return params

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

    def _finish(self, params: Params) -> None:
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
        self._update(status="done")
        hosts.on_leader(lambda: shutil.rmtree(self.folder / "checkpoints", ignore_errors=True))
