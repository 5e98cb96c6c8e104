"""Scoring weights on held-out text."""

import dataclasses
import math

from attn_research.data.tables import Pair
from attn_research.data.tokenizer import Tokenizer
from attn_research.devices.layout import Layout
from attn_research.inference.text_model import TextModel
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

    def evaluate(self, params: Params, examples: list[Pair], split: str) -> Evaluation:
        """Every metric of the task, named as in `dev_ppl`."""
        first = self.perplexity(params, self.scored(examples))
        rest = self.config.task.evaluate(self.text_model(params), examples, self.config.data)
        metrics = {f"{split}_{name}": x for name, x in (first.metrics | rest.metrics).items()}
        return dataclasses.replace(
            rest, metrics=metrics, sentences=first.sentences | rest.sentences
        )
