"""A run's data, prepared so that it stays the data of the runs that its folder already holds."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from attn_research.core.errors import log, require
from attn_research.runs import source, source_text, start
from attn_research.runs.config import RunConfig
from attn_research.runs.record import DATA_HASHES, FILE, Record
from attn_research.text.data import fresh
from attn_research.text.data.config import VOCABULARY
from attn_research.text.data.store import Store
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.tasks.task import TextTask
from attn_research.training.workload import Dataset


def prepared(
    config: RunConfig,
    earlier: Iterable[Path] = (),
    *,
    beside: Sequence[Path] = (),
    with_test: bool = False,
    adds_rows: bool = False,
) -> Any:
    """Returns a `Dataset`.

    Args:
        config: The run's.
        earlier: Folders of runs on this data, whose tokenizer and dev text are kept.
        beside: Folders of other runs that it will be compared with, whose dev text is kept.
        with_test: Failing such runs, set half of the dev text aside if there is no test set.
        adds_rows: Whether the folder is to get rows that it has not had.
    """
    if not isinstance(task := config.task, TextTask):
        dataset: Any = task.prepare(config)
        check_data(config, dataset)
        return dataset
    earlier = [folder for folder in earlier if (folder / FILE).exists()]

    def split(tokenizer: Tokenizer | None) -> Store:
        store = task.prepare(config, tokenizer)
        facts, halved = store.facts, store.in_halves()
        for folder in (*earlier, *beside):
            scored = Record.read(folder).data["dev_hash"]
            if scored in (facts["dev_hash"], halved.facts["dev_hash"]):
                return store if scored == facts["dev_hash"] else halved
            if scored == facts["whole_dev_hash"] and facts["left_out"]["dev"]:
                require(
                    not adds_rows,
                    f"{folder} was scored on dev text of which some is also in train. That part "
                    "is now left out, so new rows cannot be compared with it. Nothing was changed. "
                    f"Choose another --out; or, to go on scoring all of it, {fresh.HOW_TO_KEEP}",
                )
                return task.prepare(config, tokenizer, as_is=True)
        needs_test = with_test and "test" not in facts["examples"] and not facts["published_dev"]
        return halved if needs_test else store

    if config.start is not None:
        start.transfer(config)
        dataset = split(source.described(config.start).tokenizer)
        for place in source_text.check_unseen(config, dataset):
            log.info("the text that %s was trained on cannot be searched for held-out text", place)
    else:
        dataset = split(None)
        folder = next((each for each in earlier if (each / "tokenizer.model").exists()), None)
        if folder is not None and _has_own_tokenizer(Record.read(folder), config, dataset):
            dataset = split(Tokenizer((folder / "tokenizer.model").read_bytes()))
    check_data(config, dataset)
    return dataset


def _has_own_tokenizer(record: Record, config: RunConfig, dataset: Dataset) -> bool:
    """Under another release, a run may have learnt other pieces from the same text."""
    same = all(record.config["data"][name] == getattr(config.data, name) for name in VOCABULARY)
    return same and differing_data(record, dataset) == ["tokenizer_hash"]


def differing_data(record: Record, dataset: Dataset) -> list[str]:
    return [key for key in DATA_HASHES if record.data.get(key) != dataset.facts.get(key)]


def check_data(config: RunConfig, dataset: Dataset) -> None:
    config.task.check_data(config, dataset)
    has_test = "test" in dataset.facts["examples"]
    require(has_test or not config.score_test, "score_test is set, but the data has no test set")
