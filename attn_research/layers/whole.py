"""A user's own language model, made to look like the Transformer's decoder."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from attn_research.layers.calling import PastInputs
from attn_research.layers.model_config import Logits, ModelConfig
from attn_research.layers.past import offer
from attn_research.layers.places import Places
from attn_research.layers.slots import Features


class WholeDecoder(nn.Module):
    """Its input has one feature, the token's id, and its output is the logits."""

    config: ModelConfig
    vocab_size: int

    @nn.compact
    def __call__(self, x: Features, places: Places, *, train: bool = False, **_: Any) -> Logits:
        assert self.config.whole is not None
        model = self.config.whole.build(self.config, self.vocab_size)
        roll = jax.vmap(functools.partial(jnp.roll, axis=0))
        # The model knows no padding, so a prompt's moves from its left to its right.
        first = (places.segments != 0).argmax(1)
        ids = roll(x[..., 0].astype(jnp.int32), -first)
        logits = offer(model, ids, train=train, deterministic=not train)
        if (shape := getattr(logits, "shape", type(logits))) != (*ids.shape, self.vocab_size):
            wanted = (*ids.shape, self.vocab_size)
            raise ValueError(f"{self.config.whole} must give logits of {wanted}, not {shape}")
        # In a packed row it would read the example before, so a second one gets no number.
        return jnp.where(places.segments[..., None] > 1, jnp.nan, roll(logits, first))

    @nn.nowrap
    def empty_cache(self, *, batch: int, length: int, **_: Any) -> tuple[PastInputs]:
        return (PastInputs.of(batch, length, 1),)

    def extend(self, x: Features, places: Places, cache: Any, memory: None) -> tuple[Logits, Any]:
        logits, past = cache[0].rerun(self, x, places)
        return logits, (past,)
