"""Adam and the learning rate, section 5.3."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from attn_research.layers.dropout import DropRate
from attn_research.training.config import Adam as Adam
from attn_research.training.config import OptimizerConfig


class Rates(NamedTuple):
    """An argument of the compiled step, so that a new rate compiles nothing."""

    peak: ArrayLike
    final: ArrayLike
    dropout: DropRate | None = None  # None is the config's own
    smoothing: ArrayLike | None = None

    @classmethod
    def of(cls, config: OptimizerConfig, d_model: int) -> Self:
        return cls(np.float32(config.peak(d_model)), np.float32(config.final_rate))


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
    def rate(updates_so_far: ArrayLike) -> Array:
        return learning_rate(config, rates, updates_so_far + 1, steps=steps)

    built = config.method.build(rate, config)
    stages = [built] if isinstance(built, optax.GradientTransformation) else list(built)
    clipping = [] if config.clip_norm is None else [optax.clip_by_global_norm(config.clip_norm)]
    return optax.chain(*clipping, *stages)
