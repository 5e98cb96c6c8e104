"""Preparing pairs of a source and a target."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Int

from attn_research.core.errors import counted, require
from attn_research.text.data.folders import Split
from attn_research.text.data.fresh import HOW_TO_KEEP
from attn_research.text.data.marks import piece_joiner
from attn_research.text.data.store import SIDES, Sequences, TokenWriter
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.data.vocabulary import sample_stride

_CHUNK = 10_000
_WINDOW, _LAGS = 200, (-3, -2, -1, 1, 2, 3)  # in pairs, for noticing that one side has slipped


class SentencePairs:
    def __init__(self, splits: dict[str, Split], *, translation: bool, as_is: bool) -> None:
        self.splits, self.translation, self.as_is = splits, translation, as_is
        self.notices: list[str] = []
        self.blank: dict[str, int] = {}
        self.held_out = {name: list(self._read(name)) for name in splits if name != "train"}
        sizes = _sizes(self._read("train"))
        self.count = len(sizes)
        if self.translation:
            self._check_alignment("train", sizes)
            for name, examples in self.held_out.items():
                self._check_alignment(name, _sizes(examples))
        self.withheld: set[Pair] = set()
        if "dev" not in self.held_out:
            self._hold_out_dev()

    def _read(self, name: str) -> Iterator[Pair]:
        kept = blank = 0
        for source, target in self._joined(name) if self.translation else self.splits[name]:
            source, target = source.strip(), target.strip()
            if not (source and target):
                blank += 1
                continue
            kept += 1
            yield source, target
        require(kept > 0, f"{self.splits[name].paths[0]} holds no pair with text on both sides")
        self.blank[name] = blank

    def _joined(self, name: str) -> Iterator[Pair]:
        examples = iter(self.splits[name])
        sample = list(itertools.islice(examples, 1000))
        joiners = [piece_joiner([pair[side] for pair in sample]) for side in (0, 1)]
        for mark, _ in filter(None, joiners):
            notice = (
                f"{name}: the text was already split into pieces with {mark}, which were joined. "
                "The model reads and writes whole words"
            )
            self.notices += [notice] * (notice not in self.notices)
        join_source, join_target = (joiner[1] if joiner else str for joiner in joiners)
        return ((join_source(s), join_target(t)) for s, t in itertools.chain(sample, examples))

    def _hold_out_dev(self) -> None:
        lines = counted(self.count, "line")
        require(self.count >= 10, f"there is no dev set, and {lines} cannot spare one")
        stride = max(10, math.ceil(self.count / 1000))
        dev = list(dict.fromkeys(itertools.islice(self._read("train"), stride - 1, None, stride)))
        self.held_out["dev"], self.withheld = dev, set(dev)
        held = counted(len(dev), "line", f"(one in {stride}) is", f"(one in {stride}) are")
        self.notices.append(f"there is no dev set, so {held} held out")

    def train(self) -> Iterator[Pair]:
        return (example for example in self._read("train") if example not in self.withheld)

    def sample(self) -> Iterator[str]:
        examples = itertools.islice(self.train(), 0, None, sample_stride(self.count))
        return itertools.chain.from_iterable(examples)

    def write_tokens(self, writer: TokenWriter, tokenizer: Tokenizer) -> dict[str, Any]:
        text_hash, examples, count = hashlib.sha256(), self.train(), 0
        while chunk := list(itertools.islice(examples, _CHUNK)):
            text_hash.update("".join(f"{s}\0{t}\0" for s, t in chunk).encode())
            for side, lines in zip(SIDES, zip(*chunk, strict=True), strict=True):
                encoded = Sequences.of(tokenizer.encode(lines), eos=tokenizer.eos)
                writer.write(side, encoded.tokens, encoded.lengths)
            count += len(chunk)
        require(count > 0, "no training pair is left once the dev set is held out")
        for name, blank in self.blank.items():
            if blank:
                pairs = counted(blank, "pair", "with a blank side was", "with a blank side were")
                self.notices.append(f"{name}: {pairs} dropped")
        return {
            "train_hash": text_hash.hexdigest()[:16],
            "examples": {"train": count} | {name: len(x) for name, x in self.held_out.items()},
        }

    def _check_alignment(self, name: str, sizes: Int[np.ndarray, "pairs 2"]) -> None:
        """Sound pairs can fail this: a summary's length says little of its source's."""
        if (start := misaligned_from(*sizes.T)) is None:
            return
        found = f"{name}: from about pair {start + 1:,} the lengths of the two sides do not match"
        files = " and ".join(map(str, self.splits[name].paths[:2]))
        require(
            self.as_is,
            f"{found}, as when one side is shifted by a line. Look for a missing or extra line in "
            f"{files}. If the pairs are right, {HOW_TO_KEEP}",
        )
        self.notices.append(f"{found}; the corpus is used as it stands")


def _sizes(examples: Iterable[Pair]) -> Int[np.ndarray, "pairs 2"]:
    return np.fromiter(map(len, itertools.chain.from_iterable(examples)), np.int32).reshape(-1, 2)


def misaligned_from(
    source: Int[np.ndarray, " pairs"], target: Int[np.ndarray, " pairs"]
) -> int | None:
    """The start of the first stretch whose lengths agree far better with a neighbouring line's."""
    if len(source) < 20:
        return None
    logs = np.log(np.stack([source, target]))
    start = 0
    for first, second in np.array_split(logs, max(1, len(source) // _WINDOW), axis=1):
        in_step = _correlation(first, second)
        if in_step < 0.5:
            shifted = max(_correlation(first, np.roll(second, lag)) for lag in _LAGS)
            if shifted > max(0.6, in_step + 0.3):
                return start
        start += len(first)
    varied = logs.std(axis=1).min() > 0.1
    return 0 if varied and len(source) >= _WINDOW and _correlation(*logs) < 0.2 else None


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    spread = first.std() * second.std()
    covariance = np.mean((first - first.mean()) * (second - second.mean()))
    return float(covariance / spread) if spread > 1e-9 else 0.0
