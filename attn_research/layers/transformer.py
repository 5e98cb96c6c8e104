"""The paper's Figure 1, and the same model without its encoder."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from attn_research.layers import Causal, Decoder, Encoder
from attn_research.layers.cache import KeyValues
from attn_research.layers.model_config import Logits, ModelConfig
from attn_research.layers.tokens import Tokens

Features = Float[Array, "batch length d_model"]


class Transformer(nn.Module, kw_only=True):
    config: ModelConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        config = self.config
        init = nn.initializers.normal(stddev=config.d_model**-0.5)
        shape = (self.vocab_size, config.d_model)
        # Section 3.4: one matrix embeds both languages and projects the output.
        self.embedding = self.param("embedding", init, shape)
        self.output = self.embedding if config.tie_output else self.param("output", init, shape)
        self.output_part = None if config.output is None else config.output.build(config)
        self.encoder = Encoder(
            config=config,
            layers=config.encoder_layers or config.layers,
            mask=config.encoder_mask,
            positions=config.positions,
            kernel=config.encoder_kernel,
            dtype=self.dtype,
            remat=self.remat,
        )
        self.decoder = Decoder(
            config=config,
            layers=config.layers,
            mask=Causal() & config.decoder_mask,
            positions=config.positions,
            kernel=config.decoder_kernel,
            cross_kernel=config.cross_kernel,
            dtype=self.dtype,
            remat=self.remat,
        )

    def __call__(
        self, target: Tokens, source: Tokens | None = None, *, train: bool = False
    ) -> Logits:
        """For each target position, the logits of the token that follows it."""
        return self.logits(self.features(target, source, train=train))

    def features(
        self, target: Tokens, source: Tokens | None = None, *, train: bool = False
    ) -> Features:
        if (source is None) != self.config.decoder_only:
            raise ValueError(
                "an encoder-decoder needs a source, and a decoder-only model takes none"
            )
        return self.decoder(
            self._embed(target),
            target.places,
            memory=None if source is None else self.encode(source, train=train),
            memory_places=None if source is None else source.places,
            train=train,
        )

    def encode(self, source: Tokens, *, train: bool = False) -> Features:
        return self.encoder(self._embed(source), source.places, train=train)

    def logits(self, features: Features) -> Logits:
        if self.output_part is None:
            return self._project(features)
        return self.output_part(features, self._project)

    def _project(self, features: Float[Array, "batch length d_model"]) -> Logits:
        features = (features * self.config.logit_scale).astype(self.dtype)
        output = self.output.astype(self.dtype)
        # As a matrix: on a CPU with bfloat16 instructions, JAX 0.7 cannot run the 3-D product.
        tokens = features.reshape(-1, features.shape[-1])
        logits = jnp.einsum("td,vd->tv", tokens, output, preferred_element_type=jnp.float32)
        return logits.reshape(*features.shape[:-1], len(output))

    def project_source(self, source: Tokens) -> tuple[KeyValues, ...]:
        return self.decoder.project_memory(self.encode(source), source.places)

    def empty_cache(self, *, batch: int, length: int) -> tuple[Any, ...]:
        return self.decoder.empty_cache(batch=batch, length=length)

    def extend(
        self, target: Tokens, cache: tuple[Any, ...], memory: tuple[KeyValues, ...] | None = None
    ) -> tuple[Logits, tuple[Any, ...]]:
        """`__call__` for new target positions only."""
        features, cache = self.decoder.extend(self._embed(target), target.places, cache, memory)
        return self.logits(features), cache

    def _embed(self, tokens: Tokens) -> Features:
        rows = jnp.take(self.embedding, tokens.ids, axis=0, mode="fill")
        return rows * math.sqrt(self.config.d_model) if self.config.scale_embeddings else rows
