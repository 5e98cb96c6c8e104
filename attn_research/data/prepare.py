"""From splits of text to a token store, once for all the runs that share the data."""

import array
import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.data import store
from attn_research.data.alignment import misaligned_from
from attn_research.data.config import DataConfig
from attn_research.data.folders import Split
from attn_research.data.store import Sequences, Store
from attn_research.data.tables import Pair
from attn_research.data.tokenizer import Tokenizer
from attn_research.errors import log, require
from attn_research.files import building, cache_folder, digest, file_digest, write_json

VOCABULARY_EXAMPLES = 1_000_000  # a larger corpus is thinned evenly to learn the vocabulary
# Raise this with any change to what is read from a file, or an old store would hide the change.
READER_VERSION = 2
_CHUNK = 10_000


@dataclass(frozen=True)
class Corpus:
    """What a task read. In running text a blank line is text, and sources are empty."""

    kind: str
    splits: dict[str, Split]
    running_text: bool = False
    translation: bool = False
    whole_words: Callable[[Iterable[Pair]], list[str]] = field(default=lambda examples: [])


_digests: dict[tuple[Any, ...], str] = {}


def _digest(path: Path, status: os.stat_result) -> str:
    """Every row of a sweep asks, and a large corpus takes seconds. Small files are always read."""
    key = (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if key not in _digests or status.st_size < 1 << 24:
        _digests[key] = file_digest(path)
    return _digests[key]


def prepare(corpus: Corpus, data: DataConfig) -> Store:
    files = {
        name: [(path.name, _digest(path, path.stat())) for path in split.paths]
        for name, split in corpus.splits.items()
    }
    options = [data.columns, data.header, data.pair, data.unit, data.vocab_size]
    name = digest([store.FORMAT, READER_VERSION, corpus.kind, files, options])
    folder = cache_folder() / "stores" / name
    with building(folder) as scratch:
        if scratch is not None:
            log.info("preparing %s", corpus.splits["train"].paths[0].parent)
            _Preparation(corpus, data).write(scratch)
    return Store(folder)


class _Preparation:
    def __init__(self, corpus: Corpus, data: DataConfig) -> None:
        self.corpus, self.data = corpus, data
        self.notices: list[str] = []
        self.blank: dict[str, int] = {}
        self.held_out = {name: list(self._read(name)) for name in corpus.splits if name != "train"}
        self.count = sum(1 for _ in self._read("train"))
        self.withheld: set[Pair] = set()
        if "dev" not in self.held_out:
            self._hold_out_dev()

    def _read(self, name: str) -> Iterator[Pair]:
        split, kept, blank, quoted, doubled = self.corpus.splits[name], 0, 0, 0, False
        for source, target in split:
            if not self.corpus.running_text:
                source, target = source.strip(), target.strip()
                if not (source and target):
                    blank += 1
                    continue
            kept += 1
            for side in (source, target):
                if side[:1] == '"' == side[-1:]:
                    quoted, doubled = quoted + 1, doubled or '""' in side[1:-1]
            yield source, target
        require(kept > 0, f"{split.paths[0]} holds no pair with text on both sides")
        self.blank[name] = blank
        notice = (
            f"{name}: some sentences are quoted as a spreadsheet would quote them, but in a TSV "
            "file quotes are text. To remove them, rename the file to .csv"
        )
        is_tsv = ".tsv" in split.paths[0].name.casefold()
        if is_tsv and (doubled or quoted == 2 * kept) and notice not in self.notices:
            self.notices.append(notice)

    def _hold_out_dev(self) -> None:
        require(self.count >= 10, f"there is no dev set, and {self.count} lines cannot spare one")
        if self.corpus.running_text:
            ends = np.cumsum([len(line) + 1 for _, line in self._read("train")])
            self.count = min(int(np.searchsorted(ends, 0.9 * ends[-1])) + 1, self.count - 1)
            dev = list(itertools.islice(self._read("train"), self.count, None))
            how = "the last tenth"
        else:
            stride = max(10, math.ceil(self.count / 1000))
            dev = list(
                dict.fromkeys(itertools.islice(self._read("train"), stride - 1, None, stride))
            )
            self.withheld = set(dev)
            how = f"one in {stride}"
        self.held_out["dev"] = dev
        self.notices.append(f"there is no dev set, so {len(dev):,} lines ({how}) are held out")

    def _train(self) -> Iterator[Pair]:
        examples = self._read("train")
        if self.corpus.running_text:
            return itertools.islice(examples, self.count)
        return (example for example in examples if example not in self.withheld)

    def write(self, folder: Path) -> None:
        tokenizer = self._learn_vocabulary()
        (folder / "tokenizer.model").write_bytes(tokenizer.model)
        for name, examples in self.held_out.items():
            store.write_examples(folder / f"{name}.json", examples)
        facts = self._write_tokens(folder, tokenizer)
        for name, blank in self.blank.items():
            if blank:
                self.notices.append(f"{name}: {blank:,} pairs with a blank side were dropped")
        facts |= {
            **{f"{name}_hash": digest(examples) for name, examples in self.held_out.items()},
            "tokenizer_hash": tokenizer.fingerprint,
            "vocab_size": tokenizer.vocab_size,
            "dropped_blank": self.blank,
            "notices": self.notices,
        }
        write_json(folder / "store.json", facts, version=store.FORMAT)

    def _learn_vocabulary(self) -> Tokenizer:
        stride = math.ceil(self.count / VOCABULARY_EXAMPLES)
        sample = itertools.islice(self._train(), 0, None, stride)
        tokenizer = Tokenizer.train(
            (line for example in sample for line in example if line),
            vocab_size=self.data.vocab_size,
            unit=self.data.unit,
            whole_words=self.corpus.whole_words(self._train()),
        )
        if self.data.unit == "subword" and tokenizer.vocab_size < self.data.vocab_size:
            self.notices.append(
                f"the text supports a vocabulary of {tokenizer.vocab_size:,}, not the "
                f"{self.data.vocab_size:,} asked for; the model is sized for the smaller one"
            )
        return tokenizer

    def _write_tokens(self, folder: Path, tokenizer: Tokenizer) -> dict[str, Any]:
        text_hash, examples = hashlib.sha256(), self._train()
        wanted = {source for held in self.held_out.values() for source, _ in held if source}
        shared: set[str] = set()
        characters = {side: array.array("i") for side in store.SIDES}
        with contextlib.ExitStack() as stack:
            files = {
                (side, part): stack.enter_context((folder / f"{side}.{part}").open("wb"))
                for side in store.SIDES
                for part in ("tokens", "lengths")
            }
            while chunk := list(itertools.islice(examples, _CHUNK)):
                text_hash.update("".join(f"{s}\0{t}\0" for s, t in chunk).encode())
                shared.update(wanted.intersection(source for source, _ in chunk))
                for side, lines in zip(store.SIDES, zip(*chunk, strict=True), strict=True):
                    encoded = Sequences.of(tokenizer.encode(lines), eos=tokenizer.eos)
                    dtype = store.token_type(tokenizer.vocab_size)
                    files[side, "tokens"].write(encoded.tokens.astype(dtype).tobytes())
                    files[side, "lengths"].write(encoded.lengths.astype(store.LENGTH).tobytes())
                    characters[side].extend(map(len, lines))
        count = len(characters["target"])
        require(count > 0, "no training pair is left once the dev set is held out")
        overlap = {
            name: sum(source in shared for source, _ in held)
            for name, held in self.held_out.items()
        }
        for name in filter(overlap.get, overlap):
            sentences = "sentence is" if overlap[name] == 1 else "sentences are"
            self.notices.append(f"{overlap[name]:,} {name} {sentences} also in train")
        if self.corpus.translation:
            self._check_alignment("train", *map(np.asarray, characters.values()))
            for name, held in self.held_out.items():
                self._check_alignment(name, *np.array([(len(s), len(t)) for s, t in held]).T)
        return {
            "train_hash": text_hash.hexdigest()[:16],
            "examples": {"train": count} | {name: len(x) for name, x in self.held_out.items()},
            "also_in_train": overlap,
        }

    def _check_alignment(self, name: str, source: np.ndarray, target: np.ndarray) -> None:
        if (start := misaligned_from(source, target)) is not None:
            self.notices.append(
                f"{name}: from about pair {start + 1:,} the lengths of the two sides do not match; "
                "one side may be shifted by a line"
            )
