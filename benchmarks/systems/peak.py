"""The machine's rate at large matrix products, in the type that training uses on it."""

import jax
import jax.numpy as jnp

from attn_research.training.mesh import compute_type
from benchmarks.arena import Turn


def products(_: object) -> Turn:
    device = jax.devices()[0]
    size, count = (2048, 4) if device.platform == "cpu" else (8192, 64)
    x = jax.random.normal(jax.random.key(0), (size, size), compute_type("auto", device))
    multiply = jax.jit(jnp.matmul)

    def turn() -> float:
        for _ in range(count):
            product = multiply(x, x)
        product.block_until_ready()
        return count * 2.0 * size**3

    return turn
