"""Scoring weights on held-out text."""

import dataclasses
import math

import numpy as np

from attn_research.data.tables import Pair
from attn_research.data.tokenizer import Tokenizer
from attn_research.devices.layout import Layout
from attn_research.inference.text_model import TextModel
from attn_research.metrics.blocks import loss_by_bytes
from attn_research.models.params import Params
from attn_research.models.transformer import Transformer
from attn_research.runs.config import RunConfig
from attn_research.tasks.task import Evaluation, Scored
from attn_research.training.compile import compute_type
from attn_research.training.loop import Diverged

_LARGEST_LOSS = 700  # whose exponential a float can still hold


class Evaluator:
    def __init__(self, config: RunConfig, tokenizer: Tokenizer, layout: Layout) -> None:
        self.config, self.tokenizer, self.layout = config, tokenizer, layout
        self.model = Transformer(
            config=config.model,
            vocab_size=tokenizer.vocab_size,
            dtype=compute_type(config.train.precision, layout.device),
        )

    def text_model(self, params: Params) -> TextModel:
        return TextModel(
            model=self.model,
            params=params,
            decode=self.config.decode,
            layout=self.layout,
            **self.config.task.text_settings(self.tokenizer),
        )

    def scored(self, examples: list[Pair]) -> Scored:
        return self.config.task.scored(examples, self.tokenizer, self.config.model)

    def perplexity(self, params: Params, scored: Scored) -> Evaluation:
        """Per token, unsmoothed, with EOS and without padding."""
        sums = scored.losses(self.text_model(params))
        loss = float(sums[:, 0].sum() / sums[:, 1].sum())
        if not loss < _LARGEST_LOSS:
            raise Diverged("the held-out perplexity is not finite")
        sentences = [[round(nll, 4), int(tokens)] for nll, tokens in sums.tolist()]
        return Evaluation({"ppl": math.exp(loss), "loss": loss}, sentences={"ppl": sentences})

    def evaluate(
        self, params: Params, examples: list[Pair], split: str, known: Evaluation | None = None
    ) -> Evaluation:
        """Every metric of the task, named as in `dev_ppl`. `known` is the perplexity, if it is."""
        task, first = self.config.task, known or self.perplexity(params, self.scored(examples))
        rest = task.evaluate(self.text_model(params), examples, self.config.data)
        parts = [first, rest] if task.has_source else [first, self._by_bytes(first, examples), rest]
        return dataclasses.replace(
            rest,
            metrics={f"{split}_{name}": x for part in parts for name, x in part.metrics.items()},
            sentences={name: x for part in parts for name, x in part.sentences.items()},
        )

    def _by_bytes(self, perplexity: Evaluation, examples: list[Pair]) -> Evaluation:
        """Of running text in UTF-8, where the end of a line is one byte and one token."""
        lines = [line for _, line in examples]
        sizes = [
            (len(line.encode()) + 1, len(ids) + 1)
            for line, ids in zip(lines, self.tokenizer.encode(lines), strict=True)
        ]
        blocks = loss_by_bytes(np.array(perplexity.sentences["ppl"]), np.array(sizes))
        nats, size = blocks.sum(axis=0).tolist()
        return Evaluation(
            {"bits_per_byte": nats / size / math.log(2)},
            sentences={"bits_per_byte": blocks.round(4).tolist()},
        )
