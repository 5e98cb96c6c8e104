"""Whether the run that another starts from was trained on the other's held-out text."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from attn_research.core.errors import UserError
from attn_research.core.files import cache_folder, local_path, opened
from attn_research.runs import source
from attn_research.runs.config import RunConfig
from attn_research.runs.record import Record
from attn_research.text.data import fresh, sources
from attn_research.text.data.config import DataConfig
from attn_research.text.data.prepare import prepare
from attn_research.text.data.store import Store
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.tasks import LanguageModelling, Parsing, Translation

_TASKS = {task.__name__: task for task in (LanguageModelling, Translation, Parsing)}
_TOKENS = 1 << 16  # decoded at a time, as a text may be one line
_LEAST_FRESH_IF_PUBLISHED = 0.9  # a published split shares a little with any text of its kind


def check_unseen(config: RunConfig, store: Store) -> list[str]:
    """Refuses held-out text that a source, or its own source, was trained on.

    Returns the sources whose training text cannot be found, and so cannot be searched.
    """
    place = config.start.source if config.start else None
    unknown: list[str] = []
    visited = set()  # a folder may since have been given to a later run
    while place is not None and place not in visited:
        visited.add(place)
        if (run := _run_at(place)) is None:
            return [*unknown, place]
        record, tokenizer = run
        if record.data["train_hash"] != store.facts["train_hash"]:
            if (trained := _training_text(record, tokenizer)) is None:
                unknown.append(place)
            else:
                _check(config, store, trained, place)
        place = (record.config["start"] or {}).get("source")
    return unknown


def _run_at(place: str) -> tuple[Record, Tokenizer] | None:
    """A pretrained model has no record, and a source's own source may be gone."""
    with contextlib.suppress(UserError):
        if source.is_run(place):
            with opened(place) as folder:
                return (record := Record.read(folder)), source.tokenizer_of(folder, record)
    return None


def _training_text(record: Record, tokenizer: Tokenizer) -> Store | None:
    """From the cache, or else from the files that the run read, if they have not changed."""

    def candidates() -> Iterator[Store]:
        yield from (Store(x.parent) for x in cache_folder().glob("stores/[!.]*/store.json"))
        data, task = DataConfig(**record.config["data"]), _TASKS.get(record.config["task"]["@type"])
        if task and not sources.is_named(data.source):  # which might mean a long download
            yield prepare(task().corpus(data), data, tokenizer, inherited=True)

    with contextlib.suppress(UserError):
        return next((x for x in candidates() if _has_text(x, record.data)), None)
    return None


def _has_text(store: Store, data: dict[str, Any]) -> bool:
    with contextlib.suppress(UserError):  # another's store may be damaged
        return store.facts["train_hash"] == data["train_hash"]
    return False


def _lines(store: Store, name: str) -> Iterator[str]:
    side, decode = store.side(name), store.tokenizer.decode
    for start, length in zip(side.starts.tolist(), side.lengths.tolist(), strict=True):
        ids = side.tokens[start : start + length - 1]
        yield "".join(decode(ids[n : n + _TOKENS].tolist()) for n in range(0, len(ids), _TOKENS))


def _check(config: RunConfig, store: Store, trained: Store, place: str) -> None:
    if config.data.source == "synthetic" or fresh.is_marked(local_path(config.data.source)):
        return  # a generated text may repeat, and a marked one is vouched for
    held_out = {x: store.held_out(x) for x in ("dev", "test") if x in store.facts["examples"]}
    pairs = zip(_lines(trained, "source"), _lines(trained, "target"), strict=True)
    if config.task.has_source and trained.side("source").lengths.max() > 1:
        overlaps = fresh.in_pairs(held_out, pairs, translation=isinstance(config.task, Translation))
    else:
        overlaps = fresh.in_running_text(held_out, _blocks(pairs))
    for name, overlap in overlaps.items():
        least = _LEAST_FRESH_IF_PUBLISHED if name in store.facts["as_is"] else 1
        if overlap.parts and overlap.fresh_share() < least:
            first = max(overlap.examples[min(overlap.parts)], key=len)[:60]
            raise UserError(
                f"{overlap.describe(name)} the training text of {place}, whose weights this run "
                f"starts from; the first begins {first!r}. Give {name} text that it never read. "
                f"If that is meant, {fresh.HOW_TO_KEEP}"
            )


def _blocks(pairs: Iterator[Pair]) -> Iterator[str]:
    while block := list(itertools.islice(pairs, 1000)):
        yield from map("\n".join, zip(*block, strict=True))
