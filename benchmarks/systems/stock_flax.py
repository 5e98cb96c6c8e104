"""The same model from Flax's own layers, on this project's packed rows."""

import functools
import itertools
from typing import Any

import flax.linen as nn
import jax
import optax
from jax import Array

from attn_research import ModelConfig
from attn_research.layers import sinusoids
from attn_research.layers.tokens import Batch, Tokens
from attn_research.runs import datasets
from attn_research.training.compile import Batches
from attn_research.training.mesh import Layout, compute_type
from benchmarks.arena import Turn
from benchmarks.work import Training


class Model(nn.Module):
    config: ModelConfig
    vocab_size: int
    dtype: Any

    @nn.compact
    def __call__(self, source: Tokens, target: Tokens) -> Array:
        config, dropout = self.config, nn.Dropout(self.config.dropout, deterministic=False)
        table = nn.Embed(self.vocab_size, config.d_model, dtype=self.dtype)
        dense = functools.partial(nn.Dense, dtype=self.dtype)

        def embed(tokens: Tokens) -> Array:
            scaled = table(tokens.ids) * config.d_model**0.5
            return dropout(scaled + sinusoids(tokens.positions, config.d_model))

        def add(x: Array, change: Array) -> Array:
            return nn.LayerNorm()(x + dropout(change))

        def attend(x: Array, memory: Array, mask: Array | None) -> Array:
            layer = nn.MultiHeadDotProductAttention(config.heads, dtype=self.dtype)
            return add(x, layer(x, memory, mask=mask))

        def feed_forward(x: Array) -> Array:
            return add(x, dense(config.d_model)(nn.relu(dense(config.d_ff)(x))))

        def together(queries: Tokens, keys: Tokens) -> Array:
            return nn.make_attention_mask(queries.segments, keys.segments, jax.numpy.equal)

        x, y = embed(source), embed(target)
        causal = nn.combine_masks(together(target, target), nn.make_causal_mask(target.ids))
        for _ in range(config.layers):
            x = feed_forward(attend(x, x, together(source, source)))
        for _ in range(config.layers):
            y = feed_forward(attend(attend(y, y, causal), x, together(target, source)))
        return table.attend(y).astype("float32")


def train(work: Training) -> Turn:
    config, layout = work.config, Layout.of("data=1")
    store, adam = datasets.prepared(config), optax.adam(1e-4, b2=0.98, eps=1e-9)
    feed = Batches(
        config.text_task.feed(store, config.model, config.data, 0).feed(work.tokens), layout
    )
    batches = (jax.tree.map(lambda x: x[0], feed.on_host(n)) for n in itertools.count())
    model = Model(config.model, store.facts["vocab_size"], compute_type("auto", layout.device))

    def loss(params: Any, batch: Batch, key: Array) -> Array:
        logits: Any = model.apply(params, batch.source, batch.target, rngs={"dropout": key})
        labels = optax.smooth_labels(jax.nn.one_hot(batch.labels, logits.shape[-1]), 0.1)
        return optax.softmax_cross_entropy(logits, labels).mean(where=batch.weights > 0)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, batch: Batch) -> Any:
        params, moments, key = state
        key, used = jax.random.split(key)
        changes, moments = adam.update(jax.grad(loss)(params, batch, used), moments)
        return optax.apply_updates(params, changes), moments, key

    first = next(batches)
    params = model.lazy_init(
        jax.random.key(0), *jax.eval_shape(lambda: (first.source, first.target))
    )
    state = params, adam.init(params), jax.random.key(1)

    def turn() -> float:
        nonlocal state
        tokens = 0.0
        for batch in itertools.islice(batches, work.steps):
            state, tokens = update(state, batch), tokens + float(batch.weights.sum())
        jax.block_until_ready(state)
        return tokens

    return turn
