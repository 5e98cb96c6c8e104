"""The interface between a task and the rest."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from attn_research.data.config import DataConfig
from attn_research.data.prepare import Corpus
from attn_research.data.store import Store
from attn_research.data.tables import Pair
from attn_research.data.tokenizer import Tokenizer
from attn_research.inference.text_model import TextModel
from attn_research.models.config import ModelConfig
from attn_research.models.tokens import Batch

RowNumbers = Int[np.ndarray, " rows"]  # -1 is an empty row
_SCORED_TOKENS = 2048  # for each device, at a time


@dataclass(frozen=True)
class Feed:
    """An endless, numbered series of training rows."""

    rows: Callable[[RowNumbers], Batch]
    tokens_per_row: float  # real target tokens, on average
    left_out: int = 0  # examples that are too long
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scored:
    """Held-out rows in which each item occurs once. `rows` also gives each token's item."""

    rows: Callable[[RowNumbers], tuple[Batch, Int[np.ndarray, "rows length"]]]
    row_count: int
    row_length: int
    items: int

    def _batches(self, shards: int) -> Iterator[RowNumbers]:
        size = shards * max(1, min(_SCORED_TOKENS // self.row_length, self.row_count))
        for first in range(0, self.row_count, size):
            numbers = np.arange(first, first + size)
            yield np.where(numbers < self.row_count, numbers, -1)

    def losses(self, model: TextModel) -> Float[np.ndarray, "items 2"]:
        """Each item's negative log-likelihood and its number of tokens."""
        sums, engine = np.zeros((self.items, 2)), model.engine
        for numbers in self._batches(model.layout.row_shards):
            batch, owners = self.rows(numbers)
            counted = np.asarray(batch.weights) > 0
            np.add.at(sums[:, 0], owners[counted], engine.losses(model.params, batch)[counted])
            np.add.at(sums[:, 1], owners[counted], 1)
        return sums


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    sentences: dict[str, list[Any]] = field(default_factory=dict)  # counts, for intervals
    outputs: list[str] = field(default_factory=list)


class Task(abc.ABC):
    has_source: ClassVar[bool] = False

    @abc.abstractmethod
    def check(self, model: ModelConfig, data: DataConfig) -> None:
        """Raises ValueError for settings that cannot go together."""

    @abc.abstractmethod
    def corpus(self, data: DataConfig) -> Corpus: ...

    @abc.abstractmethod
    def check_lengths(self, store: Store, model: ModelConfig, data: DataConfig) -> None:
        """Refuses data that the model cannot hold, before anything is trained."""

    @abc.abstractmethod
    def feed(self, store: Store, model: ModelConfig, data: DataConfig, seed: int) -> Feed: ...

    @abc.abstractmethod
    def typical_feed(self, model: ModelConfig, data: DataConfig) -> Feed:
        """Rows of the expected shape, for planning without data."""

    @abc.abstractmethod
    def scored(self, examples: list[Pair], tokenizer: Tokenizer, model: ModelConfig) -> Scored: ...

    @abc.abstractmethod
    def text_settings(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `TextModel` that the task decides."""

    def evaluate(self, model: TextModel, examples: list[Pair], data: DataConfig) -> Evaluation:
        """Whatever the task measures besides perplexity."""
        return Evaluation()
