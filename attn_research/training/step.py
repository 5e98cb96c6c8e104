"""One update, as a pure function. Every device, jit, pmap and a run's lane all take this path."""

import collections
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct, traverse_util
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from attn_research.layers.attention import LARGEST_LOGIT
from attn_research.layers.dropout import residual_dropout_at
from attn_research.layers.logs import LOGS, LOSSES
from attn_research.layers.params import Params, init_params
from attn_research.layers.products import cpu_rules
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.text.loss import CrossEntropy, cross_entropy, cross_entropy_of_features
from attn_research.training.config import OptimizerConfig, TrainConfig
from attn_research.training.optimizer import Rates, learning_rate, make_optimizer

Scalar = Float[Array, ""]
_SMALL_ARRAY = 2**16
_THE_CONFIGS = Rates(0.0, 0.0)  # dropout and smoothing


class TrainState(struct.PyTreeNode):
    step: Int[Array, ""]  # updates made
    params: Params
    optimizer: Any
    average: Params | None  # the checkpoints' share of their average so far
    key: UInt32[Array, "2"]


class Sums(NamedTuple):
    loss: Scalar
    nll: Scalar
    tokens: Scalar
    diagnostics: dict[str, Scalar]


@dataclass(frozen=True)
class Recipe:
    model: Transformer
    train: TrainConfig
    optimizer: OptimizerConfig  # but for its rates, which `update` is given
    tuned_for_cpu: bool = False  # which changes derivative rules, and never what is computed

    def _optimizer(self, rates: Rates) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, rates, steps=self.train.steps)

    def optimizer_state(self, params: Params) -> Any:
        return self._optimizer(Rates(0.0, 0.0)).init(params)

    def initial_state(self, seed: Int[Array, ""] | int) -> TrainState:
        init_key, key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
        params = init_params(self.model, init_key)
        average = jax.tree.map(jnp.zeros_like, params) if self.train.average_last > 1 else None
        optimizer = self.optimizer_state(params)
        return TrainState(jnp.int32(0), params, optimizer, average, jax.random.key_data(key))

    def update(
        self, state: TrainState, batches: Batch, rates: Rates, *, axis: str | None = None
    ) -> tuple[TrainState, Sums]:
        """`batches` has microbatches along a first axis. `axis` names pmap's axis."""
        gradient, sums = self.gradient(state, batches, rates, axis=axis)
        changes, optimizer = self._optimizer(rates).update(gradient, state.optimizer, state.params)
        step, params = state.step + 1, optax.apply_updates(state.params, changes)
        average = state.average
        if average is not None:
            back, offset = jnp.divmod(self.train.steps - step, self.train.averaging_stride)
            share = ((offset == 0) & (back < self.train.average_last)) / self.train.average_last
            average = jax.tree.map(lambda total, x: total + share * x, average, params)
        sizes = {"gradient_norm": _norm(gradient), "update_ratio": _norm(changes) / _norm(params)}
        rate = learning_rate(self.optimizer, rates, step, steps=self.train.steps)
        sums = sums._replace(diagnostics=sums.diagnostics | sizes | {"learning_rate": rate})
        return TrainState(step, params, optimizer, average, state.key), sums

    def gradient(
        self,
        state: TrainState,
        batches: Batch,
        rates: Rates = _THE_CONFIGS,
        *,
        axis: str | None = None,
    ) -> tuple[Params, Sums]:
        """Summed over all microbatches and devices, then divided once by the real tokens."""
        key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
        key = jax.random.fold_in(key, state.step)
        if axis is not None:
            key = jax.random.fold_in(key, lax.axis_index(axis))

        def part(index: Array | int) -> tuple[Params, Sums]:
            batch = jax.tree.map(lambda x: x[index], batches)
            loss = functools.partial(
                self._loss, batch, jax.random.fold_in(key, index), state.step, rates.smoothing
            )
            with cpu_rules(self.tuned_for_cpu), residual_dropout_at(rates.dropout):
                return jax.grad(loss, has_aux=True)(state.params)

        if (count := len(batches.labels)) == 1:
            gradient, sums = part(0)
            each = jax.tree.map(lambda x: x[None], sums)
        else:

            def add(total: Params, index: Array) -> tuple[Params, Sums]:
                gradient, sums = part(index)
                return jax.tree.map(jnp.add, total, gradient), sums

            zeros = jax.tree.map(jnp.zeros_like, state.params)
            gradient, each = lax.scan(add, zeros, jnp.arange(count))
        if axis is not None:
            gradient, each = lax.psum(gradient, axis), lax.all_gather(each, axis, tiled=True)
        sums = _joined(each)
        return jax.tree.map(lambda x: x / jnp.maximum(sums.tokens, 1), gradient), sums

    def _loss(
        self, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""], smoothing: Any, params: Params
    ) -> tuple[Scalar, Sums]:
        target, labels, weights = batch.target, batch.labels, batch.weights
        if self.train.scheduled_sampling:
            share = self.train.scheduled_sampling * (step + 1) / self.train.steps
            target = mix_in_samples(self.model, params, batch, share, jax.random.fold_in(key, 1))
        model = self.model.bind({"params": params}, rngs={"dropout": key}, mutable=[LOGS, LOSSES])
        config, smoothing = (
            model.config,
            self.train.label_smoothing if smoothing is None else smoothing,
        )
        features = model.features(target, batch.source, train=True)
        logits = (
            None
            if (self.train.loss, config.output) == (CrossEntropy(), type(config).output)
            else model.logits(features)
        )
        terms = {
            name: (jnp.stack(rows) * weights.sum(-1)).sum()
            for name, rows in _sown(model, LOSSES).items()
        }
        if logits is None:  # the paper's loss on the paper's output has a shortcut
            scaled = (features * config.logit_scale).astype(model.dtype)
            output = model.output.astype(model.dtype)
            smoothed, nll = cross_entropy_of_features(scaled, output, labels, smoothing)
            loss = (smoothed * weights).sum() + sum(terms.values())
        else:
            part = self.train.loss
            loss = part.total(logits, labels, weights, terms, smoothing=smoothing)
            nll = cross_entropy(logits, labels)[1]
        tokens, logs = weights.sum(), _sown(model, LOGS)
        shares = weights.sum(-1) / jnp.maximum(tokens, 1)  # of the rows
        diagnostics = {f"part/{name}": x / jnp.maximum(tokens, 1) for name, x in terms.items()}
        for name, values in logs.items():
            each = jnp.stack([(x * shares).sum() if x.ndim else x for x in values])
            diagnostics[name] = each.max() if name == LARGEST_LOGIT else each.mean()
        return loss, Sums(loss, (nll * weights).sum(), tokens, diagnostics)


def _sown(model: Transformer, collection: str) -> dict[str, list[Array]]:
    """By name, from all the model's modules."""
    found: dict[str, list[Array]] = collections.defaultdict(list)
    for path, values in traverse_util.flatten_dict(model.variables.get(collection, {})).items():
        found[path[-1]] += values
    return found


def _joined(each: Sums) -> Sums:
    """Of microbatches and devices. One that holds only empty rows has no say."""
    share = each.tokens / jnp.maximum(each.tokens.sum(), 1)
    diagnostics = {
        name: x.max() if name == LARGEST_LOGIT else jnp.where(share > 0, x * share, 0).sum()
        for name, x in each.diagnostics.items()
    }
    return Sums(each.loss.sum(), each.nll.sum(), each.tokens.sum(), diagnostics)


def _norm(tree: Params) -> Scalar:
    """Small arrays are joined first: a sum for each would be a third of a small model's kernels."""
    leaves = jax.tree.leaves(tree)
    parts = [x for x in leaves if x.size > _SMALL_ARRAY]
    if small := lax.optimization_barrier([x for x in leaves if x.size <= _SMALL_ARRAY]):
        parts.append(lax.optimization_barrier(jnp.concatenate([x.ravel() for x in small])))
    return jnp.sqrt(sum(jnp.square(x).sum() for x in parts))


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
