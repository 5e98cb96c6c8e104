"""One stack between a linear map from an example's features and a linear map to its outputs."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Shaped

from attn_research.layers import Causal, Decoder, Encoder, Places
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.slots import Features

Readout = Literal["each", "mean", "first", "last", "class_token"]
Inputs = Shaped[Array, "batch length ..."]  # symbols, or features along a last axis
Outputs = Float[Array, "batch read outputs"]  # read at each position, or once


class ArrayNetwork(nn.Module, kw_only=True):
    """It is causal if the config is `decoder_only`, and otherwise the paper's encoder."""

    config: ModelConfig
    symbols: int  # 0 if the inputs are features
    outputs: int
    readout: Readout
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    split_by_rows = ("_embed",)  # on a mesh

    @nn.compact
    def __call__(
        self, inputs: Inputs, places: Places, *, train: bool = False
    ) -> tuple[Outputs, Features]:
        """The outputs, and the stack's features that they were read from."""
        config, x = self.config, self._embed(inputs)
        if self.readout == "class_token":
            token = self.param("class_token", nn.initializers.normal(), (config.d_model,))
            x = jnp.concatenate([jnp.broadcast_to(token, x[:, :1].shape), x], axis=1)
            places = Places.of(x, lengths=places.segments.sum(1) + places.segments[:, 0])
        features = self._stack()(x, places, train=train)
        init = nn.initializers.normal(config.d_model**-0.5)
        output = self.param("output", init, (self.outputs, config.d_model))
        bias = self._bias("output_bias", self.outputs)

        def project(x: Features) -> Outputs:
            return config.logit_scale * (x.astype(jnp.float32) @ output.T + bias)

        outputs = config.output.build(config)(self._read(features, places), project)
        return outputs, features[:, -inputs.shape[1] :]

    def _embed(self, inputs: Inputs) -> Features:
        config, d_model = self.config, self.config.d_model
        first = math.sqrt(d_model) if config.scale_embeddings else 1.0
        scale: Any = first
        if config.learn_embedding_scale:
            scale = self.param("embedding_scale", nn.initializers.constant(first), (1,))
        if self.symbols:
            init = nn.initializers.normal(d_model**-0.5)
            return self.param("embedding", init, (self.symbols, d_model))[inputs] * scale
        # The stack's input starts at unit variance, whatever the scale is.
        init = nn.initializers.normal(inputs.shape[-1] ** -0.5 / first)
        matrix = self.param("embedding", init, (inputs.shape[-1], d_model))
        return inputs @ matrix * scale + self._bias("embedding_bias", d_model)

    @nn.nowrap
    def _bias(self, name: str, size: int) -> Any:
        return self.param(name, nn.initializers.zeros, (size,)) if self.config.biases else 0.0

    @nn.nowrap
    def _stack(self) -> Encoder | Decoder:
        config = self.config
        both: Any = {"config": config, "layers": config.layers, "positions": config.positions}
        both |= {"dtype": self.dtype, "remat": self.remat}
        if config.decoder_only:
            mask = Causal() & config.decoder_mask
            return Decoder(mask=mask, kernel=config.decoder_kernel, name="decoder", **both)
        return Encoder(
            mask=config.encoder_mask, kernel=config.encoder_kernel, name="encoder", **both
        )

    @nn.nowrap
    def _read(self, features: Features, places: Places) -> Float[Array, "batch read d_model"]:
        real = places.segments[..., None] != 0
        count = real.sum(1, keepdims=True).clip(1)
        if self.readout == "mean":
            return jnp.where(real, features, 0).sum(1, keepdims=True) / count
        if self.readout == "last":
            return jnp.take_along_axis(features, count - 1, axis=1)
        return features if self.readout == "each" else features[:, :1]
