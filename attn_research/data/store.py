"""Prepared data: a tokenizer, memory-mapped training tokens, and the held-out text."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from attn_research.data.tables import Pair
from attn_research.data.tokenizer import Tokenizer
from attn_research.errors import require
from attn_research.files import read_json, write_json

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


def write_examples(path: Path, examples: list[Pair]) -> None:
    write_json(path, {"examples": examples}, version=FORMAT)


def read_examples(path: Path) -> list[Pair]:
    return [(source, target) for source, target in read_json(path, version=FORMAT)["examples"]]


@dataclass(frozen=True)
class Store:
    folder: Path

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """Hashes, counts and the notices from reading."""
        return read_json(self.folder / "store.json", version=FORMAT)

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer((self.folder / "tokenizer.model").read_bytes())

    def held_out(self, split: str) -> list[Pair]:
        return read_examples(self.folder / f"{split}.json")

    def side(self, name: str) -> Sequences:
        path, dtype = self.folder / f"{name}.tokens", token_type(self.facts["vocab_size"])
        lengths = np.fromfile(path.with_suffix(".lengths"), LENGTH)
        require(
            len(lengths) == self.facts["examples"]["train"]
            and path.stat().st_size == lengths.sum(dtype=np.int64) * dtype.itemsize,
            f"the prepared data in {self.folder} is damaged; delete that folder to rebuild it",
        )
        return Sequences(np.asarray(np.memmap(path, dtype, mode="r")), lengths)
