"""How a metric is judged and shown, and how far it depends on the held-out sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

MOST_BLOCKS = 100
Sums = Float[np.ndarray, "*samples counts"]
Values = Float[np.ndarray, "*samples"] | np.floating
Statistic = Callable[[Sums], Values]


@dataclass(frozen=True, kw_only=True)
class Measure:
    """Plain values, which a record holds for each metric that is not built in."""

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
    def sign(self) -> int:
        """It turns a score into a loss, of which less is better."""
        return -1 if self.higher_is_better else 1

    def gap(self, log_ratio: float) -> float:
        """A threshold, given for a logarithm. In a plain measure, the margin stands for 0.01."""
        return log_ratio if self.is_log else 100 * log_ratio * self.tie

    @property
    def digits(self) -> int:
        """Of a difference: enough to show a third of the margin."""
        return max(1, -math.floor(math.log10(self.shown(self.tie) / 3)))

    def judged(self, figure: float) -> float:
        return math.log(figure) if self.is_log else figure

    def level(self, values: list[float]) -> float:
        return float(np.exp(np.log(values).mean()) if self.is_log else np.mean(values))

    def shown(self, difference: float) -> float:
        return 100 * math.expm1(min(difference, 700)) if self.is_log else difference


def in_blocks(counts: Float[np.ndarray, "items counts"]) -> Float[np.ndarray, "blocks counts"]:
    """Neighbours stay together, since the sentences of one document are not independent."""
    blocks = min(MOST_BLOCKS, len(counts))
    return np.add.reduceat(counts, np.arange(blocks) * len(counts) // blocks)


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
