"""What the tasks on text share. Each supplies a corpus, its batches and its scores."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.files import write_atomically
from attn_research.core.specs.fields import own_classes
from attn_research.layers.dropout import DropRate
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.tokens import Batch
from attn_research.text import counts
from attn_research.text.data import sources
from attn_research.text.data.config import DataConfig
from attn_research.text.data.prepare import Corpus, prepare
from attn_research.text.data.store import Sequences, Store, write_examples
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.objective import NextToken, Regularisers, TrainConfig
from attn_research.text.tasks.batches import KEPT_TEXTS, HeldOutBatches, Predictions
from attn_research.text.tasks.evaluate import Evaluator
from attn_research.training.mesh import Layout
from attn_research.training.workload import (
    Cost,
    Evaluation,
    Feed,
    Params,
    RowNumbers,
    Task,
    Workload,
)

_SENTENCE_LENGTH = 32  # at which the FLOPs of pairs are counted, so that rows compare without data
_STAND_IN = 0.1  # for a number that the compiled program is given


@dataclass(frozen=True)
class PackedText:
    """The training text as an endless, numbered series of rows."""

    rows: Callable[[RowNumbers], Batch]
    tokens_per_row: float  # real target tokens, on average
    left_out: int = 0  # examples that are too long
    notices: tuple[str, ...] = ()

    def feed(self, batch_tokens: int, after_tokens: int = 0) -> Feed:
        """It starts after the last row that a run of `after_tokens` has read."""
        rows = _rows(batch_tokens, self.tokens_per_row)
        done = -(-after_tokens * rows // batch_tokens)
        return Feed(lambda n: self.rows(np.where(n < 0, n, n + done)), rows)


def _rows(batch_tokens: int, tokens_per_row: float) -> int:
    """An update takes whole rows."""
    return max(1, round(batch_tokens / tokens_per_row))


class TextTask(Task):
    main_metric = "ppl"

    def check_source(self, data: DataConfig) -> None:
        sources.check_name(data.source)

    def data_name(self, data: DataConfig) -> str:
        return sources.label(data.source)

    def chance(self, dataset: Store) -> float:
        return math.log(dataset.facts["vocab_size"])

    def trivial(self, dataset: Store) -> float:
        return _unigram_loss(dataset)

    def training_units(self, dataset: Store) -> int:
        return len(dataset.side("target").tokens)

    def prepare(
        self, config: Any, tokenizer: Tokenizer | None = None, *, as_is: bool = False
    ) -> Store:
        """Without a tokenizer, it learns one from the text."""
        corpus = dataclasses.replace(self.read_by(tokenizer, self.corpus(config.data)), as_is=as_is)
        return prepare(corpus, config.data, tokenizer, inherited=config.start is not None)

    def read_by(self, tokenizer: Tokenizer | None, corpus: Corpus) -> Corpus:
        """The corpus with whatever marks a given tokenizer wants in it."""
        return corpus

    def check_data(self, config: Any, dataset: Store) -> None:
        self.check_lengths(dataset, config.model, config.data)

    def notices(self, config: Any, dataset: Store) -> tuple[str, ...]:
        return self.feed(dataset, config.model, config.data, config.seed).notices

    def cost(self, config: Any, dataset: Store | None = None) -> Cost:
        vocab_size = dataset.facts["vocab_size"] if dataset else config.data.vocab_size
        params, position_params = counts.parameter_counts(config.model, vocab_size)
        keys = getattr(self, "context", _SENTENCE_LENGTH)
        per_token = counts.flops_per_token(config.model, vocab_size, keys)
        reads_source_too = config.model.decoder_only and self.has_source
        per_row: float = getattr(self, "context", 1)  # without data, pairs count as they are asked
        if dataset is not None:
            per_row = self.feed(dataset, config.model, config.data, config.seed).tokens_per_row
        tokens = round(config.train.steps * _rows(config.train.batch_tokens, per_row) * per_row)
        return Cost(params, tokens, per_token * (1 + reads_source_too) * tokens, position_params)

    def workload(self, config: Any, dataset: Store, layout: Layout) -> "TextWorkload":
        return TextWorkload(config, dataset, layout)

    def shared(self, config: Any) -> Any:
        """A dropout or a smoothing of 0 stays, since the program is then shorter."""
        if not _is_given_regularisers(config):
            return config
        model, train = config.model, config.train
        return dataclasses.replace(
            config,
            model=dataclasses.replace(model, dropout=model.dropout and _STAND_IN),
            train=dataclasses.replace(train, label_smoothing=train.label_smoothing and _STAND_IN),
        )

    @abc.abstractmethod
    def corpus(self, data: DataConfig) -> Corpus: ...

    @abc.abstractmethod
    def check_lengths(self, store: Store, model: ModelConfig, data: DataConfig) -> None: ...

    @abc.abstractmethod
    def feed(self, store: Store, model: ModelConfig, data: DataConfig, seed: int) -> PackedText: ...

    @abc.abstractmethod
    def typical_feed(self, model: ModelConfig, data: DataConfig) -> PackedText:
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


@functools.lru_cache(KEPT_TEXTS)
def _unigram_loss(store: Store) -> float:
    """The dev loss of the training text's token counts, each with one added."""
    tokens, tokenizer = store.side("target").tokens, store.tokenizer
    pieces = np.array_split(tokens, 1 + len(tokens) // 2**22)  # as counting widens each to 64 bits
    seen = 1 + sum(np.bincount(x, minlength=store.facts["vocab_size"]) for x in pieces)
    dev = Sequences.of(tokenizer.encode([x for _, x in store.held_out("dev")]), eos=tokenizer.eos)
    return float(-np.log(seen / np.sum(seen))[dev.tokens].mean())


def _is_given_regularisers(config: Any) -> bool:
    """A user's part may read the config's own values."""
    return config.train.loss == TrainConfig.loss and not any(own_classes(config.model))


class TextWorkload(Workload):
    unit = "tokens"
    objective: NextToken

    def __init__(self, config: Any, store: Store, layout: Layout) -> None:
        shared, vocab_size = config.task.shared(config), store.facts["vocab_size"]
        self.objective = NextToken.of(shared.model, vocab_size, shared.train, layout.device)
        if _is_given_regularisers(config):
            dropout, smoothing = config.model.dropout, config.train.label_smoothing
            self.given = Regularisers(
                DropRate.of(dropout) if dropout else None,
                np.float32(smoothing) if smoothing else None,
            )
        text = config.task.feed(store, config.model, config.data, config.seed)
        after_tokens = config.start.after_tokens if config.start else 0
        self.feed = text.feed(config.train.batch_tokens, after_tokens)
        self.cost = config.task.cost(config, store)
        self._store, self._evaluator = store, Evaluator(shared, store.tokenizer, layout)
        self._dev = store.held_out("dev")
        self._latest: Predictions | None = None

    def dev_loss(self, params: Params) -> float:
        self._latest = self._evaluator.predictions(params, self._dev)
        return self._latest.mean_loss()

    def evaluate(self, params: Params, split: str) -> Evaluation:
        # The loop ends by scoring its last weights, which are final unless they are averaged.
        is_known = split == "dev" and self.objective.train.average_last == 1
        examples = self._store.held_out(split)
        return self._evaluator.evaluate(params, examples, split, self._latest if is_known else None)

    def keep(self, folder: Path) -> None:
        write_atomically(folder / "tokenizer.model", self._store.tokenizer.model)
        for split in self._store.facts["examples"].keys() - {"train"}:
            write_examples(folder / f"{split}.json", self._store.held_out(split))
