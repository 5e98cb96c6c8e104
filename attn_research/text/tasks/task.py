"""The interface between a task and the rest."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from attn_research.layers.model_config import ModelConfig
from attn_research.layers.tokens import Batch
from attn_research.text.data import sources
from attn_research.text.data.config import DataConfig
from attn_research.text.data.prepare import Corpus
from attn_research.text.data.store import Store
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.tasks.batches import HeldOutBatches, Predictions, RowNumbers
from attn_research.text.tasks.metric import Metric


@dataclass(frozen=True)
class Feed:
    """An endless, numbered series of training rows."""

    rows: Callable[[RowNumbers], Batch]
    tokens_per_row: float  # real target tokens, on average
    left_out: int = 0  # examples that are too long
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    sentences: dict[str, list[Any]] = field(default_factory=dict)  # counts, for intervals
    outputs: list[str] = field(default_factory=list)
    measured: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in a record
    predictions: Predictions | None = None


class Task(abc.ABC):
    has_source: ClassVar[bool] = False

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Its own besides perplexity. A comparison adds seeds until each is decided."""
        return ()

    def data_name(self, data: DataConfig) -> str:
        """What records and reports call its text."""
        return sources.label(data.source)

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
    def scored(
        self, examples: list[Pair], tokenizer: Tokenizer, model: ModelConfig
    ) -> HeldOutBatches: ...

    @abc.abstractmethod
    def text_settings(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `TextModel` that the task decides."""

    def evaluate(self, model: TextModel, examples: list[Pair], data: DataConfig) -> Evaluation:
        """The scores of its decoded output, and that output."""
        return Evaluation()
