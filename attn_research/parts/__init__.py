"""A base class for each slot of the config, what a part needs, and the parts that are built in."""

from attn_research.layers.cache import Cache, KeyValues
from attn_research.layers.changes import AttentionChange
from attn_research.layers.logs import add_loss, flop_share, log_value
from attn_research.layers.loss import CrossEntropy, Loss, Targets
from attn_research.layers.model_config import (
    ExtraHead,
    Initialisation,
    Linear,
    Output,
    WholeModel,
    Xavier,
)
from attn_research.layers.past import carry
from attn_research.layers.recurrence import convolve, recur, shift
from attn_research.layers.shorthand import PreNorm, RMSNorm
from attn_research.layers.slots import (
    FFN,
    Activated,
    InOrder,
    Layer,
    LayerOverride,
    Mixer,
    Normaliser,
    Stacking,
    Sublayer,
    Wiring,
)
from attn_research.layers.sublayers import Attention, LayerNorm, PositionWise, PostNorm
from attn_research.parts.attention import (
    Differential,
    DistanceBias,
    OutputGate,
    QKNorm,
    Sinks,
    SoftCap,
    ValueResidual,
)
from attn_research.parts.convolutions import ConvolvedHeads, ConvolvedHidden, ConvolvedInputs
from attn_research.parts.feed_forward import Experts, SquaredReLU
from attn_research.parts.initial import SmallInit
from attn_research.parts.mixers import GatedDeltaNet, LatentAttention
from attn_research.parts.objectives import LogitCap, MultiTokenPrediction, ZLoss
from attn_research.parts.optimizers import SOAP, Lion, Muon, ScheduleFree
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
from attn_research.parts.stacks import EmbeddingShortcut, HyperConnections, Looped
from attn_research.training.optimizer import Adam, Optimizer

__all__ = [
    "FFN",
    "SOAP",
    "Activated",
    "Adam",
    "Attention",
    "AttentionChange",
    "Cache",
    "ConvolvedHeads",
    "ConvolvedHidden",
    "ConvolvedInputs",
    "CrossEntropy",
    "DeepNorm",
    "DeepNormInit",
    "DepthScaled",
    "Differential",
    "DistanceBias",
    "DynamicTanh",
    "EmbeddingShortcut",
    "Experts",
    "ExtraHead",
    "GatedDeltaNet",
    "HyperConnections",
    "InOrder",
    "Initialisation",
    "KeyValues",
    "LatentAttention",
    "Layer",
    "LayerNorm",
    "LayerOverride",
    "Linear",
    "Lion",
    "LogitCap",
    "Looped",
    "Loss",
    "Mixer",
    "MultiTokenPrediction",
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
    "ScheduleFree",
    "Sinks",
    "SmallInit",
    "SoftCap",
    "SquaredReLU",
    "Stacking",
    "Sublayer",
    "SublayerNorm",
    "Targets",
    "ValueResidual",
    "WholeModel",
    "Wiring",
    "Xavier",
    "ZLoss",
    "add_loss",
    "carry",
    "convolve",
    "flop_share",
    "log_value",
    "recur",
    "shift",
]
