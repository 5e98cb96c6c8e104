"""Loss beyond the training length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from attn_research.core.errors import require
from attn_research.text.tasks.language import LanguageModelling, held_out_windows
from attn_research.text.tasks.metric import HeldOut, Metric
from attn_research.trial.measures import Sums, Values, ratio


@dataclass(frozen=True)
class LongContext(Metric):
    """Perplexity at the positions past the training context, in windows `times` as long.

    The windows overlap by one context, so each token after the text's first context counts once.

    Args:
        times: The length of a window, in training contexts. At least 2.

    Examples:
        >>> config = override(SCALES["mini"], {"metrics": (LongContext(4),)})
        >>> config.metrics[0].name
        'ppl_4x'
    """

    times: int = 2

    higher_is_better = False
    relative = True
    tie = 0.01

    def __post_init__(self) -> None:
        if self.times < 2:
            raise ValueError(f"times must be at least 2, not {self.times}")

    @property
    def name(self) -> str:
        return f"ppl_{self.times}x"

    @property
    def label(self) -> str:
        return f"PPL at {self.times}× context"

    def check(self, task: Any) -> None:
        if not isinstance(task, LanguageModelling):
            raise ValueError(f"LongContext needs language modelling, not {type(task).__name__}")

    def counts(self, held_out: HeldOut) -> Float[np.ndarray, "windows 2"]:
        context, limit = held_out.task.context, held_out.model.model.config.positions.limit()
        length = self.times * context
        require(
            limit is None or length <= limit,
            f"it takes {length} positions, and model.positions has {limit}",
        )
        require(held_out.tokens.sum() >= length, f"the text is shorter than {length} tokens")
        windows = held_out_windows(tuple(held_out.examples), held_out.tokenizer, length, context)
        return windows.losses(held_out.model)

    def figure(self, sums: Sums) -> Values:
        return np.exp(ratio(sums))
