"""What a search runs on the devices: all of it in one program, or in parts that the host calls."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from attn_research.layers.cache import KeyValues
from attn_research.layers.params import Params
from attn_research.layers.places import Places
from attn_research.layers.tokens import AnyArray, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.text.decoding.method import (
    Ends,
    Found,
    Method,
    Search,
    SearchStart,
    copy_rows,
    take_rows,
)
from attn_research.training.mesh import KEPT_PROGRAMS, Layout


class _Source(NamedTuple):
    """One layer's view of the source. A CPU would transpose the keys again at every step."""

    keys: Float[Array, "batch heads d_k length"]
    values: Float[Array, "batch heads length d_v"]
    places: Places


Memory = tuple[_Source, ...]  # empty for a decoder-only model
Both = tuple[Memory, Search]


@dataclass(frozen=True)
class SpecialTokens:
    """What the vocabulary means to a search."""

    eos: Ends
    suppressed: tuple[int, ...]  # never written
    blank: tuple[int, ...]


class Inputs(NamedTuple):
    source: Tokens | None
    prompt: Tokens  # padded on the left
    caps: Int[AnyArray, " batch"]
    needs_text: Bool[AnyArray, " batch"]
    draws: Int[AnyArray, " batch"]
    seeds: Int[AnyArray, " batch"]


class _State(NamedTuple):
    cache: Any  # each layer's own state, whose arrays lead with the rows or are scalars
    position: Int[Array, " rows"]
    left: Int[Array, " rows"]
    needs_text: Bool[Array, " rows"]
    begun: Bool[Array, ""]


def widened(tree: Any, extra: int) -> Any:
    """Keys and values get `extra` more slots. Any other state does not grow with the length."""

    def has_slots(node: Any) -> bool:
        return isinstance(node, KeyValues)

    return jax.tree.map(lambda x: x.widened(extra) if has_slots(x) else x, tree, is_leaf=has_slots)


class Programs:
    def __init__(
        self, model: Transformer, layout: Layout, special: SpecialTokens, method: Method
    ) -> None:
        self.model, self.layout, self.special, self.method = model, layout, special, method
        self.whole = layout.jit(self._whole, static_argnums=2)
        self.begin = layout.jit(self._begin, static_argnums=(2, 3, 4))
        self.advance = layout.jit(self._advance, donate_argnums=2, static_argnums=3)
        self.widen = layout.jit(self._widen, static_argnums=1)
        self.merge = layout.jit(self._merge, donate_argnums=0)
        self.select = layout.jit(self._select)

    def can_widen(self, params: Params, slots: int, extra: int) -> bool:
        """Not if a layer's state follows the length in some way of its own, or ignores it."""

        def shapes(slots: int, extra: int) -> Any:
            def state(params: Params) -> Any:
                empty = self.model.bind({"params": params}).empty_cache(batch=1, length=slots)
                return widened(empty, extra)

            return [x.shape for x in jax.tree.leaves(jax.eval_shape(state, params))]

        return shapes(slots, extra) == shapes(slots + extra, 0)

    def _whole(self, params: Params, inputs: Inputs, steps: int) -> Found:
        """A batch from start to end, without a return to the host."""
        source_slots = 0 if inputs.source is None else inputs.source.ids.shape[1]
        memory, search = self._begin(params, inputs, source_slots, steps, steps)
        search = lax.while_loop(
            lambda search: ~search.done.all(),
            lambda search: self._step(params, memory, search, first=False, in_place=False),
            search,
        )
        return lax.with_sharding_constraint(search.found, self.layout.replicated)

    def _begin(
        self, params: Params, inputs: Inputs, source_slots: int, slots: int, steps: int
    ) -> tuple[Memory, Search]:
        """The memory gets `source_slots`, and the cache room for the prompt and `slots` steps."""
        model, prompt = self.model.bind({"params": params}), inputs.prompt
        batch, length = prompt.ids.shape
        with self.layout.tracing(self.model.dtype):
            sources = None
            if inputs.source is not None:
                extra = source_slots - inputs.source.ids.shape[1]
                sources = widened(model.project_source(inputs.source), extra)
            cache = model.empty_cache(batch=batch, length=length - 1 + slots)
            if length > 1:
                known = jax.tree.map(lambda x: x[:, :-1], prompt)
                _, cache = model.extend(known, cache, sources)
        memory = tuple(_Source(x.keys.mT, x.values, x.places) for x in sources or ())
        state = _State(
            cache, prompt.positions[:, -1], inputs.caps, inputs.needs_text, jnp.bool_(False)
        )
        keys = jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(inputs.seeds), inputs.draws)
        search = self.method.begin(
            SearchStart(state, prompt.ids[:, -1], inputs.caps, keys), steps=steps
        )
        return self._by_rows((memory, search))

    def _advance(
        self, params: Params, memory: Memory, search: Search, first: bool
    ) -> tuple[Search, tuple[Bool[Array, " batch"], Found]]:
        """Also what is done and found so far, where every host can read it."""
        search = self._step(params, memory, search, first, in_place=self.layout.mesh.size == 1)
        news = lax.with_sharding_constraint((search.done, search.found), self.layout.replicated)
        return search, news

    def _step(
        self, params: Params, memory: Memory, search: Search, first: bool, in_place: bool
    ) -> Search:
        """At the `first` step a sentence's hypotheses are alike, so the model reads only one."""
        special = self.special
        ids = np.arange(self.model.vocab_size)
        is_blank, with_eos = (
            np.isin(ids, special.blank),
            (*special.suppressed, *np.ravel(special.eos)),
        )
        never, too_early, last_chance = (
            np.where(np.isin(ids, barred), -np.inf, 0).astype(np.float32)
            for barred in (special.suppressed, with_eos, (*with_eos, *special.blank))
        )

        def step(state: _State, token: Array) -> tuple[Array, _State]:
            cache, position, left, needs_text, begun = state
            needs_text &= ~begun | jnp.asarray(is_blank)[token]
            target = Tokens(token[:, None], position[:, None], jnp.ones_like(token)[:, None])
            sources = tuple(KeyValues(x.keys.mT, x.values, x.places) for x in memory) or None
            logits, cache = self.model.bind({"params": params}).extend(target, cache, sources)
            until_text = jnp.where((left <= 1)[:, None], last_chance, too_early)
            barred = jnp.where(needs_text[:, None], until_text, never)
            log_probs = jax.nn.log_softmax(logits[:, 0]) + barred
            # A finished row idles at its last position, which a learned table is sure to have.
            state = _State(cache, position + (left > 1), left - 1, needs_text, jnp.bool_(True))
            return log_probs, state

        def first_step(state: _State, token: Array) -> tuple[Array, _State]:
            rows, beam = jnp.arange(len(token)), self.method.beam
            return take_rows(step(*take_rows((state, token), rows[::beam])), rows // beam)

        with self.layout.tracing(self.model.dtype):
            search = self.method.advance(
                first_step if first else step, search, eos=special.eos, in_place=in_place
            )
        return self._by_rows(search)

    def _widen(self, search: Search, extra: int) -> Search:
        state = search.start.state
        state = state._replace(cache=widened(state.cache, extra))
        return self._by_rows(search._replace(start=search.start._replace(state=state)))

    def _merge(self, into: Both, source: Both, picks: Int[Array, " batch"]) -> Both:
        """Each row gets the sentence of `source` that `picks` names, unless that is negative."""
        return self._by_rows(copy_rows(into, picks, source))

    def _select(self, both: Both, picks: Int[Array, " picks"]) -> Both:
        def take(x: Array) -> Array:
            sentences = x.reshape(len(both[1].done), -1, *x.shape[1:])
            return take_rows(sentences, picks).reshape(-1, *x.shape[1:])

        return self._by_rows(jax.tree.map(lambda x: take(x) if x.ndim else x, both))

    def _by_rows(self, tree: Any) -> Any:
        rows, whole = self.layout.by_rows(), self.layout.replicated
        return jax.tree.map(
            lambda x: lax.with_sharding_constraint(x, rows if x.ndim else whole), tree
        )


programs_for = functools.lru_cache(KEPT_PROGRAMS)(Programs)
