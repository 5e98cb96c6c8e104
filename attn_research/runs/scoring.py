"""A run's test scores, which are tied to the text that they were measured on."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attn_research.core.errors import log, require
from attn_research.core.files import digest
from attn_research.layers.params import Params
from attn_research.runs.config import RunConfig
from attn_research.runs.evaluate import Evaluator
from attn_research.runs.load import open_run
from attn_research.runs.record import FILE, Record
from attn_research.text.data.store import Store, read_examples, write_examples
from attn_research.text.data.text import Pair


def with_test_scores(
    record: Record, evaluator: Evaluator, params: Params, examples: list[Pair]
) -> Record:
    result = evaluator.evaluate(params, examples, "test")
    sizes = record.data["examples"] | {"test": len(examples)}
    return dataclasses.replace(
        record,
        metrics=record.metrics | result.metrics,
        sentences=record.sentences | {f"test_{name}": x for name, x in result.sentences.items()},
        measured=record.measured | result.measured,
        data=record.data | {"test_hash": digest(examples), "examples": sizes},
    )


def score_test_set(folder: Path, variants: Iterable[type]) -> None:
    """Adds test scores to a finished run's record, from its weights."""
    evaluator, params = open_run(folder, variants, None)
    examples = read_examples(folder / "test.json")
    with_test_scores(Record.read(folder), evaluator, params, examples).write(folder)


def renew_test_set(folder: Path, config: RunConfig, store: Store) -> None:
    """Gives a finished run the data's present test set, so that no score outlives its text."""
    copy = folder / "test.json"
    if "test" not in store.facts["examples"] or not (folder / FILE).exists():
        return
    record = Record.read(folder)
    had = digest(read_examples(copy)) if copy.exists() else record.data.get("test_hash")
    unknown = had is None and "test" in record.data["examples"]  # only the record was kept
    if record.status != "done" or unknown or had == store.facts["test_hash"]:
        return
    require(
        not config.score_test,
        f"{folder} was scored on another test set. Nothing was changed. Put that set back, or "
        "choose another --out",
    )
    if "test_ppl" in record.metrics:
        log.warning("the test set has changed, so the test scores of %s are dropped", folder)
    dataclasses.replace(
        record,
        metrics=_without_test(record.metrics),
        sentences=_without_test(record.sentences),
        measured=_without_test(record.measured),
        data=_without_test(record.data) | {"examples": store.facts["examples"]},
    ).write(folder)
    write_examples(copy, store.held_out("test"))


def _without_test(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not name.startswith("test_")}
