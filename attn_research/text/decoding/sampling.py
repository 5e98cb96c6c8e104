"""One token at a time: greedy, or drawn with a temperature, top-k and top-p."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from attn_research.text.decoding.method import (
    Ends,
    Found,
    Method,
    Search,
    SearchStart,
    Step,
    nothing_found,
    pick,
    top_k,
)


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

    def begin(self, start: SearchStart, *, steps: int) -> Search:
        return Search(
            jnp.int32(0), start, nothing_found(len(start.caps), 1, steps, 0), start.caps < 1
        )

    def advance(self, step: Step, search: Search, *, eos: Ends, in_place: bool = False) -> Search:
        start, found, index = search.start, search.found, search.length
        log_probs, state = step(start.state, start.tokens)
        if self.temperature == 0:
            last = log_probs.argmax(-1)
        else:
            keys = jax.vmap(jax.random.fold_in, (0, None))(start.keys, index)
            last = jax.vmap(jax.random.categorical)(keys, self.restrict(log_probs))
        adds, chosen = ~search.done[:, None], last[:, None]
        found = Found(
            found.tokens.at[..., index].set(chosen),
            found.lengths + adds,
            found.scores + jnp.where(adds, pick(log_probs, chosen), 0),
            found.ended | (adds & jnp.isin(chosen, jnp.array(eos))),
        )
        done = found.ended[:, 0] | (index + 1 >= start.caps)
        return Search(index + 1, start._replace(state=state, tokens=last), found, done)
