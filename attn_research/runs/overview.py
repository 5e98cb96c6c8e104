"""What was read, for `attn prepare`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.arrays.store import ArrayStore
from attn_research.core.files import local_path
from attn_research.runs import datasets
from attn_research.runs.config import RunConfig
from attn_research.text.data import folders, sources
from attn_research.text.data.store import SIDES, Sequences

_SAMPLES, _SAMPLE_TOKENS, _SHOWN = 3, 10_000, 300


def overview(config: RunConfig) -> dict[str, Any]:
    store = datasets.prepared(config)
    if isinstance(store, ArrayStore):
        name, described = config.task.data_name(config.data), vars(store.description)
        return {"data": name, "folder": str(store.folder), **store.facts, **described}
    feed = config.text_task.feed(store, config.model, config.data, config.seed)
    sides = {name: store.side(name) for name in (SIDES if config.task.has_source else SIDES[1:])}
    count, tokenizer = store.facts["examples"]["train"], store.tokenizer
    picks = np.unique(np.linspace(0, count - 1, _SAMPLES).astype(int))
    samples = [[_start(side, n) for side in sides.values()] for n in picks]
    return {
        "data": config.task.data_name(config.data),
        "folder": str(store.folder),
        **_files(config),
        **store.facts,
        "notices": [*store.facts["notices"], *feed.notices],
        "dropped_long": feed.left_out,
        "tokens": {
            name: {
                "total": int(side.lengths.sum(dtype=np.int64)),
                "mean": float(side.lengths.mean()),
                "median": int(np.median(side.lengths)),
                "longest": int(side.lengths.max()),
            }
            for name, side in sides.items()
        },
        "samples": [list(map(tokenizer.decode, sample)) for sample in samples],
        "sample_pieces": [list(map(tokenizer.pieces, sample)) for sample in samples],
    }


def _start(side: Sequences, number: int) -> list[int]:
    length = min(side.lengths[number], _SAMPLE_TOKENS)
    return side.tokens[side.starts[number] :][:length].tolist()


def _files(config: RunConfig) -> dict[str, Any]:
    splits = config.text_task.corpus(config.data).splits
    named = sources.is_named(config.data.source)
    place = splits["train"].paths[0].parent if named else local_path(config.data.source)
    root = place if place.is_dir() else place.parent

    def names(paths: Iterable[Path]) -> list[str]:
        return [str(path.relative_to(root)) for path in paths]

    return {
        "files": {name: names(split.paths) for name, split in splits.items()},
        "passed_over": names(folders.passed_over(place, splits.values())),
    }


def _shortened(text: str) -> str:
    return text[:_SHOWN] + "…" * (len(text) > _SHOWN)


def _of_arrays(facts: dict[str, Any]) -> Iterator[str]:
    yield from (f"{split:<7}{count:,} examples" for split, count in facts["examples"].items())
    others = "".join(f", with {name}" for name in facts["has"])
    yield f"\nThe inputs are {facts['shape']}{others}, read as {facts['length']} positions."
    for name, scores in facts["baselines"].items():
        figures = (f"{key} {x:.6g}" for key, x in scores.items() if key.startswith("dev_"))
        yield f"With {name}: {', '.join(figures)}"
    yield from (f"notice: {notice}" for notice in facts["notices"])


def as_text(facts: dict[str, Any]) -> str:
    lines = [f"Read {facts['data']} into {facts['folder']}", ""]
    if "baselines" in facts:
        return "\n".join([*lines, *_of_arrays(facts)])
    for split, count in facts["examples"].items():
        long = facts["dropped_long"] if split == "train" else 0
        parts = {
            "dropped for a blank side": facts["dropped_blank"].get(split),
            "dropped as too long": long,
            "also in train": facts["also_in_train"].get(split),
            "left out for that": facts["left_out"].get(split) or None,
        }
        details = "".join(f", {n:,} {what}" for what, n in parts.items() if n is not None)
        lines.append(f"{split:<7}{count - long:,} kept{details}")
        files = ", ".join(facts["files"].get(split, ["the training set"]))
        lines.append(f"{'':<7}from {_shortened(files)}")
    if facts["passed_over"]:
        lines.append(f"Passed over: {_shortened(', '.join(facts['passed_over']))}")
    lines += ["", f"A vocabulary of {facts['vocab_size']:,}. Training tokens, with EOS:"]
    for side, figures in facts["tokens"].items():
        lines.append(f"{side:<7}" + ", ".join(f"{k} {round(v, 1):,}" for k, v in figures.items()))
    for texts, pieces in zip(facts["samples"], facts["sample_pieces"], strict=True):
        shown = [*texts, *map(" ".join, pieces)]
        lines += ["", *(f"  {_shortened(text)}" for text in shown)]
    return "\n".join([*lines, "", *(f"notice: {notice}" for notice in facts["notices"])]).rstrip()
