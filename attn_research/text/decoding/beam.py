"""Beam search with the paper's length penalty, section 6.1."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from attn_research.text.decoding.method import (
    Ends,
    Found,
    Method,
    Search,
    SearchStart,
    Step,
    copy_rows,
    nothing_found,
    pick,
    take_rows,
    top_k,
)


class _Beams(NamedTuple):
    tokens: Int[Array, "batch beam steps"]
    log_probs: Float[Array, "batch beam"]
    parents: Int[Array, "batch beam"]  # whose state each continues
    awaited: Int[Array, " batch"]  # so many more endings within the beam stop the sentence


def _seats(parents: Int[Array, "batch beam"]) -> Int[Array, "batch beam"]:
    """An order of the beams in which each parent's first child takes that parent's own place."""
    places = jnp.arange(parents.shape[1])
    is_child = parents[:, None] == places[:, None]
    earlier = places < places[:, None]
    free = ~is_child.any(-1)
    moves = ((parents[:, None] == parents[..., None]) & earlier).any(-1)
    free_rank, move_rank = ((x[:, None] & earlier).sum(-1) for x in (free, moves))
    moves_to = moves[:, None] & (move_rank[:, None] == free_rank[..., None])
    return jnp.where(free[..., None], moves_to, is_child).argmax(-1)


@dataclass(frozen=True, kw_only=True)
class BeamSearch(Method):
    """A sentence stops once no live beam can beat its results, so stopping changes nothing.

    With `early_stop` it also stops once `beam` outputs have ended from within the beam.
    """

    beam: int = 4
    n_best: int = 1
    alpha: float = 0.6
    length_offset: float = 5.0
    early_stop: bool = False

    def penalty(self, length: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        return ((self.length_offset + length) / (self.length_offset + 1)) ** self.alpha

    def begin(self, start: SearchStart, *, steps: int) -> Search:
        shape = batch, beam = len(start.tokens), self.beam
        state, last = take_rows((start.state, start.tokens), jnp.arange(batch * beam) // beam)
        beams = _Beams(
            tokens=jnp.zeros((*shape, steps), jnp.int32),
            log_probs=jnp.full(shape, -jnp.inf, jnp.float32).at[:, 0].set(0),
            parents=jnp.broadcast_to(jnp.arange(beam), shape),
            awaited=jnp.full(batch, beam if self.early_stop else beam * steps + 1, jnp.int32),
        )
        nothing = nothing_found(batch, self.n_best, steps, -jnp.inf)
        start = start._replace(state=state, tokens=last)
        return Search(jnp.int32(0), start, nothing, start.caps < 1, beams)

    def advance(self, step: Step, search: Search, *, eos: Ends, in_place: bool = False) -> Search:
        start, beams, length = search.start, search.live, search.length + 1
        batch, beam = beams.parents.shape
        rows = (beam * jnp.arange(batch)[:, None] + beams.parents).reshape(-1)
        if in_place:
            stays = (rows == jnp.arange(len(rows))) | search.done.repeat(beam)
            state = copy_rows(start.state, jnp.where(stays, -1, rows))
        else:
            state = take_rows(start.state, rows)
        log_probs, state = step(state, start.tokens)

        # At most `beam` candidates end in each EOS, so `beam` more leave a full beam alive.
        ends = jnp.array(eos)
        candidates = (ends.size + 1) * beam
        each = min(candidates, log_probs.shape[-1])
        log_probs, options = top_k(log_probs.reshape(batch, beam, -1), each)
        totals = (beams.log_probs[..., None] + log_probs).reshape(batch, -1)
        totals, places = top_k(totals, min(candidates, beam * each))
        parents, last = places // each, pick(options.reshape(batch, -1), places)
        tokens = pick(beams.tokens, parents).at[..., search.length].set(last)

        ended, at_cap = jnp.isin(last, ends), length >= start.caps
        counts = (ended | at_cap[:, None]) & ~search.done[:, None]
        scores = jnp.where(counts, totals / self.penalty(length), -jnp.inf)
        new = Found(tokens, jnp.full_like(last, length), scores, ended)
        known = jax.tree.map(lambda *both: jnp.concatenate(both, 1), search.found, new)
        best = pick(known, top_k(known.scores, self.n_best)[1])

        awaited = beams.awaited - (ended & (totals > -jnp.inf))[:, :beam].sum(1)
        totals, alive = top_k(jnp.where(ended, -jnp.inf, totals), beam)
        beaten = totals[:, 0] / self.penalty(start.caps) <= best.scores[:, -1]
        done = search.done | at_cap | beaten | (awaited <= 0)
        if in_place:
            totals, alive = pick((totals, alive), _seats(pick(parents, alive)))
        parents, last, tokens = pick((parents, last, tokens), alive)
        start = start._replace(state=state, tokens=last.reshape(-1))
        return Search(length, start, best, done, _Beams(tokens, totals, parents, awaited))
