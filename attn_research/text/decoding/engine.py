"""A model's compiled searches and scores, over token ids."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from attn_research.core.errors import require
from attn_research.layers.loss import cross_entropy
from attn_research.layers.params import Params
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.text.decoding.method import Found, Method
from attn_research.text.decoding.programs import Inputs, Programs, SpecialTokens, programs_for
from attn_research.text.decoding.shapes import (
    VACANT,
    Bucket,
    Request,
    buckets,
    cache_sizes,
    power_of_two,
)
from attn_research.text.decoding.stepping import LiveBatch, search_in_step
from attn_research.training.mesh import KEPT_PROGRAMS, Layout

_WORTH_COMPILING = 10**9  # sentences × parameters, from which more shapes repay their compiling
_WORTH_REGROUPING = 10**10  # caps × parameters, below which one program costs a CPU least
_CACHE_BYTES = 2**30  # on each device
_ONE_SHAPE = 128  # tokens; in a compiled loop, all inputs up to this length share a program
_ACCELERATOR_BATCHES = 8  # an accelerator takes so many at once, if their caches fit

Finds = Iterator[tuple[int, Found]]  # each with the index of its request


class Result(NamedTuple):
    ids: list[int]  # without EOS
    score: float
    ended: bool


@dataclass(frozen=True)
class Engine:
    """Equal engines share their compiled programs."""

    model: Transformer
    layout: Layout
    special: SpecialTokens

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
        programs = programs_for(self.model, self.layout, self.special, method)
        small = sum(request.cap for request in requests) * _size(params) < _WORTH_REGROUPING
        run = self._in_loops if small or _on_accelerator(self.layout) else self._in_steps
        found = dict(run(programs, params, requests, batch_size, seed))
        return [_results(found[index]) for index in range(len(requests))]

    def _in_loops(
        self,
        programs: Programs,
        params: Params,
        requests: Sequence[Request],
        batch_size: int,
        seed: int,
    ) -> Finds:
        """One program for each bucket, which takes a batch from start to end."""
        for bucket in buckets(requests, together=_ONE_SHAPE):
            rows = bucket.rows(batch_size)
            if _on_accelerator(self.layout):
                fitting = _CACHE_BYTES // self._sentence_bytes(bucket, programs.method.beam)
                each = min(_ACCELERATOR_BATCHES * batch_size, fitting)
                rows = max(rows, each * self.layout.row_shards)
            rows = self._rows(rows, len(requests))
            batches, lengths = bucket.batches(rows), (bucket.source_length, bucket.prompt_length)
            inputs = (self._inputs(requests, owners, *lengths, seed) for owners in batches)
            found = jax.device_get([programs.whole(params, each, bucket.steps) for each in inputs])
            for owners, batch in zip(batches, found, strict=True):
                for row in np.flatnonzero(owners != VACANT):
                    yield int(owners[row]), Found(*(x[row] for x in batch))

    def _in_steps(
        self,
        programs: Programs,
        params: Params,
        requests: Sequence[Request],
        batch_size: int,
        seed: int,
    ) -> Finds:
        """As many batches at a time as memory allows, which the host steps and regroups."""

        def many_shapes(bucket: Bucket) -> bool:
            return len(bucket.members) * _size(params) >= _WORTH_COMPILING

        def begin(owners: Int[np.ndarray, " rows"], bucket: Bucket, slots: list[int]) -> LiveBatch:
            longest = max(len(requests[i].source) for i in owners[owners != VACANT])
            read = max(16, longest + -longest % 8) if many_shapes(bucket) else bucket.source_length
            inputs = self._inputs(requests, owners, read, bucket.prompt_length, seed)
            sizes = bucket.source_length, slots[0], slots[-1]
            memory, search = programs.begin(params, inputs, *sizes)
            return LiveBatch(memory, search, owners)

        for bucket in buckets(requests):
            rows = self._rows(bucket.rows(batch_size), len(requests))
            slots = cache_sizes(bucket.steps)
            least, extra = bucket.prompt_length - 1 + slots[0], bucket.steps - slots[0]
            if not (many_shapes(bucket) and programs.can_widen(params, least, extra)):
                slots = [bucket.steps]
            waiting = collections.deque(bucket.batches(rows))
            while waiting:
                groups: list[LiveBatch] = []
                while waiting and _has_room(groups, bucket.steps / slots[0], self.layout):
                    groups.append(begin(waiting.popleft(), bucket, slots))
                yield from search_in_step(programs, params, groups, slots)

    def _rows(self, wanted: int, requests: int) -> int:
        rows = min(wanted, power_of_two(requests))
        return rows + -rows % self.layout.row_shards

    def _sentence_bytes(self, bucket: Bucket, beam: int) -> int:
        """About what its keys, values and logits take."""
        config, itemsize = self.model.config, jnp.dtype(self.model.dtype).itemsize
        slots = bucket.source_length + beam * (bucket.prompt_length + bucket.steps)
        slot = config.layers * config.heads * (config.d_k + config.d_v) * itemsize
        return slots * slot + beam * bucket.prompt_length * self.model.vocab_size * 4

    def _inputs(
        self,
        requests: Sequence[Request],
        owners: Int[np.ndarray, " rows"],
        source_length: int,
        prompt_length: int,
        seed: int,
    ) -> Inputs:
        idle = requests[owners[0]]._replace(cap=0)
        batch = [idle if i == VACANT else requests[i] for i in owners]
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


def _size(params: Params) -> int:
    return sum(x.size for x in jax.tree.leaves(params))


def _on_accelerator(layout: Layout) -> bool:
    return layout.device.platform != "cpu"


def _has_room(groups: list[LiveBatch], growth: float, layout: Layout) -> bool:
    """Whether one more group would fit if every cache grew to its end."""
    if not groups:
        return True
    arrays = jax.tree.leaves((groups[0].memory, groups[0].search.start.state))
    size = growth * sum(x.nbytes for x in arrays) / layout.row_shards
    return (len(groups) + 1) * size <= _CACHE_BYTES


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
        with layout.tracing(model.dtype):
            logits = model.bind({"params": params})(batch.target, batch.source)
        each = jnp.where(batch.weights > 0, cross_entropy(logits, batch.labels)[1], 0)
        return jax.lax.with_sharding_constraint(each, layout.replicated)

    return layout.jit(losses)
