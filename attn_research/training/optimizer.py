"""Adam and the learning rate, section 5.3."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from attn_research.training.config import OptimizerConfig


def learning_rate(
    config: OptimizerConfig, step: ArrayLike, *, d_model: int, steps: int
) -> Float[Array, ""]:
    """Equation 3: d_model^-0.5 · min(step^-0.5, step · warmup^-1.5). The first step is 1."""
    step, warmup = jnp.asarray(step, jnp.float32), config.warmup_steps
    peak = config.rate_scale * (config.peak_rate or (d_model * warmup) ** -0.5)
    if config.decay == "cosine":
        remaining = (1 + jnp.cos(jnp.pi * (step - warmup) / max(1, steps - warmup))) / 2
        decayed = config.final_rate + (peak - config.final_rate) * remaining
    else:
        decayed = peak * (warmup / step) ** 0.5
    rate = jnp.where(step <= warmup, peak * step / warmup, decayed)
    if config.cooldown:
        rate *= jnp.minimum(1, (steps + 1 - step) / (config.cooldown * steps))
    return rate


def make_optimizer(
    config: OptimizerConfig, *, d_model: int, steps: int
) -> optax.GradientTransformation:
    def rate(updates_so_far: ArrayLike) -> Array:
        return learning_rate(config, updates_so_far + 1, d_model=d_model, steps=steps)

    stages = [optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)]
    if config.clip_norm is not None:
        stages.insert(0, optax.clip_by_global_norm(config.clip_norm))
    if config.weight_decay:
        stages.append(
            optax.add_decayed_weights(
                config.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
            )
        )
    return optax.chain(*stages, optax.scale_by_learning_rate(rate))
