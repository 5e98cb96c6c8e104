"""A metric: counts for each held-out example, and the figure that their sums give."""

import abc
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from attn_research.text.data.text import Pair
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.metrics.measures import MEASURES
from attn_research.trial.measures import Measure, Sums, Values, ratio

# Figures that a record or results.csv has without their being judged.
_TAKEN = ("loss", "length_ratio", "bleu_paper_style", "f1_right_branching")


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOut:
    """A trained model and the dev or test set, as a metric sees them.

    A run makes one, and hands it to each metric's `counts`.

    Args:
        model: The trained model, to translate, generate or score with.
        examples: Pairs of a source and a target. Running text has empty sources.
        task: The run's task.
        tokenizer: The run's tokenizer, with `encode(lines)` and `decode(ids)`.
        loss: The negative log-likelihood of each example, or of each window of running text.
        tokens: How many tokens each has.
        correct: How many of them were ranked above every other, given the true ones before.

    Examples:
        >>> def counts(self, held_out: HeldOut):  # of a metric
        ...     return [[wrong, 1] for wrong in held_out.tokens - held_out.correct]
    """

    model: TextModel
    examples: list[Pair]
    task: Any
    tokenizer: Tokenizer
    loss: Float[np.ndarray, " items"]
    tokens: Float[np.ndarray, " items"]
    correct: Float[np.ndarray, " items"]


class Metric(abc.ABC):
    """Subclass as a frozen dataclass, with `name`, `higher_is_better`, `tie` and `counts`.

    Attributes:
        relative: Whether rows are compared as a ratio, in which case a `tie` of 0.01 is 1%.
        per_token: Whether it depends on the tokens. Rows with other tokenizers are then not
            compared in it.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Flawless(Metric):
        ...     name, higher_is_better, tie = "flawless", True, 0.5
        ...
        ...     def counts(self, held_out):
        ...         return [[100 * x, 1] for x in held_out.correct == held_out.tokens]
        >>> override(SCALES["demo"], {"metrics": (Flawless(),)}).metrics
        (Flawless(),)
    """

    relative = False
    per_token = True

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """As in `dev_NAME`, and in claims."""

    @property
    @abc.abstractmethod
    def higher_is_better(self) -> bool: ...

    @property
    @abc.abstractmethod
    def tie(self) -> float:
        """Two rows are equal if the interval of their difference lies within this of zero."""

    @property
    def label(self) -> str:
        """In tables and sentences."""
        return self.name.replace("_", " ")

    @abc.abstractmethod
    def counts(self, held_out: HeldOut) -> ArrayLike:
        """A list of numbers for each example, in order. A UserError says why there are none."""

    def figure(self, sums: Sums) -> Values:
        """From the counts summed over examples. By default, the first sum over the second."""
        return ratio(sums)

    def check(self, task: Any) -> None:  # noqa: B027
        """Raises ValueError for a task that it cannot serve."""


def measure_of(metric: Metric, *, extra: bool) -> Measure:
    for known in MEASURES:
        if known.key == metric.name:
            return known
    return Measure(
        key=metric.name,
        label=metric.label,
        name=metric.label,
        higher_is_better=metric.higher_is_better,
        tie=math.log1p(metric.tie) if metric.relative else float(metric.tie),
        unit="percent" if metric.relative else "points",
        per_token=metric.per_token,
        extra=extra,
    )


def check_metrics(metrics: Iterable[Metric], task: Any) -> None:
    taken = {*_TAKEN, *(known.key for known in MEASURES)}
    for metric in metrics:
        kind = type(metric).__name__
        if not isinstance(metric, Metric):
            raise ValueError(f"a metric must be an instance of a Metric, not {metric!r}")
        if not re.fullmatch("[a-z][a-z0-9_]*", str(metric.name)):
            raise ValueError(f"{kind}'s name must be like exact_match, not {metric.name!r}")
        if metric.name in taken and not isinstance(metric, StandardMetric):
            raise ValueError(f"{kind}'s name, {metric.name}, is that of another metric")
        if not (isinstance(metric.tie, int | float) and 0 < metric.tie < math.inf):
            raise ValueError(f"{kind}'s tie must be a number above 0, not {metric.tie!r}")
        if not all(isinstance(x, bool) for x in (metric.higher_is_better, metric.per_token)):
            raise ValueError(f"{kind}'s higher_is_better and per_token must be True or False")
        metric.check(task)
        taken.add(metric.name)


class StandardMetric(Metric):
    """One of `MEASURES`. A record holds its counts, and needs no description of it."""

    measure: Measure

    @property
    def name(self) -> str:
        return self.measure.key

    @property
    def higher_is_better(self) -> bool:
        return self.measure.higher_is_better

    @property
    def tie(self) -> float:
        return self.measure.tie

    def figure(self, sums: Sums) -> Values:
        return MEASURES[self.measure](sums)


@dataclass(frozen=True)
class Accuracy(Metric):
    """The percentage of tokens that the model ranks first, given the true ones before them.

    Examples:
        >>> override(SCALES["mini"], {"metrics": (Accuracy(),)}).metrics[0].name
        'accuracy'
    """

    name = "accuracy"
    higher_is_better = True
    tie = 0.2

    def counts(self, held_out: HeldOut) -> Float[np.ndarray, "items 2"]:
        return np.stack([100 * held_out.correct, held_out.tokens], axis=1)
