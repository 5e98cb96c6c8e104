"""A model's predictions on held-out text, a batch at a time."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from attn_research.layers.loss import cross_entropy
from attn_research.layers.params import Params
from attn_research.layers.tokens import Batch
from attn_research.layers.transformer import Transformer
from attn_research.text.causality import check_causal
from attn_research.text.decoding.text_model import TextModel
from attn_research.training.mesh import KEPT_PROGRAMS, Layout
from attn_research.training.workload import Diverged, RowNumbers

_LARGEST_LOSS = 700  # whose exponential a float can still hold
KEPT_TEXTS = 8  # held-out sets that a process keeps tokenised and packed for its later runs
# For each device, at a time: a CPU does best within its caches, an accelerator with few calls.
_CPU_TOKENS = 2048
_ACCELERATOR_NUMBERS = 2**27  # in the widest activation


class Predictions(NamedTuple):
    """For each item, given the true tokens before each of its own."""

    loss: Float[np.ndarray, " items"]  # the negative log-likelihood
    tokens: Float[np.ndarray, " items"]
    correct: Float[np.ndarray, " items"]  # tokens that were ranked above every other

    def mean_loss(self) -> float:
        """Per token, unsmoothed, with EOS and without padding."""
        loss = float(self.loss.sum() / self.tokens.sum())
        if not loss < _LARGEST_LOSS:
            raise Diverged("the held-out perplexity is not finite")
        return loss


class _Packed(NamedTuple):
    batch: Batch  # on the devices
    counted: Bool[np.ndarray, "rows length"]
    owners: Int[np.ndarray, " counted"]


@dataclass(frozen=True, eq=False)
class HeldOutBatches:
    """Rows in which each item occurs once. `rows` also gives each token's item."""

    rows: Callable[[RowNumbers], tuple[Batch, Int[np.ndarray, "rows length"]]]
    row_count: int
    row_length: int
    items: int
    _kept: dict[tuple[Layout, int], list[_Packed]] = field(default_factory=dict, repr=False)

    def predictions(self, model: TextModel) -> Predictions:
        predict, sums = _program(model.model, model.layout), np.zeros((3, self.items))
        for batch, counted, owners in self._packed(model.layout, self._batch_rows(model)):
            loss, correct = (np.asarray(each)[counted] for each in predict(model.params, batch))
            sums += [np.bincount(owners, each, self.items) for each in (loss, None, correct)]
        return Predictions(*sums)

    def losses(self, model: TextModel) -> Float[np.ndarray, "items 2"]:
        """Each item's negative log-likelihood and its number of tokens, if the model is causal."""
        self.check_causal(model)
        return np.stack(self.predictions(model)[:2], axis=1)

    def check_causal(self, model: TextModel, seed: int = 0) -> str:
        """Runs the very program that scores the model, on the first batch that it is scored on."""
        predict, numbers = _program(model.model, model.layout), np.arange(self._batch_rows(model))

        def losses(batch: Batch) -> Array:
            return predict(model.params, model.layout.put_rows(batch))[0]

        batch = self.rows(np.where(numbers < self.row_count, numbers, -1))[0]
        return check_causal(model.model, model.params, batch, losses, seed)

    def _batch_rows(self, model: TextModel) -> int:
        shards = model.layout.row_shards
        if model.layout.device.platform == "cpu":
            return shards * max(1, min(_CPU_TOKENS // self.row_length, self.row_count))
        config = model.model.config
        # One shape for all models of a vocabulary, unless attention or d_ff is wider still.
        widest = max(model.model.vocab_size, config.d_ff, config.heads * self.row_length)
        most = shards * max(1, _ACCELERATOR_NUMBERS // (widest * self.row_length))
        batches = -(-self.row_count // most)
        return shards * -(-self.row_count // (batches * shards))

    def _packed(self, layout: Layout, size: int) -> list[_Packed]:
        def pack(first: int) -> _Packed:
            numbers = np.arange(first, first + size)
            batch, owners = self.rows(np.where(numbers < self.row_count, numbers, -1))
            counted = np.asarray(batch.weights) > 0
            return _Packed(layout.put_rows(batch), counted, owners[counted])

        if (layout, size) not in self._kept:
            self._kept[layout, size] = list(map(pack, range(0, self.row_count, size)))
        return self._kept[layout, size]


@functools.lru_cache(4 * KEPT_PROGRAMS)
def _program(model: Transformer, layout: Layout) -> Callable[[Params, Batch], tuple[Array, Array]]:
    def predict(params: Params, batch: Batch) -> tuple[Array, Array]:
        with layout.tracing(model.dtype):
            logits = model.bind({"params": params})(batch.target, batch.source)
        gold = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)
        found = cross_entropy(logits, batch.labels)[1], (logits >= gold).sum(-1) == 1
        return jax.lax.with_sharding_constraint(found, layout.replicated)

    return layout.jit(predict)
