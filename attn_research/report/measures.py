"""The metrics that a report judges."""

import math
from dataclasses import dataclass

import numpy as np

from attn_research.metrics.bleu import bleu_of_counts
from attn_research.report.statistics import Difference, Statistic


@dataclass(frozen=True)
class Measure:
    key: str  # in a record's sentences, and after dev_ in its metrics
    label: str
    statistic: Statistic
    is_log: bool  # judged as a logarithm, lower being better, and shown as a percentage
    tie: float  # an interval within this of zero supports a claim that two rows are the same

    def level(self, values: list[float]) -> float:
        return float(np.exp(np.log(values).mean()) if self.is_log else np.mean(values))

    def shown(self, difference: float) -> float:
        return 100 * math.expm1(min(difference, 700)) if self.is_log else difference

    def bounds(self, difference: Difference) -> tuple[float, float] | None:
        if difference.margin is None:
            return None
        low, high = (difference.estimate + sign * difference.margin for sign in (-1, 1))
        return self.shown(low), self.shown(high)


MEASURES = (
    Measure("ppl", "PPL", lambda sums: sums[..., 0] / sums[..., 1], True, math.log(1.02)),
    Measure("bleu", "BLEU", bleu_of_counts, False, 0.5),
    Measure(
        "f1", "F1", lambda x: 200 * x[..., 0] / np.maximum(x[..., 1] + x[..., 2], 1), False, 0.5
    ),
)
