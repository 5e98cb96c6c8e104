"""Language modelling on running text."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from attn_research.core.errors import counted, require
from attn_research.core.files import digest
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.tokens import Batch, Tokens
from attn_research.text.data import folders, sources
from attn_research.text.data.config import DataConfig
from attn_research.text.data.hub_tokenizer import HubTokenizer
from attn_research.text.data.packing import shuffled
from attn_research.text.data.prepare import Corpus
from attn_research.text.data.running_text import text_of
from attn_research.text.data.store import Store
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import DOCUMENT_END, Stretch, Tokenizer
from attn_research.text.metrics.measures import BITS, loss_by_bytes
from attn_research.text.tasks.batches import KEPT_TEXTS, HeldOutBatches
from attn_research.text.tasks.metric import HeldOut, Metric, StandardMetric
from attn_research.text.tasks.task import PackedText, TextTask
from attn_research.training.workload import RowNumbers


@dataclass(frozen=True)
class LanguageModelling(TextTask):
    """Predicting running text, judged by perplexity and bits per byte.

    Args:
        context: The tokens in each window of the text, in training and in scoring.

    Examples:
        >>> model = ModelConfig(decoder_only=True)
        >>> RunConfig(task=LanguageModelling(context=128), model=model).task.context
        128
    """

    context: int = 256

    def __post_init__(self) -> None:
        if self.context < 1:
            raise ValueError(f"context must be at least 1, not {self.context}")

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return (_BitsPerByte(),)

    def check(self, model: ModelConfig, data: DataConfig) -> None:
        if not model.decoder_only:
            raise ValueError("language modelling needs model.decoder_only=true")
        if data.max_length is not None:
            raise ValueError("data.max_length has no effect on running text; set task.context")
        if (limit := model.positions.limit()) is not None and limit < self.context:
            raise ValueError(f"task.context is {self.context}, but model.positions has {limit}")

    def corpus(self, data: DataConfig) -> Corpus:
        place = sources.locate(data, parallel=False)
        splits = folders.text_splits(place, data, sources.text_language(data))
        return Corpus("running text", splits, running_text=True)

    def read_by(self, tokenizer: Tokenizer | None, corpus: Corpus) -> Corpus:
        return _as_read_by(tokenizer, corpus) if isinstance(tokenizer, HubTokenizer) else corpus

    def check_lengths(self, store: Store, model: ModelConfig, data: DataConfig) -> None:
        count = len(store.side("target").tokens)
        tokens = counted(count, "token", "is", "are")
        require(count > 2 * self.context, f"{tokens} too few for task.context={self.context}")

    def feed(self, store: Store, model: ModelConfig, data: DataConfig, seed: int) -> PackedText:
        stream, start = store.side("target").tokens, store.tokenizer.start
        windows = len(stream) // self.context - 1

        @functools.lru_cache(2)
        def starts(epoch: int) -> np.ndarray:
            """Each epoch cuts the text at a new offset."""
            offset = shuffled(self.context, seed, epoch, 0)[0]
            return offset + self.context * shuffled(windows, seed, epoch, 1)

        def rows(numbers: RowNumbers) -> Batch:
            chosen = [starts(n // windows)[n % windows] if n >= 0 else -1 for n in numbers.tolist()]
            return _windows(stream, np.array(chosen), self.context, start)

        return PackedText(rows, self.context)

    def typical_feed(self, model: ModelConfig, data: DataConfig) -> PackedText:
        return PackedText(
            lambda numbers: _windows(np.zeros(2, int), numbers, self.context), self.context
        )

    def scored(
        self, examples: list[Pair], tokenizer: Tokenizer, model: ModelConfig
    ) -> HeldOutBatches:
        """Windows that do not overlap, so that every token is predicted once."""
        return held_out_windows(tuple(examples), tokenizer, self.context, 0)

    def text_settings(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return {"vocabulary": _RunningText(tokenizer), "translates": False, "ends": tokenizer.ends}


def _as_read_by(tokenizer: HubTokenizer, corpus: Corpus) -> Corpus:
    """With the ends of its documents. Models that share a vocabulary may not share a store."""

    def marked(split: folders.Split) -> Iterator[Pair]:
        return (("", line + mark if mark else line) for mark, line in split)

    splits = corpus.splits
    if tokenizer.ends and not tokenizer.by_lines:
        splits = {
            name: dataclasses.replace(split, read=functools.partial(marked, split))
            for name, split in splits.items()
        }
    kind = f"{corpus.kind} {digest(repr(tokenizer.conventions))}"
    return dataclasses.replace(corpus, kind=kind, splits=splits)


def _windows(
    stream: Int[np.ndarray, " tokens"], starts: RowNumbers, length: int, first: int | None = None
) -> Batch:
    """`first` takes the place of the token before each window, so no label is lost to it."""
    positions = np.arange(length, dtype=np.int32)
    places = starts[:, None] + positions
    real = (starts[:, None] >= 0) & (places + 1 < len(stream))
    ids, labels = (stream[(places + n) * real].astype(np.int32) * real for n in (0, 1))
    if first is not None:
        ids[:, 0] = first * real[:, 0]
    tokens = Tokens(ids, positions * real, real.astype(np.int32))
    return Batch(tokens, labels, real.astype(np.float32))


@functools.lru_cache(KEPT_TEXTS)
def _tokenised(examples: tuple[Pair, ...], tokenizer: Tokenizer) -> Stretch:
    """After a line's end, which the first token is predicted from."""
    tokens, line_ends, done = [np.array([tokenizer.eos], np.int32)], [], 0
    for stretch in tokenizer.stream([text_of(examples)]):
        tokens.append(stretch.tokens)
        line_ends.append(done + stretch.line_ends)
        done += len(stretch.tokens)
    return Stretch(np.concatenate(tokens), np.concatenate(line_ends))


@functools.lru_cache(KEPT_TEXTS)
def held_out_windows(
    examples: tuple[Pair, ...], tokenizer: Tokenizer, length: int, overlap: int
) -> HeldOutBatches:
    """A window's first `overlap` positions are read but not scored, so no token counts twice."""
    stream, stride = _tokenised(examples, tokenizer).tokens, length - overlap
    count = -(-(len(stream) - 1 - overlap) // stride)

    def rows(numbers: RowNumbers) -> tuple[Batch, np.ndarray]:
        batch = _windows(stream, numbers * stride, length, tokenizer.start)
        weights = batch.weights * (np.arange(length) >= overlap)
        return batch.replace(weights=weights), np.repeat(numbers[:, None], length, axis=1)

    return HeldOutBatches(rows, count, length, count)


class _BitsPerByte(StandardMetric):
    """Of the text in UTF-8. The end of a line is one byte. A marker has a loss, but no bytes."""

    measure = BITS

    def counts(self, held_out: HeldOut) -> Float[np.ndarray, "blocks 2"]:
        sizes = [
            len(line.encode()) + 1 - len(markers.strip(DOCUMENT_END).encode())
            for markers, line in held_out.examples
        ]
        line_ends = _tokenised(tuple(held_out.examples), held_out.tokenizer).line_ends
        tokens = np.diff(line_ends, prepend=0)
        windows = np.stack([held_out.loss, held_out.tokens], axis=1)
        return loss_by_bytes(windows, np.stack([sizes, tokens], axis=1))


@dataclass(frozen=True)
class _RunningText:
    tokenizer: Tokenizer
    eos = -1
    suppressed = property(lambda self: self.tokenizer.suppressed)
    blank = ()

    @property
    def bos(self) -> int:
        """Without a marker of its own, a text starts as a line does."""
        has_marker = isinstance(self.tokenizer, HubTokenizer) or self.tokenizer.start is not None
        return self.tokenizer.bos if has_marker else self.tokenizer.eos

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        tokenizer = self.tokenizer
        if tokenizer.by_lines:
            texts = [next(tokenizer.stream([text])).tokens.tolist() for text in lines]
        else:
            texts = tokenizer.encode(lines)
        return texts if tokenizer.start is None else [[tokenizer.start, *ids] for ids in texts]

    def decode(self, ids: Sequence[int]) -> str:
        if not self.tokenizer.by_lines:
            return self.tokenizer.decode(ids)
        runs = itertools.groupby(ids, lambda id_: id_ == self.tokenizer.eos)
        return "".join(
            "\n" * len(list(run)) if breaks else self.tokenizer.decode(list(run))
            for breaks, run in runs
        )

    def pieces(self, ids: Sequence[int]) -> list[str]:
        pieces = zip(ids, self.tokenizer.pieces(ids), strict=True)
        return ["↵" if id_ == self.tokenizer.eos else piece for id_, piece in pieces]
