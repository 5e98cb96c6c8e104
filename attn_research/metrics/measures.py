"""How a metric is judged and shown, and the metrics that every report knows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from attn_research.metrics.bleu import bleu_of_counts
from attn_research.metrics.blocks import in_blocks
from attn_research.metrics.chrf import chrf_of_counts

Sums = Float[np.ndarray, "*samples counts"]
Values = Float[np.ndarray, "*samples"] | np.floating
Statistic = Callable[[Sums], Values]


@dataclass(frozen=True, kw_only=True)
class Measure:
    """Plain values, which a record holds for each metric that is not among `MEASURES`."""

    key: str  # of a record's counts, and after dev_ or test_ in its metrics
    label: str
    name: str  # in a sentence
    higher_is_better: bool
    tie: float  # an interval within this of zero shows that two rows are equal
    unit: str = "points"  # of a difference
    per_token: bool = False  # so that rows with other tokenizers cannot be compared
    extra: bool = False  # asked for beside the task's own; no seeds are added to decide it

    @property
    def is_log(self) -> bool:
        """Judged as a logarithm, and shown as a percentage."""
        return self.unit == "percent"

    @property
    def digits(self) -> int:
        """Of a difference: enough to show a third of the margin."""
        return max(1, -math.floor(math.log10(self.shown(self.tie) / 3)))

    def level(self, values: list[float]) -> float:
        return float(np.exp(np.log(values).mean()) if self.is_log else np.mean(values))

    def shown(self, difference: float) -> float:
        return 100 * math.expm1(min(difference, 700)) if self.is_log else difference


def jackknife(
    statistic: Statistic, counts: Float[np.ndarray, "items counts"]
) -> tuple[float, Float[np.ndarray, " blocks"] | None]:
    """The statistic, and how it moves when each block is left out, if there are two or more."""
    blocks = in_blocks(counts)
    whole = blocks.sum(axis=0)
    value = float(statistic(whole))
    return value, np.asarray(statistic(whole - blocks)) - value if len(blocks) > 1 else None


def ratio(sums: Sums) -> Values:
    return sums[..., 0] / sums[..., 1]


def bits_per_byte(sums: Sums) -> Values:
    return ratio(sums) / math.log(2)


def _f1(sums: Sums) -> Values:
    return 200 * sums[..., 0] / np.maximum(sums[..., 1] + sums[..., 2], 1)


def bleu_without_brevity(sums: Sums) -> Values:
    """As if the references were no longer than the output."""
    return bleu_of_counts(np.concatenate([sums[..., [0, 0]], sums[..., 2:]], axis=-1))


def _points(key: str, name: str) -> Measure:
    return Measure(key=key, label=name, name=name, higher_is_better=True, tie=0.5)


PPL = Measure(
    key="ppl",
    label="PPL",
    name="perplexity",
    higher_is_better=False,
    tie=math.log(1.01),
    unit="percent",
    per_token=True,
)
BITS = Measure(
    key="bits_per_byte",
    label="bits/byte",
    name="bits per byte",
    higher_is_better=False,
    tie=0.005,
    unit="bits",
)
BLEU, CHRF, F1 = _points("bleu", "BLEU"), _points("chrf", "chrF"), _points("f1", "F1")
# Each with what turns its counts, summed, into the value that is judged.
MEASURES: dict[Measure, Statistic] = {
    PPL: ratio,
    BITS: bits_per_byte,
    BLEU: bleu_of_counts,
    CHRF: chrf_of_counts,
    F1: _f1,
}
