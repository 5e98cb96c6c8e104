"""Scoring weights on held-out text."""

import dataclasses
import math
import sys
from typing import Any

import numpy as np

from attn_research.core.errors import UserError, log, require
from attn_research.layers.params import Params
from attn_research.layers.transformer import Transformer
from attn_research.text.causality import Leak
from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.metrics.measures import PPL
from attn_research.text.tasks.batches import Predictions
from attn_research.text.tasks.metric import HeldOut, Metric, StandardMetric, measure_of
from attn_research.training.mesh import Layout, compute_type
from attn_research.training.workload import Evaluation
from attn_research.trial.measures import Sums, Values, in_blocks, jackknife


class Evaluator:
    """`config` is the whole run's."""

    def __init__(self, config: Any, tokenizer: Tokenizer, layout: Layout) -> None:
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

    def predictions(self, params: Params, examples: list[Pair]) -> Predictions:
        batches = self.config.task.scored(examples, self.tokenizer, self.config.model)
        return batches.predictions(self.text_model(params))

    def _perplexity(self, found: Predictions) -> Evaluation:
        loss, sums = found.mean_loss(), np.stack([found.loss, found.tokens], axis=1)
        if not self.config.task.has_source:  # its windows are many, and of no interest one by one
            sums = in_blocks(sums)
        counts = [[round(nll, 4), int(tokens)] for nll, tokens in sums.tolist()]
        return Evaluation({PPL.key: math.exp(loss), "loss": loss}, sentences={PPL.key: counts})

    def evaluate(
        self, params: Params, examples: list[Pair], split: str, known: Predictions | None = None
    ) -> Evaluation:
        """Every metric, named as in `dev_ppl`. `known` saves predicting the examples again."""
        config = self.config
        # A score is of whole sources, however long.
        decode = dataclasses.replace(config.decode, max_source_length=sys.maxsize)
        model = dataclasses.replace(self.text_model(params), decode=decode)
        predictions = known or self.predictions(params, examples)
        first = self._perplexity(predictions)
        scored = config.task.scored(examples, self.tokenizer, config.model)
        causality = scored.check_causal(model, config.seed)
        held_out = HeldOut(
            model=model,
            examples=examples,
            task=config.task,
            tokenizer=self.tokenizer,
            **predictions._asdict(),
        )
        decoded = config.task.evaluate(model, examples, config.data)
        parts = [
            first,
            *(_apply(metric, held_out, extra=False) for metric in config.task.metrics),
            decoded,
            *(_apply(metric, held_out, extra=True) for metric in config.metrics),
        ]
        return Evaluation(
            metrics={f"{split}_{name}": x for part in parts for name, x in part.metrics.items()},
            signatures={name: x for part in parts for name, x in part.signatures.items()},
            sentences={name: x for part in parts for name, x in part.sentences.items()},
            outputs=decoded.outputs,
            checks={"causality": causality},
            measured={f"{split}_{name}": x for part in parts for name, x in part.measured.items()},
        )


def _apply(metric: Metric, held_out: HeldOut, *, extra: bool) -> Evaluation:
    """With all that a report needs of the metric, so that the report runs none of its code."""
    name = metric.name
    if isinstance(metric, StandardMetric):
        counts = _counts(metric, held_out)
        figure = float(metric.figure(counts.sum(axis=0)))
        return Evaluation({name: figure}, sentences={name: counts.round(4).tolist()})

    def judged(sums: Sums) -> Values:
        """One set of sums at a time, so that `figure` need not be written for many."""
        figures = np.apply_along_axis(metric.figure, -1, sums)
        return np.log(figures) if metric.relative else figures

    described: dict[str, Any] = {"measure": dataclasses.asdict(measure_of(metric, extra=extra))}
    try:
        counts = _counts(metric, held_out)
        with np.errstate(all="ignore"):
            value, moves = jackknife(judged, counts)
        require(
            math.isfinite(value), f"its figure is not a finite number{' above 0' * metric.relative}"
        )
    except Leak:
        raise
    except UserError as error:
        log.warning("no score in %s: %s", metric.label, error)
        return Evaluation(measured={name: described | {"cannot": str(error)}})
    if moves is not None and np.isfinite(moves).all():
        described["without_block"] = [float(f"{move:.5g}") for move in moves]
    figure = float(metric.figure(counts.sum(axis=0)))
    return Evaluation({name: figure}, {name: repr(metric)}, measured={name: described})


def _counts(metric: Metric, held_out: HeldOut) -> np.ndarray:
    counts = np.asarray(metric.counts(held_out), float)
    require(
        counts.ndim == 2 and counts.size > 0,
        f"{type(metric).__name__}.counts must give a list of numbers for each example, not an "
        f"array of shape {counts.shape}",
    )
    return counts
