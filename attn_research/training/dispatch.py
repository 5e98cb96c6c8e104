"""What the loop sends to the devices at a time: one step of one run, or many steps of many.

Runs that differ only in their seeds and `Rates` are lanes of one program, under `jax.vmap`.
"""

import collections
import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from attn_research.core.errors import describe, is_out_of_memory, log
from attn_research.training.compile import (
    Batches,
    CompiledStep,
    abstract_inputs,
    compile_step,
    initial_state,
    memory_limit,
    memory_of,
)
from attn_research.training.mesh import KEPT_PROGRAMS, Layout
from attn_research.training.optimizer import Rates
from attn_research.training.step import Recipe, TrainState
from attn_research.training.workload import Batch, Feed, Sums

MOST_STEPS = 50
_LOADERS = 3  # threads; NumPy leaves the interpreter free for most of the packing
_FLOPS_A_DISPATCH = 10**13  # tens of milliseconds, beside which the host's part is nothing


class Dispatch(Protocol):
    @property
    def lanes(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def batches(self) -> Batches: ...

    def initial(self, seeds: Sequence[int]) -> Any: ...

    def join(self, each: Sequence[Any]) -> Any:
        """The lanes' states or rates as one."""

    def split(self, joined: Any, lanes: Sequence[int]) -> list[Any]: ...

    def load(self, feeds: Sequence[Feed], first: int, count: int) -> Batch:
        """The batches of `count` updates, on the devices."""

    def run(self, state: Any, batch: Batch, rates: Any, count: int) -> tuple[Any, Sums]:
        """The sums have a value for each step and lane."""


@dataclass(frozen=True)
class Single:
    """On any mesh."""

    recipe: Recipe
    compiled: CompiledStep
    lanes = 1
    steps = 1

    @property
    def batches(self) -> Batches:
        return self.compiled.batches

    def initial(self, seeds: Sequence[int]) -> TrainState:
        return initial_state(self.recipe, self.batches.layout, seeds[0])

    def join(self, each: Sequence[Any]) -> Any:
        return each[0]

    def split(self, joined: Any, lanes: Sequence[int]) -> list[Any]:
        return [joined for _ in lanes]

    def load(self, feeds: Sequence[Feed], first: int, count: int) -> Batch:
        return self.batches.of(feeds[0]).on_devices(first)

    def run(self, state: Any, batch: Batch, rates: Any, count: int) -> tuple[Any, Sums]:
        return self.compiled.update(state, batch, rates)


@dataclass(frozen=True)
class Stacked:
    """On one device. Lanes that no run fills repeat the last, so that one program serves a row."""

    recipe: Recipe
    batches: Batches
    lanes: int
    steps: int
    program: Any

    def _filled(self, each: Sequence[Any]) -> list[Any]:
        return [*each, *[each[-1]] * (self.lanes - len(each))]

    def _put(self, tree: Any) -> Any:
        return jax.device_put(tree, self.batches.layout.replicated)

    def initial(self, seeds: Sequence[int]) -> TrainState:
        # Op by op, which compiles each distinct shape only once for all rows.
        with jax.default_device(self.batches.layout.device):
            each = jax.vmap(self.recipe.initial_state)(jnp.array(self._filled(seeds), jnp.int32))
        return self._put(jax.device_get(each))  # no two arrays may share a buffer

    def join(self, each: Sequence[Any]) -> Any:
        lanes = self._filled(jax.device_get(each))
        return self._put(jax.tree.map(lambda *x: np.stack(x), *lanes))

    def split(self, joined: Any, lanes: Sequence[int]) -> list[Any]:
        on_host = jax.device_get(joined)
        return self._put([jax.tree.map(lambda x, n=n: x[n], on_host) for n in lanes])

    def load(self, feeds: Sequence[Feed], first: int, count: int) -> Batch:
        distinct = {id(feed): feed for feed in feeds}  # the lanes of one seed have one feed
        loaded = {
            n: self.batches.of(x).several(first, count, self.steps) for n, x in distinct.items()
        }
        each = self._filled([loaded[id(feed)] for feed in feeds])
        return self._put(jax.tree.map(lambda *x: np.stack(x, axis=1), *each))

    def run(self, state: Any, batch: Batch, rates: Any, count: int) -> tuple[Any, Sums]:
        return self.program(state, batch, rates, np.int32(count))


def loaded(
    dispatch: Dispatch, feeds: Sequence[Feed], spans: Iterator[tuple[int, int]]
) -> Generator[tuple[int, int, Batch]]:
    """For the steps done before and after each dispatch: the latter, their count, the batches."""

    def load(span: tuple[int, int]) -> tuple[int, int, Batch]:
        count = span[1] - span[0]
        return span[1], count, dispatch.load(feeds, span[0], count)

    # A CPU has no core to spare for another thread, and hosts must keep their calls in order.
    if dispatch.batches.layout.device.platform == "cpu" or jax.process_count() > 1:
        yield from map(load, spans)
        return
    with ThreadPoolExecutor(_LOADERS) as threads:
        ahead = collections.deque(
            threads.submit(load, x) for x in itertools.islice(spans, _LOADERS)
        )
        while ahead:
            ahead.extend(threads.submit(load, span) for span in itertools.islice(spans, 1))
            yield ahead.popleft().result()


def steps_at_once(layout: Layout, flops_a_step: float) -> int:
    if layout.device.platform == "cpu" or layout.mesh.size > 1 or layout.pmap:
        return 1
    return max(1, min(MOST_STEPS, int(_FLOPS_A_DISPATCH / flops_a_step)))


def compile_dispatch(
    recipe: Recipe, rates: Rates, feed: Feed, layout: Layout, lanes: int, flops_a_step: float
) -> Dispatch:
    """With as many of `lanes` as fit in memory. `rates` are like those it will be given."""
    limit = memory_limit(layout)
    batches = Batches(feed, layout, recipe.train.microbatches or 1)
    while lanes * (steps := steps_at_once(layout, lanes * flops_a_step)) > 1:
        try:
            program = _lowered(recipe, rates, batches, lanes, steps).compile()
        except Exception as error:
            if lanes > 1 and not is_out_of_memory(error):  # as when a part has no rule for vmap
                log.warning("runs train one at a time, as lanes fail with: %s", describe(error))
                lanes = 2
            elif not is_out_of_memory(error):
                raise
        else:
            if memory_of(program) <= limit:
                return Stacked(recipe, batches, lanes, steps, program)
        if not (lanes := lanes // 2):
            break
    return Single(recipe, compile_step(recipe, feed, layout, limit, rates))


def _lowered(recipe: Recipe, rates: Rates, batches: Batches, lanes: int, steps: int) -> Any:
    def grown(tree: Any, *sizes: int) -> Any:
        place = batches.layout.replicated
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((*sizes, *x.shape), x.dtype, sharding=place), tree
        )

    state, batch, rates = abstract_inputs(recipe, batches, rates)
    inputs = grown(state, lanes), grown(batch, steps, lanes), grown(rates, lanes)
    return _program(recipe, batches.layout).lower(*inputs, grown(np.int32(0)))


@functools.lru_cache(KEPT_PROGRAMS)
def _program(recipe: Recipe, layout: Layout) -> Any:
    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def update(state: TrainState, batch: Batch, rates: Rates) -> tuple[TrainState, Sums]:
        if len(state.step) > 1:
            return jax.vmap(recipe.update)(state, batch, rates)
        alone = recipe.update(*jax.tree.map(lambda x: x[0], (state, batch, rates)))
        return jax.tree.map(lambda x: x[None], alone)

    def run(
        state: TrainState, batches: Batch, rates: Rates, count: Int[Array, ""]
    ) -> tuple[TrainState, Sums]:
        def batch(n: Any) -> Batch:
            return jax.tree.map(lambda x: x[n], batches)

        def step(n: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, sums = update(carry[0], batch(n), rates)
            return state, carry[1].at[n].set(jnp.stack(jax.tree.leaves(sums)))

        with layout.tracing(recipe.objective.dtype):
            names: Any = jax.tree.structure(jax.eval_shape(update, state, batch(0), rates)[1])
            table = jnp.zeros((len(jax.tree.leaves(batches)[0]), names.num_leaves, len(state.step)))
            state, table = lax.fori_loop(0, count, step, (state, table))
        return state, jax.tree.unflatten(names, list(table.swapaxes(0, 1)))

    return layout.jit(run, donate_argnums=0)
