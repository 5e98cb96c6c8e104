"""Transformer layers that stand alone: they import only JAX, Flax and jaxtyping."""

from attn_research.layers.attention import Context, scaled_dot_product_attention
from attn_research.layers.config import BlockConfig
from attn_research.layers.kernels.accelerated import Automatic, CuDNN, Splash
from attn_research.layers.kernels.blockwise import Blockwise
from attn_research.layers.kernels.plain import Kernel, Plain
from attn_research.layers.learnable import Sizes
from attn_research.layers.masks import Bidirectional, Causal, Mask, MinDistance, Prefix, Window
from attn_research.layers.places import Places
from attn_research.layers.positions import (
    ALiBi,
    Discount,
    Learned,
    NoPositions,
    Positions,
    RelativeBuckets,
    Rotary,
    Sinusoidal,
    StretchedRotary,
    sinusoids,
)
from attn_research.layers.sublayers import FeedForward, MultiHeadAttention
from attn_research.layers.transformer import Block, Decoder, Encoder

__all__ = [
    "ALiBi",
    "Automatic",
    "Bidirectional",
    "Block",
    "BlockConfig",
    "Blockwise",
    "Causal",
    "Context",
    "CuDNN",
    "Decoder",
    "Discount",
    "Encoder",
    "FeedForward",
    "Kernel",
    "Learned",
    "Mask",
    "MinDistance",
    "MultiHeadAttention",
    "NoPositions",
    "Places",
    "Plain",
    "Positions",
    "Prefix",
    "RelativeBuckets",
    "Rotary",
    "Sinusoidal",
    "Sizes",
    "Splash",
    "StretchedRotary",
    "Window",
    "scaled_dot_product_attention",
    "sinusoids",
]
