"""Parts as a user would write them, and three models that between them hold every part."""

import dataclasses
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp

from attn_research import parts
from attn_research.layers import (
    Kernel,
    Learned,
    RelativeBuckets,
    Rotary,
    Window,
)
from tests.support import MODEL


@dataclass(frozen=True)
class RunningMean(parts.Mixer):
    """It has no state and no attention weights, but a parameter of three axes."""

    def build(self, layer):
        return _RunningMean()


class _RunningMean(nn.Module):
    @nn.compact
    def __call__(self, x, places):
        same = places.segments[:, :, None] == places.segments[:, None]
        seen = same & (places.positions[:, :, None] >= places.positions[:, None])
        maps = self.param("maps", nn.initializers.normal(0.2), (3, x.shape[-1], x.shape[-1]))
        return (seen / seen.sum(-1, keepdims=True)) @ x @ maps.mean(0)


@dataclass(frozen=True)
class Squashed(Kernel):
    """Its own logits and its own weights, and values of one width only."""

    def init(self, key, sizes):
        return {"gain": jnp.ones(sizes.d_v)}

    def attend(self, params, q, k, v, context):
        weights = nn.sigmoid(q @ k.swapaxes(2, 3)) * context.visible()
        return context.average(weights, v) * params["gain"]


@dataclass(frozen=True)
class InTurn(parts.Wiring):
    """A wiring for each layer, so that one model serves for all of them."""

    wirings: tuple[parts.Wiring, ...]
    final_norm = True

    def build(self, layer):
        return self.wirings[layer.index].build(layer)


SIZES = dataclasses.replace(MODEL, d_model=16, d_ff=8, heads=4, d_k=4, d_v=6)
TRANSLATOR = dataclasses.replace(
    SIZES,
    encoder_layers=1,
    kv_heads=2,
    attention=(
        *(parts.QKNorm(), parts.SoftCap(2.0), parts.Sinks()),
        *(parts.OutputGate(), parts.ValueResidual()),
    ),
    positions=Rotary(),
    encoder_mask=Window(3),
    feed_forward=parts.Experts(count=3, balance=0.1, expert=parts.SquaredReLU()),
    wiring=parts.DeepNorm(),
    normaliser=parts.DynamicTanh(1.0),
    initialisation=parts.DeepNormInit(),
    output=parts.LogitCap(3.0),
)
LANGUAGE_MODEL = dataclasses.replace(
    SIZES,
    decoder_only=True,
    layers=4,
    positions=Learned(64),
    pattern=(
        parts.LayerOverride(mixer=parts.GatedDeltaNet(3)),
        parts.LayerOverride(mixer=parts.LatentAttention(), positions=Rotary()),
        parts.LayerOverride(mixer=RunningMean()),
        parts.LayerOverride(
            kernel=parts.Differential(), mask=Window(3), positions=RelativeBuckets(8, 8)
        ),
    ),
    wiring=InTurn((parts.Sandwich(), parts.SublayerNorm(), parts.ReZero(), parts.Parallel())),
    normaliser=parts.RMSNorm(),
    gated=True,
    biases=False,
    initialisation=parts.DepthScaled(),
    stacking=parts.EmbeddingShortcut(),
)
LOOP = dataclasses.replace(
    SIZES,
    decoder_only=True,
    layers=1,
    learn_embedding_scale=True,
    stacking=parts.Looped(),
    wiring=parts.ConvolvedInputs(parts.HyperConnections(2), taps=2),
    attention=(parts.ConvolvedHeads(3, with_queries=True),),
    feed_forward=parts.ConvolvedHidden(taps=2),
    extra_heads=(parts.MultiTokenPrediction(),),
    initialisation=parts.DepthScaled(),
)
