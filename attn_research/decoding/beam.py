"""Beam search with the paper's length penalty, section 6.1."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from attn_research.decoding.method import Found, Method, Start, Step, take_rows, top_k


class _Search(NamedTuple):
    length: Int[Array, ""]
    state: Any
    last: Int[Array, "batch beam"]
    tokens: Int[Array, "batch beam steps"]
    log_probs: Float[Array, "batch beam"]
    best: Found
    done: Bool[Array, " batch"]


def _pick(tree: Any, places: Int[Array, "batch k"]) -> Any:
    rows = jnp.arange(len(places))[:, None]
    return jax.tree.map(lambda x: x.at[rows, places].get(mode="promise_in_bounds"), tree)


@dataclass(frozen=True, kw_only=True)
class BeamSearch(Method):
    """A sentence stops once no live beam can beat its results, so stopping changes nothing."""

    beam: int = 4
    n_best: int = 1
    alpha: float = 0.6
    length_offset: float = 5.0

    def penalty(self, length: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        return ((self.length_offset + length) / (self.length_offset + 1)) ** self.alpha

    def __call__(self, step: Step, start: Start, *, steps: int, eos: int) -> Found:
        batch, beam = len(start.tokens), self.beam
        first_rows = beam * jnp.arange(batch)[:, None]

        def advance(search: _Search) -> _Search:
            length = search.length + 1
            log_probs, state = step(search.state, search.last.reshape(-1))
            # At most `beam` candidates end in EOS, so twice as many leave a full beam alive.
            each = min(2 * beam, log_probs.shape[-1])
            log_probs, options = top_k(log_probs.reshape(batch, beam, -1), each)
            totals = (search.log_probs[..., None] + log_probs).reshape(batch, -1)
            totals, places = top_k(totals, 2 * beam)
            parents, last = places // each, _pick(options.reshape(batch, -1), places)
            tokens = _pick(search.tokens, parents).at[..., search.length].set(last)

            ended, at_cap = last == eos, length >= start.caps
            counts = (ended | at_cap[:, None]) & ~search.done[:, None]
            scores = jnp.where(counts, totals / self.penalty(length), -jnp.inf)
            new = Found(tokens, jnp.full_like(last, length), scores, ended)
            known = jax.tree.map(lambda *both: jnp.concatenate(both, 1), search.best, new)
            best = _pick(known, top_k(known.scores, self.n_best)[1])

            totals, alive = top_k(jnp.where(ended, -jnp.inf, totals), beam)
            parents, last, tokens = _pick((parents, last, tokens), alive)
            beaten = totals[:, 0] / self.penalty(start.caps) <= best.scores[:, -1]
            state = take_rows(state, (first_rows + parents).reshape(-1))
            return _Search(length, state, last, tokens, totals, best, search.done | at_cap | beaten)

        no_lengths = jnp.zeros((batch, self.n_best), jnp.int32)
        nothing = Found(
            jnp.zeros((batch, self.n_best, steps), jnp.int32),
            no_lengths,
            jnp.full(no_lengths.shape, -jnp.inf),
            no_lengths > 0,
        )
        search = _Search(
            length=jnp.int32(0),
            state=take_rows(start.state, jnp.arange(batch * beam) // beam),
            last=jnp.repeat(start.tokens[:, None], beam, axis=1),
            tokens=jnp.zeros((batch, beam, steps), jnp.int32),
            log_probs=jnp.full((batch, beam), -jnp.inf).at[:, 0].set(0),
            best=nothing,
            done=start.caps < 1,
        )
        return lax.while_loop(lambda search: ~search.done.all(), advance, search).best
