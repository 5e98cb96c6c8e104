"""Optimisers besides Adam."""

from dataclasses import dataclass
from typing import Any

import jax
import optax

from attn_research.training.optimizer import Adam, Optimizer, OptimizerConfig


@dataclass(frozen=True)
class Muon(Optimizer):
    """Jordan et al. 2024: orthogonalised momentum for the layers' matrices, and Adam for the rest.

    Its updates are scaled to an RMS of 0.2 (Liu et al. 2025), so that the two share one rate.

    Args:
        momentum: The decay of the mean gradient.

    Examples:
        >>> config = OptimizerConfig(method=Muon(), weight_decay=0.1)
    """

    momentum: float = 0.95

    def __post_init__(self) -> None:
        if not 0 <= self.momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, not {self.momentum}")

    def build(self, rate: optax.Schedule, config: OptimizerConfig) -> optax.GradientTransformation:
        def label(path: Any, x: jax.Array) -> str:  # embeddings and position tables go to Adam
            return "muon" if path[-1].key == "kernel" and x.ndim == 2 else "adam"

        muon = optax.contrib.muon(
            rate, beta=self.momentum, weight_decay=config.weight_decay, consistent_rms=0.2
        )
        both = {"muon": muon, "adam": optax.chain(*Adam().build(rate, config))}
        return optax.partition(both, lambda params: jax.tree.map_with_path(label, params))
