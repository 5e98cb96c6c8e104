"""One update, as a pure function. jit and pmap both wrap it."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from attn_research.models.loss import cross_entropy
from attn_research.models.params import Params, init_params
from attn_research.models.tokens import Batch, Tokens
from attn_research.models.transformer import Transformer
from attn_research.training import cpu
from attn_research.training.config import OptimizerConfig, TrainConfig
from attn_research.training.optimizer import Rates, make_optimizer


class TrainState(struct.PyTreeNode):
    step: Int[Array, ""]  # updates made
    params: Params
    optimizer: Any
    average: Params | None  # the checkpoints' share of their average so far
    key: UInt32[Array, "2"]


class Sums(NamedTuple):
    loss: Float[Array, ""]
    nll: Float[Array, ""]
    tokens: Float[Array, ""]


@dataclass(frozen=True)
class Recipe:
    model: Transformer
    train: TrainConfig
    optimizer: OptimizerConfig  # but for its rates, which `update` is given
    tuned_for_cpu: bool = False

    def _adam(self, rates: Rates) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, rates, steps=self.train.steps)

    def initial_state(self, seed: Int[Array, ""] | int) -> TrainState:
        init_key, key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
        params = init_params(self.model, init_key)
        average = jax.tree.map(jnp.zeros_like, params) if self.train.average_last > 1 else None
        optimizer = self._adam(Rates(0.0, 0.0)).init(params)
        return TrainState(jnp.int32(0), params, optimizer, average, jax.random.key_data(key))

    def update(
        self, state: TrainState, batches: Batch, rates: Rates, *, axis: str | None = None
    ) -> tuple[TrainState, Sums]:
        """`batches` has microbatches along a first axis. `axis` names pmap's axis."""
        gradient, sums = self.gradient(state, batches, axis=axis)
        changes, optimizer = self._adam(rates).update(gradient, state.optimizer, state.params)
        step, params = state.step + 1, optax.apply_updates(state.params, changes)
        average = state.average
        if average is not None:
            back, offset = jnp.divmod(self.train.steps - step, self.train.averaging_stride)
            share = ((offset == 0) & (back < self.train.average_last)) / self.train.average_last
            average = jax.tree.map(lambda total, x: total + share * x, average, params)
        return TrainState(step, params, optimizer, average, state.key), sums

    def gradient(
        self, state: TrainState, batches: Batch, *, axis: str | None = None
    ) -> tuple[Params, Sums]:
        """Summed over all microbatches and devices, then divided once by the real tokens."""
        key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
        key = jax.random.fold_in(key, state.step)
        if axis is not None:
            key = jax.random.fold_in(key, lax.axis_index(axis))

        def part(index: Array | int) -> tuple[Params, Sums]:
            batch = jax.tree.map(lambda x: x[index], batches)
            loss = functools.partial(self._loss, batch, jax.random.fold_in(key, index), state.step)
            return jax.grad(loss, has_aux=True)(state.params)

        if (count := len(batches.labels)) == 1:
            total = part(0)
        else:
            zeros = jax.tree.map(jnp.zeros_like, (state.params, Sums(*jnp.zeros(3))))
            total = lax.fori_loop(
                0, count, lambda i, sum_: jax.tree.map(jnp.add, sum_, part(i)), zeros
            )
        gradient, sums = total if axis is None else lax.psum(total, axis)
        return jax.tree.map(lambda x: x / jnp.maximum(sums.tokens, 1), gradient), sums

    def _loss(
        self, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""], params: Params
    ) -> tuple[Float[Array, ""], Sums]:
        target = batch.target
        if self.train.scheduled_sampling:
            share = self.train.scheduled_sampling * (step + 1) / self.train.steps
            target = mix_in_samples(self.model, params, batch, share, jax.random.fold_in(key, 1))
        model = cpu.with_tuned_attention(self.model) if self.tuned_for_cpu else self.model
        bound, smoothing = (
            model.bind({"params": params}, rngs={"dropout": key}),
            self.train.label_smoothing,
        )
        if self.tuned_for_cpu:
            with cpu.tuned_dense_layers():
                features = bound.features(target, batch.source, train=True)
            features *= model.config.logit_scale
            losses = cpu.cross_entropy_of_features(features, bound.output, batch.labels, smoothing)
        else:
            losses = cross_entropy(bound(target, batch.source, train=True), batch.labels, smoothing)
        loss, nll = ((each * batch.weights).sum() for each in losses)
        return loss, Sums(loss, nll, batch.weights.sum())


def mix_in_samples(
    model: Transformer, params: Params, batch: Batch, share: Array | float, key: PRNGKeyArray
) -> Tokens:
    """Scheduled sampling's first pass: some inputs become what the model would have written."""
    draw_key, choice_key = jax.random.split(key)
    logits = model.bind({"params": lax.stop_gradient(params)})(batch.target, batch.source)
    drawn = jnp.roll(jax.random.categorical(draw_key, logits), 1, axis=1)
    was_predicted = (jnp.roll(batch.weights, 1, axis=1) > 0) & (batch.target.positions > 0)
    replaced = was_predicted & jax.random.bernoulli(choice_key, share, drawn.shape)
    return batch.target.replace(ids=jnp.where(replaced, drawn, batch.target.ids))
