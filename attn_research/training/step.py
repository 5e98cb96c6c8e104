"""One update, as a pure function. Every device, jit, pmap and a run's lane all take this path."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array, lax
from jaxtyping import Int, UInt32

from attn_research.training.config import LoopConfig
from attn_research.training.optimizer import (
    Optimizer,
    OptimizerConfig,
    Rates,
    evaluated_weights,
    learning_rate,
    make_optimizer,
)
from attn_research.training.workload import Batch, Objective, Params, Scalar, Sums

_SMALL_ARRAY = 2**16


class TrainState(struct.PyTreeNode):
    step: Int[Array, ""]  # updates made
    params: Params  # the weights to score and save
    optimizer: Any  # if it trains other weights than those, a pair of its state and them
    average: Params | None  # the checkpoints' share of their average so far
    key: UInt32[Array, "2"]


@dataclass(frozen=True)
class Recipe:
    """What a compiled step depends on."""

    objective: Objective
    train: LoopConfig
    optimizer: OptimizerConfig  # but for its rates, which `update` is given

    @classmethod
    def of(cls, objective: Objective, train: LoopConfig, optimizer: OptimizerConfig) -> Self:
        """Runs that differ only in rate or seed get equal recipes, and so share their programs."""
        loop = LoopConfig(
            **{x.name: getattr(train, x.name) for x in dataclasses.fields(LoopConfig)}
        )
        loop = dataclasses.replace(loop, short_budget=None)
        return cls(objective, loop, optimizer.without_rates())

    def _optimizer(self, rates: Rates) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, rates, steps=self.train.steps)

    @property
    def _trains_other_weights(self) -> bool:
        return type(self.optimizer.method).evaluated is not Optimizer.evaluated

    def optimizer_state(self, params: Params) -> Any:
        state = self._optimizer(Rates(0.0, 0.0)).init(params)
        if not self._trains_other_weights:
            return state
        return jax.tree.map(jnp.copy, (state, params))  # no two arrays may share a buffer

    def initial_state(self, seed: Int[Array, ""] | int) -> TrainState:
        init_key, key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
        params = self.objective.init(init_key)
        average = jax.tree.map(jnp.zeros_like, params) if self.train.average_last > 1 else None
        optimizer = self.optimizer_state(params)
        return TrainState(jnp.int32(0), params, optimizer, average, jax.random.key_data(key))

    def update(
        self, state: TrainState, batches: Batch, rates: Rates, *, axis: str | None = None
    ) -> tuple[TrainState, Sums]:
        """`batches` has microbatches along a first axis. `axis` names pmap's axis."""
        optimizer, params = state.optimizer, state.params
        if self._trains_other_weights:
            optimizer, params = optimizer
        gradient, sums = self.gradient(
            state.replace(params=params), batches, rates.given, axis=axis
        )
        changes, optimizer = self._optimizer(rates).update(gradient, optimizer, params)
        step, params = state.step + 1, optax.apply_updates(params, changes)
        sizes = {"gradient_norm": _norm(gradient), "update_ratio": _norm(changes) / _norm(params)}
        if self._trains_other_weights:
            optimizer = optimizer, params
            params = evaluated_weights(self.optimizer, rates, *optimizer, steps=self.train.steps)
        average = state.average
        if average is not None:
            back, offset = jnp.divmod(self.train.steps - step, self.train.averaging_stride)
            share = ((offset == 0) & (back < self.train.average_last)) / self.train.average_last
            average = jax.tree.map(lambda total, x: total + share * x, average, params)
        rate = learning_rate(self.optimizer, rates, step, steps=self.train.steps)
        sums = sums._replace(means=sums.means | sizes | {"learning_rate": rate})
        return TrainState(step, params, optimizer, average, state.key), sums

    def gradient(
        self, state: TrainState, batches: Batch, given: Any = None, *, axis: str | None = None
    ) -> tuple[Params, Sums]:
        """Sums over all microbatches and devices, and then divides once by the batch's size."""
        key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
        key = jax.random.fold_in(key, state.step)
        if axis is not None:
            key = jax.random.fold_in(key, lax.axis_index(axis))

        def microbatch(index: Array | int) -> tuple[Params, Sums]:
            batch, own_key = (
                jax.tree.map(lambda x: x[index], batches),
                jax.random.fold_in(key, index),
            )

            def loss(params: Params) -> tuple[Scalar, Sums]:
                sums = self.objective.loss(params, batch, own_key, state.step, given)
                return sums.loss, sums

            return jax.grad(loss, has_aux=True)(state.params)

        if (count := len(jax.tree.leaves(batches)[0])) == 1:
            gradient, sums = microbatch(0)
            each = jax.tree.map(lambda x: x[None], sums)
        else:

            def add(total: Params, index: Array) -> tuple[Params, Sums]:
                gradient, sums = microbatch(index)
                return jax.tree.map(jnp.add, total, gradient), sums

            zeros = jax.tree.map(jnp.zeros_like, state.params)
            gradient, each = lax.scan(add, zeros, jnp.arange(count))
        if axis is not None:
            gradient, each = lax.psum(gradient, axis), lax.all_gather(each, axis, tiled=True)
        sums = _joined(each)
        return jax.tree.map(lambda x: x / jnp.maximum(sums.size, 1), gradient), sums


def _joined(each: Sums) -> Sums:
    """Joins microbatches and devices. One that holds only empty rows has no say."""
    share = each.size / jnp.maximum(each.size.sum(), 1)
    loss, size, others = jax.tree.map(jnp.sum, (each.loss, each.size, each.others))
    means = jax.tree.map(lambda x: jnp.where(share > 0, x * share, 0).sum(), each.means)
    return Sums(loss, size, others, means, jax.tree.map(jnp.max, each.peaks))


def _norm(tree: Params) -> Scalar:
    """Small arrays are joined first: a sum for each would be a third of a small model's kernels."""
    leaves = jax.tree.leaves(tree)
    parts = [x for x in leaves if x.size > _SMALL_ARRAY]
    if small := lax.optimization_barrier([x for x in leaves if x.size <= _SMALL_ARRAY]):
        parts.append(lax.optimization_barrier(jnp.concatenate([x.ravel() for x in small])))
    return jnp.sqrt(sum(jnp.square(x).sum() for x in parts))
