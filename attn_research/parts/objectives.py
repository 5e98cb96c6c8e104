"""Changes to the logits, the loss and the optimiser."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from attn_research.core.errors import log
from attn_research.layers.loss import CrossEntropy, Labels, Loss, PerToken
from attn_research.layers.model_config import Logits, ModelConfig, Output, Project
from attn_research.layers.slots import Features
from attn_research.training.optimizer import Adam, Optimizer, OptimizerConfig


@dataclass(frozen=True)
class LogitCap(Output):
    """Gemma 2, 2024: the output logits become cap · tanh(logits / cap).

    Args:
        cap: The bound on a logit's size.

    Examples:
        >>> config = ModelConfig(output=LogitCap(cap=15))
    """

    cap: float = 30.0

    def __post_init__(self) -> None:
        if self.cap <= 0:
            raise ValueError(f"cap must be above 0, not {self.cap}")

    def build(self, config: ModelConfig) -> Callable[[Features, Project], Logits]:
        return lambda features, project: self.cap * jnp.tanh(project(features) / self.cap)


@dataclass(frozen=True)
class ZLoss(Loss):
    """Chowdhery et al. 2022: cross-entropy + weight · log² Z, where Z is the softmax's sum.

    Args:
        weight: Of the second term.

    Examples:
        >>> config = TrainConfig(loss=ZLoss(weight=1e-3))
    """

    weight: float = 1e-4

    def __post_init__(self) -> None:
        if self.weight < 0:
            raise ValueError(f"weight must not be negative, not {self.weight}")

    def per_token(self, logits: Logits, labels: Labels, *, smoothing: float) -> PerToken:
        usual = CrossEntropy().per_token(logits, labels, smoothing=smoothing)
        return usual + self.weight * jnp.square(jax.nn.logsumexp(logits, axis=-1))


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
            if path[-1].key == "kernel" and x.ndim == 2:
                return "muon"
            name = re.sub(
                r"blocks_\d+", "blocks_*", jax.tree_util.keystr(path, simple=True, separator="/")
            )
            if (
                "blocks_" in name
                and "position_table" not in name
                and sum(n > 4 for n in x.shape) > 1
            ):
                _name_left_to_adam(name)
            return "adam"

        muon = optax.contrib.muon(
            rate, beta=self.momentum, weight_decay=config.weight_decay, consistent_rms=0.2
        )
        both = {"muon": muon, "adam": optax.chain(*Adam().build(rate, config))}
        return optax.partition(both, lambda params: jax.tree.map_with_path(label, params))


@functools.cache
def _name_left_to_adam(path: str) -> None:
    """Only a part's author knows which of an array's axes are a matrix's inputs and outputs."""
    log.warning("Muon leaves %s to Adam, as it takes only 2-D weights named `kernel`", path)
