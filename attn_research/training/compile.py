"""The step compiled for a layout, with as much accumulation as memory demands."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from attn_research.core.errors import MEMORY_ADVICE, UserError, is_out_of_memory
from attn_research.training.mesh import KEPT_PROGRAMS, Layout, products_in
from attn_research.training.optimizer import Rates
from attn_research.training.process import usable_cores
from attn_research.training.step import Recipe, TrainState
from attn_research.training.workload import Batch, Feed, Params, Sums

USABLE_MEMORY = 0.9  # of an accelerator's; evaluation and queued batches need the rest
_ONLY_LEARNING_RATES = Rates(np.float32(0), np.float32(0))


class DoesNotFit(UserError):
    """The model is too large for the devices."""


def memory_limit(layout: Layout) -> float:
    """The bytes that one device may use. It ignores what is free now, so that runs repeat."""
    if limit := (layout.mesh.local_devices[0].memory_stats() or {}).get("bytes_limit"):
        return USABLE_MEMORY * limit
    share = len(usable_cores()) / (os.cpu_count() or 1) / len(layout.mesh.local_devices)
    return 0.5 * share * psutil.virtual_memory().total


@dataclass(frozen=True)
class Batches:
    """Update n takes the same rows of the feed on any mesh; empty rows fill out the shape."""

    feed: Feed
    layout: Layout
    microbatches: int = 1

    @property
    def rows(self) -> int:
        return self.feed.rows_per_update

    @property
    def rows_per_device(self) -> int:
        return math.ceil(self.rows / (self.microbatches * self.layout.row_shards))

    def of(self, feed: Feed) -> "Batches":
        return dataclasses.replace(self, feed=feed)

    def several(self, first: int, count: int, room: int) -> Batch:
        """The batches of `count` updates on one device, along a new axis of length `room`."""
        shape = (room, self.microbatches, self.rows_per_device)
        steps, places = np.arange(room)[:, None], np.arange(math.prod(shape[1:]))
        wanted = (steps < count) & (places < self.rows)
        batch = self.feed.rows(np.where(wanted, (first + steps) * self.rows + places, -1).ravel())
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), batch)

    def on_host(self, step: int, *, own_only: bool = True) -> Batch:
        shape = (self.microbatches, self.rows_per_device * self.layout.row_shards)
        places = np.arange(math.prod(shape)).reshape(shape)
        wanted = (places < self.rows) & (self.layout.own_rows(shape[1]) if own_only else True)
        batch = self.feed.rows(np.where(wanted, step * self.rows + places, -1).ravel())
        batch = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), batch)
        if self.layout.pmap:
            split = (self.microbatches, self.layout.row_shards, self.rows_per_device)
            return jax.tree.map(lambda x: x.reshape(*split, *x.shape[2:]).swapaxes(0, 1), batch)
        return batch

    def on_devices(self, step: int) -> Batch:
        batch = self.on_host(step)
        return batch if self.layout.pmap else self.layout.put_rows(batch, axis=1)


@dataclass(frozen=True)
class CompiledStep:
    update: Callable[[TrainState, Batch, Rates], tuple[TrainState, Sums]]
    batches: Batches
    memory: int  # bytes on each device


@functools.lru_cache(KEPT_PROGRAMS)
def abstract_state(recipe: Recipe, layout: Layout) -> TrainState:
    return layout.abstract(jax.eval_shape(recipe.initial_state, 0))


def initial_state(recipe: Recipe, layout: Layout, seed: int) -> TrainState:
    shardings = layout.shardings(abstract_state(recipe, layout))
    if layout.mesh.size == 1:  # op by op, which compiles each distinct shape only once
        return jax.device_put(recipe.initial_state(seed), shardings)
    return layout.jit(recipe.initial_state, out_shardings=shardings)(seed)


def started_state(
    recipe: Recipe, layout: Layout, seed: int, choose: Callable[[Params], Params]
) -> TrainState:
    """With what `choose` makes of the seed's parameters. An optimiser may keep a copy of them."""
    state = initial_state(recipe, layout, seed).replace(optimizer=None)
    state = state.replace(params=choose(state.params))
    return state.replace(optimizer=_optimizer_state(recipe, layout)(state.params))


@functools.lru_cache(KEPT_PROGRAMS)
def _optimizer_state(recipe: Recipe, layout: Layout) -> Any:
    def own_copy(params: Params) -> Any:  # no two arrays may share a buffer
        return jax.tree.map(jnp.copy, recipe.optimizer_state(params))

    shardings = layout.shardings(abstract_state(recipe, layout)).optimizer
    return layout.jit(own_copy, out_shardings=shardings)


@functools.lru_cache(KEPT_PROGRAMS)
def spread(recipe: Recipe, layout: Layout, method: str = "update") -> Any:
    """A method of the recipe under jit or pmap, with its own arguments."""
    function = getattr(recipe, method)
    if layout.pmap:
        return jax.pmap(
            products_in(recipe.objective.dtype)(functools.partial(function, axis="devices")),
            "devices",
            in_axes=(None, 0, None) if method == "update" else (None, 0),
            out_axes=None,
            devices=list(layout.mesh.devices.flat),
        )

    def step(state: TrainState, batches: Batch, *rates: Rates) -> Any:
        with layout.tracing(recipe.objective.dtype):
            result, sums = function(state, batches, *rates)
        shardings = (layout.shardings(result), layout.replicated)
        return jax.lax.with_sharding_constraint((result, sums), shardings)

    return layout.jit(step, donate_argnums=(0,) if method == "update" else ())


def abstract_inputs(
    recipe: Recipe, batches: Batches, rates: Rates = _ONLY_LEARNING_RATES
) -> tuple[TrainState, Batch, Rates]:
    sharding = None if batches.layout.pmap else batches.layout.by_rows(1)
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        batches.on_host(0, own_only=False),
    )
    place = batches.layout.replicated
    rates = jax.tree.map(lambda x: jax.ShapeDtypeStruct((), x.dtype, sharding=place), rates)
    return abstract_state(recipe, batches.layout), batch, rates


def compile_step(
    recipe: Recipe, feed: Feed, layout: Layout, limit: float, rates: Rates = _ONLY_LEARNING_RATES
) -> CompiledStep:
    """`rates` are like those that the step will be given."""
    state = jax.tree.leaves(abstract_state(recipe, layout))
    at_rest = sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in state)
    chosen, memory = recipe.train.microbatches, at_rest
    microbatches, update = chosen or 1, spread(recipe, layout)
    while at_rest <= limit or chosen:
        batches = Batches(feed, layout, microbatches)
        try:
            compiled = update.lower(*abstract_inputs(recipe, batches, rates)).compile()
            memory = memory_of(compiled)
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            memory = max(memory, int(limit) + 1)
        else:
            if memory <= limit or chosen:
                return CompiledStep(update if layout.pmap else compiled, batches, memory)
        if chosen or batches.rows_per_device == 1:
            break
        excess = (memory - at_rest) / max(1, limit - at_rest)
        most = math.ceil(batches.rows / layout.row_shards)
        microbatches = min(most, max(2 * microbatches, math.ceil(microbatches * excess)))
    raise DoesNotFit(
        f"training needs {memory / 2**30:,.1f} GiB or more on each device, and "
        f"{limit / 2**30:,.1f} GiB are available. {MEMORY_ADVICE}"
    )


def memory_of(compiled: Any) -> int:
    use = compiled.memory_analysis()
    outputs = use.output_size_in_bytes - use.alias_size_in_bytes
    return use.argument_size_in_bytes + use.temp_size_in_bytes + outputs
