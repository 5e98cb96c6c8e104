"""What every system is given."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attn_research import (
    SCALES,
    DecodeConfig,
    LanguageModelling,
    RunConfig,
    TextModel,
    load_run,
    override,
)
from attn_research.core.files import local_path, write_atomically
from attn_research.layers.params import init_params
from attn_research.layers.transformer import Transformer
from attn_research.runs import datasets
from attn_research.text.counts import papers_flops
from attn_research.text.data.store import SIDES, Sequences, read_examples
from attn_research.text.data.text import Pair

SEARCH = DecodeConfig()


@dataclass(frozen=True)
class Training:
    """The paper's base keeps `small`'s vocabulary, and its updates are short enough for a CPU."""

    shape: str
    data: str
    tokens: int
    steps: int  # in a turn

    @property
    def config(self) -> RunConfig:
        if self.shape == "proxy":
            return SCALES["proxy"]
        if self.shape == "mini":  # on the same corpus, since the text does not change the work
            return override(SCALES["mini"], {"data.source": self.data, "data.pair": "de-en"})
        config = dataclasses.replace(SCALES["small"], model=SCALES[self.shape].model)
        return override(config, {"data.source": self.data, "train.batch_tokens": self.tokens})

    def sides(self) -> list[Sequences]:
        return list(map(datasets.prepared(self.config).side, SIDES))

    def flops_per_token(self) -> float:
        """The products that a real target token needs. Padding and masked keys earn nothing."""
        if isinstance(task := self.config.task, LanguageModelling):
            vocab_size = self.config.data.vocab_size
            return papers_flops(self.config.model, vocab_size, (task.context + 1) / 2)
        model, (source, target) = self.config.model, (x.lengths * 1.0 for x in self.sides())
        width = model.heads * (model.d_k + model.d_v)
        projection, feed_forward = model.d_model * width, 2 * model.d_model * model.d_ff
        both = (3 * projection + feed_forward) * (source + target)
        attention = width * (source * source + target * (target + 1) / 2 + source * target)
        layers = model.layers * (both + attention).sum() / target.sum()
        return 6 * (layers + model.d_model * self.config.data.vocab_size)


@dataclass(frozen=True)
class Decoding:
    """A `small` run's dev sentences, with its weights; or with random ones of the paper's base.

    Random weights never stop, so there each batch is held to its references' mean length.
    """

    shape: str
    run: str
    every: int  # take one batch of the default size in so many
    batch_size: int
    outputs: Path  # a folder for what each system wrote

    def model(self) -> TextModel:
        import jax

        trained = load_run(self.run)
        if self.shape == "small":
            return trained
        model = Transformer(config=SCALES["paper"].model, vocab_size=trained.model.vocab_size)
        params = jax.device_put(init_params(model, jax.random.key(0)), trained.layout.replicated)
        return dataclasses.replace(trained, model=model, params=params)

    def examples(self, words: Any) -> list[Pair]:
        """Shortest source first."""
        examples = read_examples(local_path(self.run) / "dev.json")
        examples.sort(key=lambda pair: len(words.encode(pair[:1])[0]))
        middle = self.every // 2
        return [x for n, x in enumerate(examples) if n // SEARCH.batch_size % self.every == middle]

    def batches(self, words: Any) -> list[tuple[list[list[int]], int | None]]:
        """Sources, and the length that their outputs are held to."""
        pairs = [words.encode(pair) for pair in self.examples(words)]
        size = self.batch_size
        return [
            (
                [[*source, words.eos] for source, _ in batch],
                None if self.shape == "small" else round(np.mean([len(y) + 1 for _, y in batch])),
            )
            for batch in (pairs[n : n + size] for n in range(0, len(pairs), size))
        ]

    def keep(self, system: str, outputs: list[list[int]]) -> int:
        """Leaves a turn's outputs to be scored, and counts them."""
        if not (self.outputs / system).exists():
            write_atomically(self.outputs / system, json.dumps(outputs))
        return len(outputs)
