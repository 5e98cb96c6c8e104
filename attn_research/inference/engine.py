"""A model's compiled searches and scores, over token ids."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from attn_research.decoding.method import Found, Method
from attn_research.devices.layout import KEPT_PROGRAMS, Layout
from attn_research.errors import require
from attn_research.inference.convoy import VACANT, Group, run_convoy
from attn_research.inference.programs import Inputs, Rules, programs_for
from attn_research.models.loss import cross_entropy
from attn_research.models.params import Params
from attn_research.models.tokens import Batch, Tokens
from attn_research.models.transformer import Transformer

_SHORTEST_BUCKET = 32  # each bucket costs a compilation
_SMALLEST_CACHE = 16
_WORTH_COMPILING = 10**9  # sentences × parameters, from which more shapes repay their compiling
_CONVOY_BYTES = 2**30  # of caches on each device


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
        return np.asarray(
            _loss_program(self.model, self.layout)(params, self.layout.put_rows(batch))
        )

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

        programs = programs_for(self.model, self.layout, self.rules, method)
        cost = len(requests) * sum(x.size for x in jax.tree.leaves(params))
        many_shapes = cost >= _WORTH_COMPILING

        def begin(
            owners: Int[np.ndarray, " rows"], lengths: tuple[int, int], slots: list[int]
        ) -> Group:
            idle = requests[owners[0]]._replace(cap=0)
            batch = [idle if i == VACANT else requests[i] for i in owners]
            longest = max(len(request.source) for request in batch)
            read = max(16, longest + -longest % 8) if many_shapes else lengths[0]
            inputs = self._inputs(batch, read, lengths[1], seed)
            memory, search = programs.begin(params, inputs, lengths[0], slots[0], slots[-1])
            return Group(memory, search, owners)

        order = sorted(range(len(requests)), key=lambda i: (shape(i), requests[i].cap))
        results: dict[int, list[Result]] = {}
        for lengths, members in itertools.groupby(order, shape):
            chosen = np.array(list(members))
            # Longer inputs go fewer at a time, which bounds memory and spares empty rows.
            rows = batch_size * _SHORTEST_BUCKET // max(*lengths, _SHORTEST_BUCKET)
            rows = max(1, min(rows, _bucket(len(requests), 1)))
            rows += -rows % self.layout.row_shards
            steps = max(_longest_cap(requests[i], lengths[0]) for i in chosen)
            slots = _cache_sizes(steps) if many_shapes else [steps]
            batches = np.pad(chosen, (0, -len(chosen) % rows), constant_values=VACANT)
            waiting = collections.deque(batches.reshape(-1, rows))
            while waiting:
                groups: list[Group] = []
                while waiting and _has_room(groups, steps / slots[0], self.layout):
                    groups.append(begin(waiting.popleft(), lengths, slots))
                found = run_convoy(programs, params, groups, slots)
                results |= {index: _results(each) for index, each in found}
        return [results[index] for index in range(len(requests))]

    def _inputs(
        self, batch: list[Request], source_length: int, prompt_length: int, seed: int
    ) -> Inputs:
        sources, prompts, caps, needs_text, draws = zip(*batch, strict=True)
        padded = Tokens.padded(prompts, prompt_length)
        lengths = np.array([len(prompt) for prompt in prompts], np.int32)
        columns = (np.arange(prompt_length) + lengths[:, None]) % prompt_length
        inputs = Inputs(
            None if self.model.config.decoder_only else Tokens.padded(sources, source_length),
            jax.tree.map(lambda x: np.take_along_axis(x, columns, 1), padded),
            np.array(caps, np.int32),
            np.array(needs_text),
            np.array(draws, np.uint32),
            np.full(len(batch), seed, np.uint32),
        )
        return self.layout.put_rows(inputs)


def _longest_cap(request: Request, source_length: int) -> int:
    """Of any such request in its bucket, so that every batch of a bucket has one shape."""
    if request.source:
        return request.cap + source_length - len(request.source)
    return _bucket(request.cap)


def _cache_sizes(steps: int) -> list[int]:
    """A step pays for the whole cache, and most outputs end long before their cap."""
    doubling = (_SMALLEST_CACHE << n for n in range(steps.bit_length()))
    return [*(size for size in doubling if 1.5 * size <= steps), steps]


def _has_room(groups: list[Group], growth: float, layout: Layout) -> bool:
    """Whether one more group would fit if every cache grew to its end."""
    if not groups:
        return True
    arrays = jax.tree.leaves((groups[0].memory, groups[0].search.start.state))
    size = growth * sum(x.nbytes for x in arrays) / layout.row_shards
    return (len(groups) + 1) * size <= _CONVOY_BYTES


def _results(found: Found) -> list[Result]:
    tokens, lengths, scores, ended = found
    require(bool(np.isfinite(scores[0])), "the model's output is not finite")
    return [
        Result(tokens[n, : lengths[n] - ended[n]].tolist(), float(scores[n]), bool(ended[n]))
        for n in np.flatnonzero(np.isfinite(scores))
    ]


@functools.lru_cache(KEPT_PROGRAMS)
def _loss_program(model: Transformer, layout: Layout) -> Callable[[Params, Batch], Array]:
    def losses(params: Params, batch: Batch) -> Array:
        with layout.tracing():
            logits = model.bind({"params": params})(batch.target, batch.source)
        each = jnp.where(batch.weights > 0, cross_entropy(logits, batch.labels)[1], 0)
        return jax.lax.with_sharding_constraint(each, layout.replicated)

    return layout.jit(losses)
