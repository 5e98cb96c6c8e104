"""A run's test scores, which are tied to the data that they were measured on."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attn_research.arrays.examples import hash_of, read_npz
from attn_research.arrays.store import ArrayStore
from attn_research.core.errors import log, require
from attn_research.core.files import digest
from attn_research.runs import array_run
from attn_research.runs.config import RunConfig
from attn_research.runs.load import open_array_run, open_run
from attn_research.runs.record import FILE, Record
from attn_research.text.data.store import Store, read_examples, write_examples
from attn_research.training.workload import Dataset


def score_test_set(folder: Path, variants: Iterable[type]) -> None:
    """Adds test scores to a finished run's record, from its weights."""
    if (record := Record.read(folder)).is_on_arrays:
        model = open_array_run(folder, variants, None)
        arrays = array_run.held_out(folder, model.task, "test")
        scores, count = model.scores(arrays, "test"), len(arrays["inputs"])
    else:
        evaluator, params = open_run(folder, variants, None)
        examples = read_examples(folder / "test.json")
        scores, count = evaluator.evaluate(params, examples, "test"), len(examples)
    content = _hash_of_test_set(folder)
    assert content is not None  # it has just been scored
    record.with_test_scores(scores, content, count).write(folder)


def renew_test_set(folder: Path, config: RunConfig, store: Dataset) -> None:
    """Gives a finished run the data's present test set, so that no score outlives its text."""
    if "test_hash" not in store.facts or not (folder / FILE).exists():
        return
    record = Record.read(folder)
    had = _hash_of_test_set(folder) or record.data.get("test_hash")
    unknown = had is None and "test" in record.data["examples"]  # only the record was kept
    if record.status != "done" or unknown or had == store.facts["test_hash"]:
        return
    require(
        not config.score_test,
        f"{folder} was scored on another test set. Nothing was changed. Put that set back, or "
        "choose another --out",
    )
    if f"test_{record.main_metric}" in record.metrics:
        log.warning("the test set has changed, so the test scores of %s are dropped", folder)
    dataclasses.replace(
        record,
        metrics=_without_test(record.metrics),
        sentences=_without_test(record.sentences),
        measured=_without_test(record.measured),
        data=_without_test(record.data) | {"examples": store.facts["examples"]},
    ).write(folder)
    if isinstance(store, ArrayStore):
        store.copy_split("test", folder)
    elif isinstance(store, Store):
        write_examples(folder / "test.json", store.held_out("test"))


def _hash_of_test_set(folder: Path) -> str | None:
    """Of the run's own copy."""
    if (folder / "test.npz").exists():
        return hash_of(read_npz(folder / "test.npz"))
    return digest(read_examples(path)) if (path := folder / "test.json").exists() else None


def _without_test(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not name.startswith("test_")}
