"""Prepared data: a tokenizer, memory-mapped training tokens, and the held-out text."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from attn_research.core.errors import require
from attn_research.core.files import digest, read_json, write_json
from attn_research.text.data.hub_tokenizer import read_tokenizer
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer

FORMAT = 1
SIDES = ("source", "target")
LENGTH = np.dtype("<i4")


@dataclass(frozen=True)
class Sequences:
    """Token sequences laid end to end. Each ends in EOS."""

    tokens: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, " sequences"]

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], *, eos: int) -> Self:
        ended = itertools.chain.from_iterable((*sequence, eos) for sequence in sequences)
        lengths = np.fromiter(map(len, sequences), np.int32, len(sequences)) + 1
        return cls(np.fromiter(ended, np.int32, lengths.sum()), lengths)

    @functools.cached_property
    def starts(self) -> Int[np.ndarray, " sequences"]:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths


def token_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


class TokenWriter:
    """Adds to a store's files, which `stack` closes."""

    def __init__(self, folder: Path, vocab_size: int, stack: contextlib.ExitStack) -> None:
        self._dtype = token_type(vocab_size)
        self._files = {
            (side, part): stack.enter_context((folder / f"{side}.{part}").open("wb"))
            for side in SIDES
            for part in ("tokens", "lengths")
        }

    def write(
        self, side: str, tokens: Int[np.ndarray, " tokens"], lengths: Int[np.ndarray, " sequences"]
    ) -> None:
        self._files[side, "tokens"].write(tokens.astype(self._dtype).tobytes())
        self._files[side, "lengths"].write(lengths.astype(LENGTH).tobytes())


def write_examples(path: Path, examples: list[Pair]) -> None:
    write_json(path, {"examples": examples}, version=FORMAT)


def read_examples(path: Path) -> list[Pair]:
    return [(source, target) for source, target in read_json(path, version=FORMAT)["examples"]]


def halves(examples: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Of about equal length. Stored trials are tied to where this cuts, so it must not change."""
    ends = np.cumsum([len(target) + 1 for _, target in examples])
    middle = int(np.searchsorted(ends, ends[-1] / 2))
    source, line = examples[middle]
    if source or len(line) < max(2, ends[-1] / 4):
        cut = min(middle + 1, len(examples) - 1)
        return examples[:cut], examples[cut:]
    # Running text may be a few long lines, or one.
    cut = int(np.clip(len(line) - (ends[middle] - (ends[-1] + 1) // 2), 1, len(line) - 1))
    cut = max(line.rfind(" ", max(cut - 32, 0), cut + 1), 0) or cut
    first, second = line[:cut], line[cut:].removeprefix(" ")
    return [*examples[:middle], ("", first)], [("", second), *examples[middle + 1 :]]


_tokenizer = functools.lru_cache(4)(read_tokenizer)  # shared by the runs of a process


@dataclass(frozen=True)
class Store:
    folder: Path
    more_notices: tuple[str, ...] = ()
    built: int = 0  # when, so that a rebuilt store is not taken for the one that was in its place
    halved: bool = (
        False  # dev is the first half of the dev text; the rest is test, if none is given
    )

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """Hashes, counts and the notices from reading."""
        facts = read_json(self.folder / "store.json", version=FORMAT)
        if self.halved:
            if "test" not in facts["examples"]:
                facts["notices"].append(
                    "there is no test set, so the second half of the dev text is kept as one"
                )
            for split in ("dev", "test"):
                examples = self.held_out(split)
                facts["examples"][split], facts[f"{split}_hash"] = len(examples), digest(examples)
                for counts in (facts["also_in_train"], facts["left_out"]):
                    counts.setdefault(split, 0)
        return facts | {"notices": [*self.more_notices, *facts["notices"]]}

    @property
    def tokenizer(self) -> Tokenizer:
        return _tokenizer((self.folder / "tokenizer.model").read_bytes())

    def held_out(self, split: str) -> list[Pair]:
        path = self.folder / f"{split}.json"
        if self.halved and (split == "dev" or not path.exists()):
            return halves(read_examples(self.folder / "dev.json"))[split == "test"]
        return read_examples(path)

    def in_halves(self) -> Self:
        """The same training tokens, with half of the dev text set aside, if it can be spared."""
        can_spare = all(halves(read_examples(self.folder / "dev.json")))
        return dataclasses.replace(self, halved=can_spare)

    def side(self, name: str) -> Sequences:
        path, dtype = self.folder / f"{name}.tokens", token_type(self.facts["vocab_size"])
        lengths = np.fromfile(path.with_suffix(".lengths"), LENGTH)
        require(
            len(lengths) == self.facts["examples"]["train"]
            and path.stat().st_size == lengths.sum(dtype=np.int64) * dtype.itemsize,
            f"the prepared data in {self.folder} is damaged; run the command again to rebuild it",
        )
        return Sequences(np.asarray(np.memmap(path, dtype, mode="r")), lengths)
