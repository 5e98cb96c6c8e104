"""A base class for each slot of the config, what a part needs, and the parts that are built in."""

from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import AttentionChange
from attn_research.layers.logs import add_loss, flop_share, log_value
from attn_research.layers.loss import CrossEntropy, Loss
from attn_research.layers.model_config import Initialisation, Linear, Output, Xavier
from attn_research.layers.recurrence import recur, shift
from attn_research.layers.shorthand import PreNorm, RMSNorm
from attn_research.layers.slots import (
    FFN,
    Activated,
    Layer,
    LayerOverride,
    Mixer,
    Normaliser,
    Sublayer,
    Wiring,
)
from attn_research.layers.sublayers import Attention, LayerNorm, PositionWise, PostNorm
from attn_research.parts.attention import (
    Differential,
    OutputGate,
    QKNorm,
    Sinks,
    SoftCap,
    ValueResidual,
)
from attn_research.parts.feed_forward import Experts, SquaredReLU
from attn_research.parts.mixers import GatedDeltaNet, LatentAttention
from attn_research.parts.objectives import LogitCap, Muon, ZLoss
from attn_research.parts.residuals import (
    DeepNorm,
    DeepNormInit,
    DepthScaled,
    DynamicTanh,
    NoNorm,
    Parallel,
    ReZero,
    Sandwich,
    SublayerNorm,
)
from attn_research.training.optimizer import Adam, Optimizer

__all__ = [
    "FFN",
    "Activated",
    "Adam",
    "Attention",
    "AttentionChange",
    "Cache",
    "CrossEntropy",
    "DeepNorm",
    "DeepNormInit",
    "DepthScaled",
    "Differential",
    "DynamicTanh",
    "Experts",
    "GatedDeltaNet",
    "Initialisation",
    "KeyValues",
    "LatentAttention",
    "Layer",
    "LayerNorm",
    "LayerOverride",
    "Linear",
    "LogitCap",
    "Loss",
    "Mixer",
    "Muon",
    "NoNorm",
    "Normaliser",
    "Optimizer",
    "Output",
    "OutputGate",
    "Parallel",
    "PositionWise",
    "PostNorm",
    "PreNorm",
    "QKNorm",
    "RMSNorm",
    "ReZero",
    "Sandwich",
    "Sinks",
    "SoftCap",
    "SquaredReLU",
    "Sublayer",
    "SublayerNorm",
    "ValueResidual",
    "Wiring",
    "Xavier",
    "ZLoss",
    "add_loss",
    "flop_share",
    "log_value",
    "recur",
    "shift",
]
