"""Prepared data: a tokenizer, memory-mapped training tokens, and the held-out text."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Int

from attn_research.core.errors import require
from attn_research.core.files import read_json, write_json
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


_tokenizer = functools.lru_cache(4)(read_tokenizer)  # shared by the runs of a process


@dataclass(frozen=True)
class Store:
    folder: Path
    more_notices: tuple[str, ...] = ()
    built: int = 0  # when, so that a rebuilt store is not taken for the one that was in its place

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        """Hashes, counts and the notices from reading."""
        facts = read_json(self.folder / "store.json", version=FORMAT)
        return facts | {"notices": [*self.more_notices, *facts["notices"]]}

    @property
    def tokenizer(self) -> Tokenizer:
        return _tokenizer((self.folder / "tokenizer.model").read_bytes())

    def held_out(self, split: str) -> list[Pair]:
        return read_examples(self.folder / f"{split}.json")

    def side(self, name: str) -> Sequences:
        path, dtype = self.folder / f"{name}.tokens", token_type(self.facts["vocab_size"])
        lengths = np.fromfile(path.with_suffix(".lengths"), LENGTH)
        require(
            len(lengths) == self.facts["examples"]["train"]
            and path.stat().st_size == lengths.sum(dtype=np.int64) * dtype.itemsize,
            f"the prepared data in {self.folder} is damaged; run the command again to rebuild it",
        )
        return Sequences(np.asarray(np.memmap(path, dtype, mode="r")), lengths)
