"""A run's batches and its training step, for a loop of the user's own."""

import functools
import operator
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from attn_research.core.errors import log, require, unknown
from attn_research.layers.tokens import Batch
from attn_research.runs import datasets, start
from attn_research.runs.config import RunConfig
from attn_research.runs.train import notices
from attn_research.text.objective import NextToken
from attn_research.training.compile import Batches, started_state
from attn_research.training.mesh import Layout, products_in
from attn_research.training.optimizer import Rates
from attn_research.training.step import Recipe, TrainState
from attn_research.training.workload import figures


def _one_device() -> Layout:
    return Layout.of("data=1", jax.local_devices()[:1])


class TokenBatches:
    """The batches that a run of this config trains on, in its order, as NumPy arrays.

    There are `config.train.steps` of them, all of one shape, and `batches[n]` is found without
    reading those before it. A batch has `target`, `labels`, `weights` and `source`, which is None
    for a decoder-only model. `target` and `source` have `ids`, `positions` and `segments`, and
    `places` for the layers. Every array is rows by length.

    Args:
        config: Its `data`, `task`, `seed` and `train.batch_tokens` decide the batches. The text is
            tokenised into the cache on first use.

    Attributes:
        tokenizer: Has `encode(lines)` and `decode(ids)`.
        vocab_size: The number of ids, which can be below `config.data.vocab_size`.

    Examples:
        >>> batches = TokenBatches(SCALES["demo"])
        >>> len(batches)
        500
        >>> batches[0].target.ids.shape == batches[0].labels.shape
        True
    """

    def __init__(self, config: RunConfig) -> None:
        self._config, self._store = config, datasets.prepared(config)
        self.tokenizer = self._store.tokenizer
        self.vocab_size: int = self._store.facts["vocab_size"]
        for notice in notices(config, self._store):
            log.warning("%s", notice)
        layout = _one_device()
        self._batches = Batches(config.task.workload(config, self._store, layout).feed, layout)

    def __len__(self) -> int:
        return self._config.train.steps

    def __getitem__(self, step: int) -> Batch:
        if not -len(self) <= (step := operator.index(step)) < len(self):
            raise IndexError(f"there is no batch {step}, as train.steps is {len(self)}")
        return jax.tree.map(lambda x: x[0], self._batches.on_host(step % len(self), own_only=False))

    def __iter__(self) -> Iterator[Batch]:
        return (self[step] for step in range(len(self)))

    def held_out(self, split: str = "dev") -> list[Batch]:
        """Batches of one shape, in which each held-out token has a weight of 1 exactly once.

        Args:
            split: "dev", or "test" if the corpus has one.
        """
        splits = [name for name in self._store.facts["examples"] if name != "train"]
        if split not in splits:
            raise unknown("held-out split", split, splits)
        examples, size = self._store.held_out(split), self._batches.rows
        scored = self._config.text_task.scored(examples, self.tokenizer, self._config.model)
        numbers = np.arange(-(-scored.row_count // size) * size).reshape(-1, size)
        return [scored.rows(x)[0] for x in np.where(numbers < scored.row_count, numbers, -1)]


class TrainingStep:
    """One update of a run of this config, under `jax.jit` on one device. It writes no files.

    Args:
        config: Its `model`, `optimizer`, `train`, `seed` and `start` are used.
        vocab_size: The number of token ids, as in `TokenBatches.vocab_size`.

    Attributes:
        model: The Flax module. `model.apply({"params": state.params}, batch.target, batch.source)`
            gives logits.

    Examples:
        >>> batches = TokenBatches(SCALES["demo"])
        >>> step = TrainingStep(SCALES["demo"], vocab_size=batches.vocab_size)
        >>> state, metrics = step(step.initial_state(), batches[0])  # doctest: +SKIP
    """

    def __init__(self, config: RunConfig, *, vocab_size: int) -> None:
        device = jax.local_devices()[0]
        self._config = config
        objective = NextToken.of(config.model, vocab_size, config.train, device)
        self._recipe = Recipe.of(objective, config.train, config.optimizer)
        self._compiled = jax.jit(self._update)
        self.model = objective.model

    def initial_state(self) -> TrainState:
        """The run's state before its first update: a pytree with `step` and `params`.

        With `train.average_last`, its `average` is the averaged weights after the last step.
        """
        if self._config.start is None:
            return self._recipe.initial_state(self._config.seed)
        choose = functools.partial(start.first_params, self._config)
        return started_state(self._recipe, _one_device(), self._config.seed, choose)

    def __call__(self, state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        """The next state, and this batch's figures under their names in `metrics.jsonl`.

        `loss` is what is minimised and `nll` the plain cross-entropy, both as means over `tokens`.

        Args:
            state: From `initial_state` or an earlier call. It is left as it is.
            batch: As `TokenBatches` gives.
        """
        steps = self._config.train.steps
        require(  # past its end a cosine rises again, and a cooldown goes below zero
            isinstance(state.step, jax.core.Tracer) or int(state.step) < steps,
            f"the learning rate's schedule ends at train.steps={steps}; raise that to train longer",
        )
        return self._compiled(state, batch)

    def _update(self, state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        count = self._config.train.microbatches or 1

        def in_microbatches(x: Array) -> Array:
            return jnp.pad(x, ((0, -len(x) % count), (0, 0))).reshape(count, -1, x.shape[1])

        rates = Rates.of(self._config.optimizer, self._config.model.d_model)
        with products_in(self.model.dtype):
            state, sums = self._recipe.update(state, jax.tree.map(in_microbatches, batch), rates)
        return state, figures(sums, "tokens")
