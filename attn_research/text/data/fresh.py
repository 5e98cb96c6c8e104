"""Held-out text that was trained on is left out, unless its split must be scored as it stands."""

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attn_research.core.errors import counted, require
from attn_research.core.files import digest
from attn_research.text.data import passages
from attn_research.text.data.compressed import Unreadable, file_chunks
from attn_research.text.data.text import Pair

AS_IS = ".as-is"
HOW_TO_KEEP = f"put an empty file named {AS_IS} in the data's folder"
LEAST_FRESH = 0.1  # of a split's text
_LONG_TARGET = 40  # characters; shorter ones translate many sources


@dataclass(frozen=True)
class Overlap:
    """The examples of one split, and by number, what is fresh of each that was trained on."""

    examples: list[Pair]
    parts: passages.Parts

    def fresh(self) -> list[Pair]:
        kept, after_copy = [], False
        for n, example in enumerate(self.examples):
            # A blank line or a rule goes with the text before it.
            after_copy = n in self.parts or (after_copy and not _has_letters(example))
            kept += [("", part) for part in self.parts.get(n, ())] if after_copy else [example]
        return kept

    def fresh_share(self) -> float:
        return _size(self.fresh()) / _size(self.examples)

    def describe(self, split: str) -> str:
        noun = "sentence" if all(source for source, _ in self.examples) else "line"
        count, share = len(self.parts), 100 * (1 - self.fresh_share())
        verb = "has text that is" if count == 1 else "have text that is"
        if not any(self.parts.values()):
            verb = "is" if count == 1 else "are"
        whole = counted(len(self.examples), f"{split} {noun}")
        return f"{count:,} of {whole} ({share:.3g}% of its text) {verb} also in"


def _has_letters(example: Pair) -> bool:
    return bool(example[0]) or any(map(str.isalnum, example[1]))


def _size(examples: list[Pair]) -> int:
    return sum(len(source) + len(target) + 1 for source, target in examples)


def in_running_text(held_out: dict[str, list[Pair]], train: Iterable[str]) -> dict[str, Overlap]:
    """`train` comes in blocks of any length."""
    groups = [[line for _, line in examples] for examples in held_out.values()]
    found = passages.fresh_parts(groups, train)
    return {name: Overlap(held_out[name], x) for name, x in zip(held_out, found, strict=True)}


def in_pairs(
    held_out: dict[str, list[Pair]], train: Iterable[Pair], *, translation: bool
) -> dict[str, Overlap]:
    """A pair was trained on if its source was, or if its translation is long and was."""

    def keys(example: Pair) -> set[tuple[int, str]]:
        sides = example if translation and len(example[1]) >= _LONG_TARGET else example[:1]
        return {(n, " ".join(side.split())) for n, side in enumerate(sides)}

    wanted = {key for examples in held_out.values() for each in examples for key in keys(each)}
    seen = wanted.intersection(itertools.chain.from_iterable(map(keys, train)))
    return {
        name: Overlap(examples, {n: [] for n, each in enumerate(examples) if keys(each) & seen})
        for name, examples in held_out.items()
    }


def screened(
    overlaps: dict[str, Overlap], as_is: Iterable[str]
) -> tuple[dict[str, list[Pair]], dict[str, Any], list[str]]:
    """The text to score, the facts of what was found, and notices."""
    held_out, notices = {name: each.examples for name, each in overlaps.items()}, []
    facts: dict[str, Any] = {
        "also_in_train": {name: len(each.parts) for name, each in overlaps.items()},
        "left_out": dict.fromkeys(overlaps, 0),
        "as_is": sorted(as_is),
        "whole_dev_hash": digest(held_out["dev"]),  # which earlier releases scored
    }
    for name, overlap in overlaps.items():
        if not overlap.parts:
            continue
        found = f"{overlap.describe(name)} train"
        if name in facts["as_is"]:
            notices.append(f"{found}; the split is scored as it stands")
            continue
        require(
            overlap.fresh_share() >= LEAST_FRESH,
            f"{found}, which leaves too little to score. Give {name} text that is not trained on, "
            f"or remove the repeats. If they are meant, {HOW_TO_KEEP}",
        )
        held_out[name], facts["left_out"][name] = overlap.fresh(), len(overlap.parts)
        notices.append(
            f"{found}, and that text is not scored. To score a published split whole, {HOW_TO_KEEP}"
        )
    return held_out, facts, notices


def is_marked(place: Path) -> bool:
    return ((place if place.is_dir() else place.parent) / AS_IS).exists()


def is_published(paths: Iterable[Path]) -> bool:
    """Whether these are copies of the files of a named corpus, however they are compressed."""
    from attn_research.text.data import kyoto, multi30k

    pinned = {*kyoto.SHA256.values(), *multi30k.SHA256["tok"].values(), *multi30k.UNPACKED}

    def unpacked(path: Path) -> str:
        whole = hashlib.sha256()
        for chunk in file_chunks(path):
            whole.update(chunk)
        return whole.hexdigest()

    try:
        return all(unpacked(path) in pinned for path in paths)
    except Unreadable:  # the reader will say where
        return False
