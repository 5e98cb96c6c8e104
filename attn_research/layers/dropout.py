"""Dropout whose mask is a keyed hash of each element's index.

Threefry bits for every activation take a tenth of a small model's step on a CPU, and a third of
its compile time. The hash fuses into the neighbouring arithmetic and is the same on every device.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray, UInt32


def _mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser: a bijection in which every input bit affects every output bit."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class DropRate(NamedTuple):
    """A rate in a form that can be an argument of a compiled program, and still be exact."""

    threshold: ArrayLike
    scale: ArrayLike

    @classmethod
    def of(cls, rate: float) -> "DropRate":
        return cls(np.uint32(rate * 2**32), np.float32(1) / np.float32(1 - rate))


def dropout(
    x: Float[Array, "*shape"], rate: float | DropRate, key: PRNGKeyArray
) -> Float[Array, "*shape"]:
    threshold, scale = rate if isinstance(rate, DropRate) else DropRate.of(rate)
    words = jax.random.key_data(key)
    rows = jnp.arange(math.prod(x.shape[:-1]), dtype=jnp.uint32).reshape(*x.shape[:-1], 1)
    columns = jnp.arange(x.shape[-1], dtype=jnp.uint32)
    bits = _mix(_mix(_mix(rows) ^ words[0]) + _mix(_mix(columns) + words[-1]))
    return jnp.where(bits >= threshold, (x * scale).astype(x.dtype), 0)


class Dropout(nn.Module):
    rate: float

    def __call__(self, x: Float[Array, "*shape"], *, train: bool) -> Float[Array, "*shape"]:
        if not 0 <= self.rate < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {self.rate}")
        return dropout(x, self.rate, self.make_rng("dropout")) if train and self.rate else x


class ResidualDropout(Dropout):
    """Section 5.4: on each sublayer's output, and on a stack's input."""


def residual_dropout_at(rate: DropRate | None) -> contextlib.AbstractContextManager[None]:
    """Within it, this rate stands for the config's `dropout`."""

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if isinstance(module, ResidualDropout) and rate is not None and kwargs.get("train"):
            return dropout(args[0], rate, module.make_rng("dropout"))
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)
