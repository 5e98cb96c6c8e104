"""Training a Transformer to predict the next token."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Int, PRNGKeyArray

from attn_research.core.specs import operational
from attn_research.layers.dropout import DropRate, residual_dropout_at
from attn_research.layers.logs import LOGS, LOSSES, added_losses, diagnostics
from attn_research.layers.loss import CrossEntropy, Loss, cross_entropy
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.params import init_params
from attn_research.layers.products import cpu_rules
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.training.config import LoopConfig, at_least, fractions
from attn_research.training.mesh import compute_type
from attn_research.training.workload import Params, Sums


@dataclass(frozen=True, kw_only=True)
class TrainConfig(LoopConfig):
    """Steps, batches and the loss. The fields from `microbatches` on may change on resuming.

    Args:
        steps: Updates.
        batch_tokens: Real target tokens an update, on average, on any hardware.
        label_smoothing: The share of each label that is spread over the other tokens.
        scheduled_sampling: The share of inputs that is drawn from the model by the last step.
        average_last: The final weights are the mean of so many checkpoints.
        average_every: The steps between those; None is 1.5% of all, the paper's ten minutes.
        precision: "float32", "bfloat16", or "auto" for bfloat16 where it is fast.
        loss: What is minimised.
        microbatches: The parts of a batch; None is the fewest that fit in memory.
        remat: Recompute each block in the backward pass.
        checkpoint_every: In steps.
        evaluate_every: In steps, for the learning curve; None is a tenth of all.
        log_every: In steps.
        profile: Trace a few steps for TensorBoard.
        short_budget: Also score the same run on this share of the steps, with the same warm-up.
            The two share their steps until their rates part.

    Examples:
        >>> TrainConfig(steps=2000, average_last=5).averaging_stride
        30
    """

    batch_tokens: int = 25_000
    label_smoothing: float = 0.1
    scheduled_sampling: float = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    loss: Loss = CrossEntropy()
    remat: bool = operational(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "loss", self.loss or CrossEntropy())  # as in every slot
        at_least(self, 1, "batch_tokens")
        fractions(self, "label_smoothing", below_one=True)
        fractions(self, "scheduled_sampling", below_one=False)


class Regularisers(NamedTuple):
    """These are arguments of the compiled step, so runs that differ in them can be its lanes."""

    dropout: DropRate | None = None  # None is the config's own
    smoothing: ArrayLike | None = None


@dataclass(frozen=True)
class NextToken:
    """The `Objective` of every workload on text."""

    model: Transformer
    train: TrainConfig = TrainConfig()
    tuned_for_cpu: bool = False  # which changes derivative rules, and never what is computed

    @classmethod
    def of(cls, model: ModelConfig, vocab_size: int, train: TrainConfig, device: Any) -> Self:
        dtype = compute_type(train.precision, device)
        module = Transformer(config=model, vocab_size=vocab_size, dtype=dtype, remat=train.remat)
        return cls(module, train, device.platform == "cpu" and dtype == jnp.float32)

    @property
    def dtype(self) -> DTypeLike:
        return self.model.dtype

    def init(self, key: PRNGKeyArray) -> Params:
        return init_params(self.model, key)

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""], given: Any
    ) -> Sums:
        dropout, smoothing = given or Regularisers()
        with cpu_rules(self.tuned_for_cpu), residual_dropout_at(dropout):
            if self.train.scheduled_sampling:
                share = self.train.scheduled_sampling * (step + 1) / self.train.steps
                mixed = mix_in_samples(self.model, params, batch, share, jax.random.fold_in(key, 1))
                batch = batch.replace(target=mixed)
            smoothing = self.train.label_smoothing if smoothing is None else smoothing
            return self._sums(params, batch, key, smoothing)

    def _sums(self, params: Params, batch: Batch, key: PRNGKeyArray, smoothing: Any) -> Sums:
        model = self.model.bind({"params": params}, rngs={"dropout": key}, mutable=[LOGS, LOSSES])
        labels, weights, part = batch.labels, batch.weights, self.train.loss
        features = model.features(batch.target, batch.source, train=True)
        extra = model.extra_losses(features, batch, train=True)
        for head, each in zip(model.config.extra_heads, extra, strict=True):
            if (shape := jnp.shape(each)) != labels.shape:
                raise ValueError(f"{head} must give a loss for each position, not one of {shape}")
        logits = None if part == TrainConfig.loss else model.logits(features)
        if logits is None:
            smoothed, nll = model.cross_entropy(features, labels, smoothing)
        terms = added_losses(model, weights)
        terms |= {f"extra_head_{n}": (x * weights).sum() for n, x in enumerate(extra)}
        if logits is None:
            loss = (smoothed * weights).sum() + sum(terms.values())
        else:
            loss = part.total(logits, labels, weights, terms, smoothing=smoothing)
            nll = cross_entropy(logits, labels)[1]
        others = {"nll": (nll * weights).sum()}
        return Sums(loss, weights.sum(), others, *diagnostics(model, weights, terms))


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
