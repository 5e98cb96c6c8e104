"""Published changes by name. Each fills whole slots, so it means the same on any base."""

import copy
import dataclasses
from typing import Any

from attn_research import parts
from attn_research.core.specs.overrides import FromBase
from attn_research.layers import ALiBi, NoPositions, Positions, RelativeBuckets, Rotary, Window


def _network(part: parts.FFN) -> dict[str, Any]:
    """Where the base has a mixture of experts, the part is what each expert is."""

    def feed_forward(model: Any) -> parts.FFN:
        if isinstance(model.feed_forward, parts.Experts):
            return dataclasses.replace(model.feed_forward, expert=copy.copy(part))
        return part

    return {"model.feed_forward": FromBase(feed_forward)}


def _experts(model: Any) -> parts.FFN:
    own = model.feed_forward
    return own if isinstance(own, parts.Experts) else parts.Experts(expert=own)


def _added(change: parts.AttentionChange) -> dict[str, Any]:
    def attention(model: Any) -> tuple[parts.AttentionChange, ...]:
        has_it = any(type(each) is type(change) for each in model.attention)
        return model.attention if has_it else (*model.attention, change)

    return {"model.attention": FromBase(attention)}


def _mixer(part: parts.Mixer) -> dict[str, Any]:
    """The changes to attention go with the attention that the part replaces."""
    return {"model.mixer": part, "model.attention": (), "model.kv_heads": None}


def _key_heads(model: Any) -> int | None:
    """A quarter of the heads, or the nearest divisor below that. A lone head cannot share."""
    most = max(1, model.heads // 4)
    return max(n for n in range(1, most + 1) if model.heads % n == 0) if model.heads > 1 else None


def _input_positions(model: Any) -> Positions:
    """Rotations and biases act within attention, so only a scheme on the input can stay."""
    return NoPositions() if type(model.positions).embed is Positions.embed else model.positions


_PRE_NORM = {"model.wiring": parts.PreNorm()}  # Xiong et al. 2020
_RMS_NORM = {"model.normaliser": parts.RMSNorm()}
_SWIGLU = _network(parts.PositionWise("silu", gated=True))  # Shazeer 2020
_ROTARY = {"model.positions": Rotary()}
_NO_BIASES = {"model.biases": False}  # Chowdhery et al. 2022

CATALOGUE: dict[str, dict[str, Any]] = {
    # Norms and residual connections
    "pre-norm": _PRE_NORM,
    "rms-norm": _RMS_NORM,
    "dynamic-tanh": {**_PRE_NORM, "model.normaliser": parts.DynamicTanh()},
    "sandwich-norm": {"model.wiring": parts.Sandwich()},
    "sublayer-norm": {"model.wiring": parts.SublayerNorm()},
    "parallel-block": {"model.wiring": parts.Parallel()},
    # It builds no norm, so the base's normaliser would be a setting that nothing reads.
    "rezero": {"model.wiring": parts.ReZero(), "model.normaliser": None},
    "deepnorm": {"model.wiring": parts.DeepNorm(), "model.initialisation": parts.DeepNormInit()},
    "depth-scaled-init": {"model.initialisation": parts.DepthScaled()},
    # The feed-forward network
    "gelu": _network(parts.PositionWise("gelu")),  # Hendrycks and Gimpel 2016
    "swiglu": _SWIGLU,
    "geglu": _network(parts.PositionWise("gelu_tanh", gated=True)),  # Shazeer 2020
    "squared-relu": _network(parts.SquaredReLU()),
    "moe": {"model.feed_forward": FromBase(_experts)},
    # Positions
    "rotary": _ROTARY,
    "alibi": {"model.positions": ALiBi()},  # mini's two heads get only shallow slopes
    "t5-bias": {"model.positions": RelativeBuckets()},  # Raffel et al. 2020
    "no-positions": {"model.positions": NoPositions()},  # Kazemnejad et al. 2023
    # Attention
    "qk-norm": _added(parts.QKNorm()),
    "gqa": {"model.kv_heads": FromBase(_key_heads)},  # Ainslie et al. 2023
    "latent-attention": _mixer(parts.LatentAttention()),
    "gated-attention": _added(parts.OutputGate()),
    "differential": {"model.decoder_kernel": parts.Differential()},
    "sinks": _added(parts.Sinks()),
    "soft-caps": {**_added(parts.SoftCap()), "model.output": parts.LogitCap()},
    "local-global": {  # Gemma 2, 2024
        "model.pattern": (parts.LayerOverride(mask=Window(16)), parts.LayerOverride())
    },
    "value-residual": _added(parts.ValueResidual()),
    "delta-net": {**_mixer(parts.GatedDeltaNet()), "model.positions": FromBase(_input_positions)},
    # Embeddings, biases and training
    "no-biases": _NO_BIASES,
    "untied": {"model.tie_output": False},  # what Press and Wolf 2017 tied
    "z-loss": {"train.loss": parts.ZLoss()},
    # Loshchilov and Hutter 2019
    "adamw": {"optimizer.method": parts.Adam(), "optimizer.weight_decay": 0.1},
    "muon": {"optimizer.method": parts.Muon()},
    # Hu et al. 2024
    "wsd": {"optimizer.decay": "constant", "optimizer.cooldown": 0.2, "optimizer.final_rate": 0.0},
    "llama": {**_SWIGLU, **_PRE_NORM, **_RMS_NORM, **_ROTARY, **_NO_BIASES},  # Touvron et al. 2023
}
