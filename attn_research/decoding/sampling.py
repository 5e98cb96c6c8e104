"""One token at a time: greedy, or drawn with a temperature, top-k and top-p."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from attn_research.decoding.method import Found, Method, Start, Step, top_k


@dataclass(frozen=True, kw_only=True)
class Sampling(Method):
    """Temperature 0 is greedy. The score is the model's own log-probability of the result."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None

    def restrict(self, log_probs: Float[Array, "rows vocab"]) -> Float[Array, "rows vocab"]:
        logits = (log_probs - log_probs.max(-1, keepdims=True)) / self.temperature
        if self.top_k is not None and self.top_k < logits.shape[-1]:
            logits = jnp.where(logits >= top_k(logits, self.top_k)[0][:, -1:], logits, -jnp.inf)
        if self.top_p is not None:
            ordered = jnp.sort(logits, descending=True)
            shares = jax.nn.softmax(ordered)
            needed = jnp.cumsum(shares, -1) - shares < self.top_p
            least = ordered.min(-1, keepdims=True, where=needed, initial=0)
            logits = jnp.where(logits >= least, logits, -jnp.inf)
        return logits

    def __call__(self, step: Step, start: Start, *, steps: int, eos: int) -> Found:
        def choose(log_probs: Array, index: Array) -> Array:
            if self.temperature == 0:
                return log_probs.argmax(-1)
            keys = jax.vmap(jax.random.fold_in, (0, None))(start.keys, index)
            return jax.vmap(jax.random.categorical)(keys, self.restrict(log_probs))

        def is_open(found: Found) -> Array:
            return ~found.ended & (found.lengths < start.caps)

        def advance(carry: tuple[Array, Any, Array, Found]) -> tuple[Array, Any, Array, Found]:
            index, state, last, found = carry
            log_probs, state = step(state, last)
            last, adds = choose(log_probs, index), is_open(found)
            found = Found(
                found.tokens.at[:, index].set(last),
                found.lengths + adds,
                found.scores + jnp.where(adds, log_probs[jnp.arange(len(last)), last], 0),
                found.ended | (adds & (last == eos)),
            )
            return index + 1, state, last, found

        zeros = jnp.zeros_like(start.tokens)
        found = Found(jnp.zeros((len(zeros), steps), jnp.int32), zeros, zeros * 0.0, zeros > 0)
        carry = (jnp.int32(0), start.state, start.tokens, found)
        found = lax.while_loop(lambda carry: is_open(carry[3]).any(), advance, carry)[3]
        return jax.tree.map(lambda x: x[:, None], found)
