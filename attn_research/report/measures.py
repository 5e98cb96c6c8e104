"""The metrics that a report judges."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from attn_research.metrics.bleu import bleu_of_counts
from attn_research.metrics.blocks import in_blocks
from attn_research.metrics.chrf import chrf_of_counts
from attn_research.report.statistics import Difference, Score
from attn_research.runs.record import Record

Sums = Float[np.ndarray, "*samples counts"]
Values = Float[np.ndarray, "*samples"]


@dataclass(frozen=True)
class Measure:
    key: str  # of a record's counts, and after dev_ or test_ in its metrics
    label: str
    name: str  # in a sentence
    statistic: Callable[[Sums], Values]
    tie: float  # an interval within this of zero shows that two rows are equal
    unit: str = "points"  # which are better when higher; "percent" and "bits" when lower
    digits: int = 1  # of a difference

    @property
    def is_log(self) -> bool:
        """Judged as a logarithm, and shown as a percentage."""
        return self.unit == "percent"

    @property
    def higher_is_better(self) -> bool:
        return self.unit == "points"

    def level(self, values: list[float]) -> float:
        return float(np.exp(np.log(values).mean()) if self.is_log else np.mean(values))

    def shown(self, difference: float) -> float:
        return 100 * math.expm1(min(difference, 700)) if self.is_log else difference

    def bounds(self, difference: Difference) -> tuple[float, float] | None:
        if difference.margin is None:
            return None
        low, high = (difference.estimate + sign * difference.margin for sign in (-1, 1))
        return self.shown(low), self.shown(high)

    def score(self, record: Record, split: str) -> Score | None:
        if (counts := record.counts(split, self.key)) is not None:
            blocks = in_blocks(np.array(counts, float))
            whole = blocks.sum(axis=0)
            value = float(self.statistic(whole))
            return Score(value, self.statistic(whole - blocks) - value if blocks[1:].size else None)
        if (figure := record.metrics.get(f"{split}_{self.key}")) is None:
            return None
        return Score(math.log(figure) if self.is_log else figure, None)

    def of_divergence(self, record: Record, others: Mapping[int, Score]) -> Score:
        """No better than a model that has learnt nothing, nor than any of `others`."""
        if self.higher_is_better:
            return Score(0.0, np.zeros(1), diverged=True)
        vocabulary = record.data.get("vocab_size") or record.config["data"]["vocab_size"]
        untrained = math.log(vocabulary) if self.is_log else 8.0  # bits in a byte
        worst = max([untrained, *(score.value for score in others.values())])
        return Score(worst, np.zeros(1), diverged=True)


def _ratio(sums: Sums) -> Values:
    return sums[..., 0] / sums[..., 1]


def _f1(sums: Sums) -> Values:
    return 200 * sums[..., 0] / np.maximum(sums[..., 1] + sums[..., 2], 1)


def bleu_without_brevity(sums: Sums) -> Values:
    """As if the references were no longer than the output."""
    return bleu_of_counts(np.concatenate([sums[..., [0, 0]], sums[..., 2:]], axis=-1))


PPL = Measure("ppl", "PPL", "perplexity", _ratio, math.log(1.01), "percent")
BITS = Measure(
    "bits_per_byte",
    "bits/byte",
    "bits per byte",
    lambda x: _ratio(x) / math.log(2),
    0.005,
    "bits",
    3,
)
BLEU = Measure("bleu", "BLEU", "BLEU", bleu_of_counts, 0.5)
MEASURES = (
    PPL,
    BITS,
    BLEU,
    Measure("chrf", "chrF", "chrF", chrf_of_counts, 0.5),
    Measure("f1", "F1", "F1", _f1, 0.5),
)
