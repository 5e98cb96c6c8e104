"""Hashes of what a config computes, from its programs as they are traced on a short batch."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from attn_research.core.files import digest
from attn_research.core.specs.fields import default_of
from attn_research.core.specs.source import now_is, remembered
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.transformer import Transformer
from attn_research.text.objective import NextToken, TrainConfig
from attn_research.training.optimizer import OptimizerConfig, Rates
from attn_research.training.program import traced
from attn_research.training.step import Recipe

PROBE_VOCABULARY = 50
_ROWS, _SOURCE_LENGTH, _TARGET_LENGTH = 2, 17, 19


@dataclasses.dataclass(frozen=True, kw_only=True)
class Slots:
    """The sections of a run's config that hold parts."""

    model: ModelConfig
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()

    def recipe(self, dtype: Any = jnp.float32) -> Recipe:
        """It is the same for any device, rate or way of carrying out a run."""
        fields = (x for x in dataclasses.fields(self.train) if x.metadata.get("operational"))
        train = dataclasses.replace(self.train, **{x.name: default_of(x) for x in fields})
        model = Transformer(config=self.model, vocab_size=PROBE_VOCABULARY, dtype=dtype)
        return Recipe.of(NextToken(model, train), train, self.optimizer)


def probe_batch(model: Transformer, *leading: int) -> Batch:
    def array(length: int, dtype: Any = jnp.int32) -> Any:
        return jax.ShapeDtypeStruct((*leading, _ROWS, length), dtype)

    target, source = (Tokens(*[array(n)] * 3) for n in (_TARGET_LENGTH, _SOURCE_LENGTH))
    labels, weights = array(_TARGET_LENGTH), array(_TARGET_LENGTH, jnp.float32)
    return Batch(target, labels, weights, None if model.config.decoder_only else source)


def digests(slots: Slots) -> tuple[str, str]:
    """Of all that a recipe computes, and of its parameters' names and shapes."""
    memo, recipe = remembered(), slots.recipe()
    model = Transformer(config=slots.model, vocab_size=PROBE_VOCABULARY)
    if recipe not in memo:
        training, params = training_digest(recipe, model)
        inference = inference_digest(model, params)
        now_is(model, inference)
        now_is(recipe, training)
        leaves = jax.tree.leaves_with_path(params)
        shapes = [(jax.tree_util.keystr(path), x.shape) for path, x in leaves]
        memo[recipe] = digest([training, inference]), digest(shapes)
    return memo[recipe]


def training_digest(recipe: Recipe, model: Transformer) -> tuple[str, Any]:
    """Of initialisation and a whole update, with its derivative rules; and the parameters."""
    start, state = traced(recipe.initial_state, jax.ShapeDtypeStruct((), jnp.int32))
    rate: Any = jax.ShapeDtypeStruct((), jnp.float32)
    update, _ = traced(recipe.update, state, probe_batch(model, 1), Rates(rate, rate))
    return digest([start, update]), state.params


def inference_digest(model: Transformer, params: Any) -> str:
    """Of scoring, and of cached decoding: a prompt and then one step."""

    def infer(params: Any, batch: Batch) -> Any:
        bound, target = model.bind({"params": params}), batch.target
        found = [bound(target, batch.source)]
        memory = None if batch.source is None else bound.project_source(batch.source)
        cache = bound.empty_cache(batch=_ROWS, length=_TARGET_LENGTH)
        for span in (slice(0, 3), slice(3, 4)):
            tokens = jax.tree.map(lambda x, span=span: x[:, span], target)
            logits, cache = bound.extend(tokens, cache, memory)
            found.append(logits)
        return found

    return traced(infer, params, probe_batch(model))[0]
