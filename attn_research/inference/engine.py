"""A model's compiled searches and scores, over token ids."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from attn_research.decoding.method import Found, Method, Start
from attn_research.devices.layout import Layout
from attn_research.errors import require
from attn_research.models.loss import cross_entropy
from attn_research.models.params import Params
from attn_research.models.tokens import AnyArray, Batch, Tokens
from attn_research.models.transformer import Transformer

_SHORTEST_BUCKET = 32  # each bucket costs a compilation


class Request(NamedTuple):
    source: Sequence[int]  # empty for a decoder-only model
    prompt: Sequence[int]  # what the decoder reads first; never empty
    cap: int  # the most tokens to add
    needs_text: bool  # EOS must wait for a token that is not blank
    draw: int = 0  # tells one request's random numbers from another's


class Result(NamedTuple):
    ids: list[int]  # without EOS
    score: float
    ended: bool


@dataclass(frozen=True)
class Rules:
    """What the vocabulary means to a search."""

    eos: int
    unspoken: tuple[int, ...]
    blank: tuple[int, ...]


class _Inputs(NamedTuple):
    source: Tokens | None
    prompt: Tokens  # padded on the left
    caps: Int[AnyArray, " batch"]
    needs_text: Bool[AnyArray, " batch"]
    draws: Int[AnyArray, " batch"]
    seeds: Int[AnyArray, " batch"]


def _bucket(length: int, shortest: int = _SHORTEST_BUCKET) -> int:
    return max(shortest, 1 << (length - 1).bit_length())


@dataclass(frozen=True)
class Engine:
    """Equal engines share their compiled programs."""

    model: Transformer
    layout: Layout
    rules: Rules

    def losses(self, params: Params, batch: Batch) -> Float[np.ndarray, "batch length"]:
        """Each token's negative log-likelihood, and 0 where it has no weight."""
        return np.asarray(_compiled(_losses, self)(params, self.layout.put_rows(batch)))

    def search(
        self,
        params: Params,
        requests: Sequence[Request],
        method: Method,
        *,
        batch_size: int,
        seed: int = 0,
    ) -> list[list[Result]]:
        """Sorted by length into a few shapes. Each result depends on its own request alone."""

        def shape(index: int) -> tuple[int, int]:
            source, prompt, *_ = requests[index]
            return _bucket(len(source)), 1 if len(prompt) == 1 else _bucket(len(prompt))

        order = sorted(range(len(requests)), key=lambda i: (shape(i), requests[i].cap))
        results: dict[int, list[Result]] = {}
        for (source_length, prompt_length), members in itertools.groupby(order, shape):
            group = list(members)
            # Longer inputs go fewer at a time, which bounds memory and spares empty rows.
            rows = batch_size * _SHORTEST_BUCKET // max(source_length, prompt_length, 32)
            rows = max(1, min(rows, _bucket(len(requests), 1)))
            rows += -rows % self.layout.row_shards
            # The same for every batch of a bucket: its longest possible cap.
            steps = max(
                requests[i].cap + source_length - len(requests[i].source)
                if requests[i].source
                else _bucket(requests[i].cap)
                for i in group
            )
            for first in range(0, len(group), rows):
                chosen = group[first : first + rows]
                batch = [requests[i] for i in chosen]
                batch += [batch[0]._replace(cap=0)] * (rows - len(batch))
                inputs = self._inputs(batch, source_length, prompt_length, seed)
                found = jax.device_get(_compiled(_search, self, method, steps)(params, inputs))
                results |= {index: _results(found, row) for row, index in enumerate(chosen)}
        return [results[index] for index in range(len(requests))]

    def _inputs(
        self, batch: list[Request], source_length: int, prompt_length: int, seed: int
    ) -> _Inputs:
        sources, prompts, caps, needs_text, draws = zip(*batch, strict=True)
        padded = Tokens.padded(prompts, prompt_length)
        lengths = np.array([len(prompt) for prompt in prompts], np.int32)
        columns = (np.arange(prompt_length) + lengths[:, None]) % prompt_length
        inputs = _Inputs(
            None if self.model.config.decoder_only else Tokens.padded(sources, source_length),
            jax.tree.map(lambda x: np.take_along_axis(x, columns, 1), padded),
            np.array(caps, np.int32),
            np.array(needs_text),
            np.array(draws, np.uint32),
            np.full(len(batch), seed, np.uint32),
        )
        return self.layout.put_rows(inputs)


def _results(found: Found, row: int) -> list[Result]:
    tokens, lengths, scores, ended = (x[row] for x in found)
    require(bool(np.isfinite(scores[0])), "the model's output is not finite")
    return [
        Result(tokens[n, : lengths[n] - ended[n]].tolist(), float(scores[n]), bool(ended[n]))
        for n in np.flatnonzero(np.isfinite(scores))
    ]


@functools.lru_cache(32)
def _compiled(function: Callable[..., Any], engine: Engine, *settings: Any) -> Any:
    return engine.layout.jit(functools.partial(function, engine, *settings))


def _losses(engine: Engine, params: Params, batch: Batch) -> Array:
    with engine.layout.tracing():
        logits = engine.model.bind({"params": params})(batch.target, batch.source)
    losses = jnp.where(batch.weights > 0, cross_entropy(logits, batch.labels)[1], 0)
    return jax.lax.with_sharding_constraint(losses, engine.layout.replicated)


def _search(engine: Engine, method: Method, steps: int, params: Params, inputs: _Inputs) -> Found:
    apply = functools.partial(engine.model.apply, {"params": params})
    rules, prompt = engine.rules, inputs.prompt
    unspoken, blank, is_eos = (
        np.isin(np.arange(engine.model.vocab_size), ids)
        for ids in (rules.unspoken, rules.blank, [rules.eos])
    )

    def step(state: Any, token: Array) -> tuple[Array, Any]:
        cache, position, left, needs_text, begun = state
        needs_text &= ~begun | jnp.asarray(blank)[token]
        target = Tokens(token[:, None], position[:, None], jnp.ones_like(token)[:, None])
        logits, cache = apply(target, cache, memory, method="extend")
        too_early = needs_text[:, None] & (is_eos | (blank & (left <= 1)[:, None]))
        log_probs = jnp.where(unspoken | too_early, -jnp.inf, jax.nn.log_softmax(logits[:, 0]))
        # A finished row idles at its last position, which a learned table is sure to have.
        return log_probs, (cache, position + (left > 1), left - 1, needs_text, jnp.bool_(True))

    with engine.layout.tracing():
        memory = None if inputs.source is None else apply(inputs.source, method="project_source")
        batch, length = prompt.ids.shape
        cache = apply(batch=batch, length=length - 1 + steps, method="empty_cache")
        if length > 1:
            _, cache = apply(
                jax.tree.map(lambda x: x[:, :-1], prompt), cache, memory, method="extend"
            )
        state = (cache, prompt.positions[:, -1], inputs.caps, inputs.needs_text, jnp.bool_(False))
        keys = jax.vmap(jax.random.fold_in)(jax.vmap(jax.random.key)(inputs.seeds), inputs.draws)
        start = Start(state, prompt.ids[:, -1], inputs.caps, keys)
        found = method(step, start, steps=steps, eos=rules.eos)
    return jax.lax.with_sharding_constraint(found, engine.layout.replicated)
