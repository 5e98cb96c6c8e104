"""A variant whose runs the first release stored. Only its comments may change."""

from dataclasses import dataclass
from types import SimpleNamespace

import jax.numpy as jnp

from attn_research.layers import Kernel

SETTINGS = SimpleNamespace(gain=1.5)


def sharpened(logits, amount):
    return logits * jnp.exp(amount) * SETTINGS.gain


@dataclass(frozen=True)
class Sharp(Kernel):
    bounds: tuple[float, ...] = (-1, 1)

    def init(self, key, sizes):
        return {"amount": jnp.zeros(())}

    def attend(self, params, q, k, v, context):
        amount = jnp.clip(params["amount"], *self.bounds)
        return context.average(context.softmax(sharpened(context.logits(q, k), amount)), v)
