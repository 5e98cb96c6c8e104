"""Opening a run folder. Nothing is unpickled or imported, and nothing in the folder is written."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from attn_research.arrays.model import ArrayModel
from attn_research.core.errors import UserError, log, require, unknown
from attn_research.core.files import digest, opened
from attn_research.core.specs import from_json, to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.source import one_version, remembered
from attn_research.layers.model_config import for_any_device
from attn_research.layers.params import Params, abstract_params
from attn_research.runs import array_run, edits
from attn_research.runs.config import RunConfig
from attn_research.runs.record import Record
from attn_research.runs.settings import row_fingerprint
from attn_research.text.data.hub_tokenizer import read_tokenizer
from attn_research.text.data.store import read_examples
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.tasks.evaluate import Evaluator
from attn_research.text.tasks.task import TextTask
from attn_research.training import checkpoint
from attn_research.training.mesh import Layout

Folder = str | os.PathLike[str]


def load_run(folder: Folder, *, variants: Iterable[type] = (), mesh: str | None = None) -> Any:
    """A run's `TextModel`, or its `ArrayModel`. An unfinished run gives its last checkpoint.

    Args:
        folder: The run's folder, or a `gs://` address.
        variants: Your own classes that the run's config uses.
        mesh: Such as "data=2,fsdp=2". By default every device takes its own rows.

    Examples:
        >>> model = load_run("runs/base")
        >>> model.params["embedding"].ndim
        2
    """
    with opened(folder) as path:
        if Record.read(path).is_on_arrays:
            return open_array_run(path, variants, mesh)
        evaluator, params = open_run(path, variants, mesh)
    return evaluator.text_model(params)


def evaluate_run(
    folder: Folder, *, split: str = "dev", variants: Iterable[type] = (), mesh: str | None = None
) -> dict[str, Any]:
    """Scores a run on the held-out data that its folder holds.

    Args:
        folder: The run's folder, or a `gs://` address.
        split: "dev" or "test".
        variants: Your own classes that the run's config uses.
        mesh: Such as "data=2,fsdp=2". By default every device takes its own rows.

    Returns:
        The metrics, named as in `test_bleu`, their `signatures`, and the name of the `data`.

    Examples:
        >>> evaluate_run("runs/base", split="test")["test_bleu"]  # doctest: +SKIP
    """
    if split not in ("dev", "test"):
        raise unknown("split", split, ("dev", "test"))
    with opened(folder) as path:
        if (record := Record.read(path)).is_on_arrays:
            model = open_array_run(path, variants, mesh)
            metrics = model.scores(array_run.held_out(path, model.task, split), split).metrics
            return {**metrics, "signatures": {}, "data": record.data["name"]}
        evaluator, params = open_run(path, variants, mesh)
        require((path / f"{split}.json").is_file(), f"the data of {path} had no {split} set")
        examples = read_examples(path / f"{split}.json")
        data = record.data
    result = evaluator.evaluate(params, examples, split)
    text = {"text": data["dev_hash"] if split == "dev" else digest(examples)}
    return {**result.metrics, "signatures": result.signatures | text, "data": data["name"]}


@one_version()
def stored_config(folder: Path, variants: Iterable[type]) -> RunConfig:
    record, kinds = Record.read(folder), list(variants)
    config = from_json(RunConfig, edits.as_now_named(record, kinds), variants=kinds)
    if edit := edits.hidden_edit(record, config):
        raise UserError(f"since {folder} was trained, {edit}")
    edits.say_what_is_unknown(record, config)
    return config


@one_version()
def open_run(folder: Path, variants: Iterable[type], mesh: str | None) -> tuple[Evaluator, Params]:
    record = Record.read(folder)
    return _opened(folder, record, stored_config(folder, variants), mesh)


@one_version()
def open_array_run(folder: Path, variants: Iterable[type], mesh: str | None) -> ArrayModel:
    saved = _saved_weights(folder, Record.read(folder))
    return array_run.open_model(folder, saved, stored_config(folder, variants), Layout.of(mesh))


def _opened(
    folder: Path, record: Record, config: RunConfig, mesh: str | None
) -> tuple[Evaluator, Params]:
    saved = _saved_weights(folder, record)
    evaluator = Evaluator(config, tokenizer_of(folder, record), Layout.of(mesh))
    like = evaluator.layout.abstract({"params": abstract_params(evaluator.model)})
    return evaluator, checkpoint.restore(saved, like)[0]["params"]


def gives_its_score(folder: Path, record: Record, config: RunConfig) -> bool:
    """Scores a finished run's weights again with today's code, and refuses if the loss has moved.

    That catches an edit which the source does not show, where the traces cannot be compared. The
    result is whether it has vouched for all the user's parts. One run serves for its row.
    """
    memo, key = remembered(), ("scored again", row_fingerprint(to_json(config)))
    can_score = "dev_loss" in record.metrics and isinstance(config.task, TextTask)
    if key not in memo and can_score and jax.process_count() == 1:
        if checkpoint.damage(folder / "weights") is not None:
            return False
        config = dataclasses.replace(config, model=for_any_device(config.model))
        evaluator, params = _opened(folder, record, config, "data=1")
        loss = evaluator.predictions(params, read_examples(folder / "dev.json")).mean_loss()
        precisions = {x["precision"] for x in record.environments}
        is_exact = precisions == {"float32"} and evaluator.model.dtype == jnp.float32
        require(
            abs(loss - (stored := record.metrics["dev_loss"])) < (1e-4 if is_exact else 2e-2),
            f"the code of a part in {folder} has been edited, or something that it reads has "
            f"changed: the run's weights now give a dev loss of {loss:.4f}, and gave {stored:.4f}",
        )
        trains = config.train, config.optimizer, config.model.initialisation
        memo[key] = not any(own_classes(trains))
    return memo.get(key, False)


def tokenizer_of(folder: Path, record: Record) -> Tokenizer:
    require(
        not record.is_on_arrays, f"this needs a model of text, and {folder} was trained on arrays"
    )
    tokenizer = read_tokenizer((folder / "tokenizer.model").read_bytes())
    require(
        tokenizer.fingerprint == record.data.get("tokenizer_hash"),
        f"{folder / 'tokenizer.model'} is not the tokenizer that the run was trained with",
    )
    return tokenizer


def _saved_weights(folder: Path, record: Record) -> Path:
    if (reason := checkpoint.damage(folder / "weights")) is None:
        return folder / "weights"
    if (step := checkpoint.newest_whole(folder / "checkpoints")) is not None:
        log.warning("%s is %s; using its checkpoint at step %d", folder, record.status, step)
        return folder / "checkpoints" / str(step)
    if (folder / "weights").exists():
        raise UserError(f"{folder / 'weights'} cannot be used: {reason}")
    raise UserError(f"{folder} has a record ({record.status}) but no weights")
