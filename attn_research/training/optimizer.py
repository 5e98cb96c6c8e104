"""Adam and the learning rate, section 5.3."""

import abc
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from attn_research.training.config import at_least, fractions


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

    def evaluated(self, state: Any, params: Any) -> Any:
        """The weights that are scored, saved and exported, such as an average that it keeps.

        Args:
            state: Of what `build` returned; for several transformations, a tuple of theirs.
            params: The weights that its updates move, and at which gradients are taken.
        """
        return params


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
        adam = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
        return [adam, *decay_stages(rate, config)]


def decay_stages(
    rate: optax.Schedule, config: "OptimizerConfig"
) -> list[optax.GradientTransformation]:
    """What follows an optimiser's direction: weight decay on all but vectors, and the rate."""
    decay = optax.add_decayed_weights(
        config.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
    )
    return [decay] * bool(config.weight_decay) + [optax.scale_by_learning_rate(rate)]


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
        method: The optimiser.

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
        object.__setattr__(self, "method", self.method or Adam())  # as in every slot
        at_least(self, 1, "warmup_steps")
        at_least(self, 0, "final_rate", "weight_decay")
        fractions(self, "beta1", "beta2", below_one=True)
        fractions(self, "cooldown", below_one=False)
        for name in ("peak_rate", "rate_scale", "epsilon", "clip_norm"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        if self.final_rate and self.decay != "cosine":
            raise ValueError("final_rate has no effect unless decay is cosine")

    def peak(self, d_model: int) -> float:
        """The rate at the end of warm-up."""
        return self.rate_scale * (self.peak_rate or (d_model * self.warmup_steps) ** -0.5)

    def without_rates(self) -> Self:
        return dataclasses.replace(self, peak_rate=None, rate_scale=1.0, final_rate=0.0)


class Rates(NamedTuple):
    """An argument of the compiled step, so that a new rate compiles nothing."""

    peak: ArrayLike
    final: ArrayLike
    given: Any = None  # the workload's own numbers

    @classmethod
    def of(cls, config: OptimizerConfig, d_model: int, given: Any = None) -> Self:
        return cls(np.float32(config.peak(d_model)), np.float32(config.final_rate), given)


def learning_rate(
    config: OptimizerConfig, rates: Rates, step: ArrayLike, *, steps: int
) -> Float[Array, "..."]:
    """Equation 3: d_model^-0.5 · min(step^-0.5, step · warmup^-1.5). The first step is 1."""
    step, warmup = jnp.asarray(step, jnp.float32), config.warmup_steps
    peak, final = jnp.asarray(rates.peak), jnp.asarray(rates.final)
    if config.decay == "cosine":
        remaining = (1 + jnp.cos(jnp.pi * (step - warmup) / max(1, steps - warmup))) / 2
        decayed = final + (peak - final) * remaining
    elif config.decay == "constant":
        decayed = peak
    else:
        decayed = peak * (warmup / step) ** 0.5
    rate = jnp.where(step <= warmup, peak * step / warmup, decayed)
    if config.cooldown:
        rate *= jnp.minimum(1, (steps + 1 - step) / (config.cooldown * steps))
    return rate


def make_optimizer(
    config: OptimizerConfig, rates: Rates, *, steps: int
) -> optax.GradientTransformation:
    built = _built(config, rates, steps)
    stages = [built] if isinstance(built, optax.GradientTransformation) else list(built)
    clipping = [] if config.clip_norm is None else [optax.clip_by_global_norm(config.clip_norm)]
    return optax.chain(*clipping, *stages)


def evaluated_weights(
    config: OptimizerConfig, rates: Rates, state: Any, params: Any, *, steps: int
) -> Any:
    """`state` is that of `make_optimizer`, of which the method is shown only its own part."""
    own = state[config.clip_norm is not None :]
    is_one = isinstance(_built(config, rates, steps), optax.GradientTransformation)
    return config.method.evaluated(own[0] if is_one else own, params)


def _built(config: OptimizerConfig, rates: Rates, steps: int) -> Any:
    def rate(updates_so_far: ArrayLike) -> Array:
        return learning_rate(config, rates, updates_so_far + 1, steps=steps)

    return config.method.build(rate, config)
