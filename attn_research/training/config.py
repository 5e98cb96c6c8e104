"""The settings of the training loop."""

from dataclasses import dataclass
from typing import Any

from attn_research.core.specs import operational


def at_least(spec: Any, bound: int, *names: str) -> None:
    for name in names:
        if (value := getattr(spec, name)) is not None and value < bound:
            raise ValueError(f"{name} must be at least {bound}, not {value}")


def fractions(spec: Any, *names: str, below_one: bool) -> None:
    at_least(spec, 0, *names)
    for name in names:
        if (value := getattr(spec, name)) > 1 or (below_one and value == 1):
            raise ValueError(f"{name} must be {'below' if below_one else 'at most'} 1, not {value}")


@dataclass(frozen=True, kw_only=True)
class LoopConfig:
    """The part of `TrainConfig` that the loop itself reads, which documents these fields."""

    steps: int = 100_000
    average_last: int = 1
    average_every: int | None = None
    microbatches: int | None = operational(None)
    checkpoint_every: int = operational(1500)
    evaluate_every: int | None = operational(None)
    log_every: int = operational(50)
    profile: bool = operational(False)
    short_budget: float | None = operational(None)

    def __post_init__(self) -> None:
        at_least(self, 1, "steps", "average_last", "average_every")
        at_least(self, 1, "microbatches", "checkpoint_every", "evaluate_every", "log_every")
        if self.short_budget is not None and not 0 < self.short_budget < 1:
            raise ValueError(f"short_budget must be between 0 and 1, not {self.short_budget}")
        if self.steps >= 2**31:
            raise ValueError(f"steps must be below 2^31, not {self.steps}")
        if self.average_every is not None and self.average_last == 1:
            raise ValueError("average_every has no effect unless average_last is above 1")
        if (self.average_last - 1) * self.averaging_stride >= self.steps:
            raise ValueError(
                f"average_last is {self.average_last}, but so many, {self.averaging_stride} steps "
                f"apart, do not fit in {self.steps} steps"
            )

    @property
    def averaging_stride(self) -> int:
        return self.average_every or max(1, round(0.015 * self.steps))
