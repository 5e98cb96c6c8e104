"""The settings of training. The defaults are the paper's, sections 5.1 to 5.4."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import optax

from attn_research.core.specs import operational
from attn_research.text.loss import CrossEntropy, Loss


def _at_least(spec: Any, bound: int, *names: str) -> None:
    for name in names:
        if (value := getattr(spec, name)) is not None and value < bound:
            raise ValueError(f"{name} must be at least {bound}, not {value}")


def _fractions(spec: Any, *names: str, below_one: bool) -> None:
    _at_least(spec, 0, *names)
    for name in names:
        if (value := getattr(spec, name)) > 1 or (below_one and value == 1):
            raise ValueError(f"{name} must be {'below' if below_one else 'at most'} 1, not {value}")


class Optimizer(abc.ABC):
    """The base class of what goes in `optimizer.method`. Subclass it as a frozen dataclass.

    Examples:
        >>> @dataclass(frozen=True)
        ... class SGD(Optimizer):
        ...     def build(self, rate, config):
        ...         return optax.sgd(rate, momentum=config.beta1)
        >>> config = OptimizerConfig(method=SGD())
    """

    @abc.abstractmethod
    def build(
        self, rate: optax.Schedule, config: "OptimizerConfig"
    ) -> optax.GradientTransformation | Sequence[optax.GradientTransformation]:
        """Any Optax transformation, or several to chain. Clipping comes before it.

        Args:
            rate: The config's schedule, at the rate that tuning has chosen.
            config: For its other settings, such as `weight_decay`.
        """


@dataclass(frozen=True)
class Adam(Optimizer):
    """Section 5.3. With `weight_decay` it is AdamW, which here leaves vectors alone.

    Its settings are those of the `OptimizerConfig`, whose default it is.

    Examples:
        >>> config = OptimizerConfig(method=Adam(), beta2=0.999, weight_decay=0.1)
    """

    def build(
        self, rate: optax.Schedule, config: "OptimizerConfig"
    ) -> list[optax.GradientTransformation]:
        stages = [optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)]
        if config.weight_decay:
            stages.append(
                optax.add_decayed_weights(
                    config.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
                )
            )
        return [*stages, optax.scale_by_learning_rate(rate)]


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The optimiser and its schedule. The defaults are the paper's, section 5.3.

    Args:
        warmup_steps: Over which the rate rises linearly to its peak.
        peak_rate: None is the paper's (d_model · warmup_steps)^-0.5.
        rate_scale: Multiplies the peak.
        decay: After warm-up: "inverse_sqrt", "cosine" or "constant".
        final_rate: Where a cosine ends.
        cooldown: The last share of the steps, over which the rate is scaled down to 0.
        beta1: Adam's decay of the mean gradient.
        beta2: Adam's decay of the mean square.
        epsilon: Adam's.
        weight_decay: Decoupled, and on matrices only.
        clip_norm: The largest norm of the gradient; None does not clip.
        method: An optimiser in Adam's place.

    Examples:
        >>> OptimizerConfig(peak_rate=1e-3, rate_scale=2).peak(d_model=512)
        0.002
    """

    warmup_steps: int = 4000
    peak_rate: float | None = None
    rate_scale: float = 1.0
    decay: Literal["inverse_sqrt", "cosine", "constant"] = "inverse_sqrt"
    final_rate: float = 0.0
    cooldown: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.98
    epsilon: float = 1e-9
    weight_decay: float = 0.0
    clip_norm: float | None = None
    method: Optimizer = Adam()

    def __post_init__(self) -> None:
        _at_least(self, 1, "warmup_steps")
        _at_least(self, 0, "final_rate", "weight_decay")
        _fractions(self, "beta1", "beta2", below_one=True)
        _fractions(self, "cooldown", below_one=False)
        for name in ("peak_rate", "rate_scale", "epsilon", "clip_norm"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        if self.final_rate and self.decay != "cosine":
            raise ValueError("final_rate has no effect unless decay is cosine")

    def peak(self, d_model: int) -> float:
        """The rate at the end of warm-up."""
        return self.rate_scale * (self.peak_rate or (d_model * self.warmup_steps) ** -0.5)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Steps, batches and the loss. The fields from `microbatches` on may change on resuming.

    Args:
        steps: Updates.
        batch_tokens: Real target tokens an update, on average, on any hardware.
        label_smoothing: The share of each label that is spread over the other tokens.
        scheduled_sampling: The share of inputs that is drawn from the model by the last step.
        average_last: The final weights are the mean of so many checkpoints.
        average_every: The steps between those; None is 1.5% of all, the paper's ten minutes.
        precision: "float32", "bfloat16", or "auto" for bfloat16 where it is fast.
        loss: A part in the place of cross-entropy.
        microbatches: The parts of a batch; None is the fewest that fit in memory.
        remat: Recompute each block in the backward pass.
        checkpoint_every: In steps.
        evaluate_every: In steps, for the learning curve; None is a tenth of all.
        log_every: In steps.
        profile: Trace a few steps for TensorBoard.

    Examples:
        >>> TrainConfig(steps=2000, average_last=5).averaging_stride
        30
    """

    steps: int = 100_000
    batch_tokens: int = 25_000
    label_smoothing: float = 0.1
    scheduled_sampling: float = 0.0
    average_last: int = 1
    average_every: int | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    loss: Loss = CrossEntropy()
    microbatches: int | None = operational(None)
    remat: bool = operational(False)
    checkpoint_every: int = operational(1500)
    evaluate_every: int | None = operational(None)
    log_every: int = operational(50)
    profile: bool = operational(False)

    def __post_init__(self) -> None:
        _at_least(self, 1, "steps", "batch_tokens", "average_last", "average_every")
        _at_least(self, 1, "microbatches", "checkpoint_every", "evaluate_every", "log_every")
        _fractions(self, "label_smoothing", below_one=True)
        _fractions(self, "scheduled_sampling", below_one=False)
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
