"""Published changes by name. Each fills whole slots, so it means the same on any base."""

import copy
import dataclasses
from typing import Any

from attn_research import parts
from attn_research.core.specs.overrides import FromBase
from attn_research.layers import ALiBi, NoPositions, Positions, RelativeBuckets, Rotary, Window
from attn_research.training.optimizer import OptimizerConfig


def _network(part: parts.FFN) -> dict[str, Any]:
    """Where the base has a mixture of experts, the part is what each expert is."""

    def feed_forward(model: Any) -> parts.FFN:
        if isinstance(model.feed_forward, parts.Experts):
            return dataclasses.replace(model.feed_forward, expert=copy.copy(part))
        if isinstance(model.feed_forward, parts.ConvolvedHidden):
            return _with_canon(copy.copy(part))
        return part

    return {"model.feed_forward": FromBase(feed_forward)}


def _experts(model: Any) -> parts.FFN:
    """Fedus et al. 2021 weigh the balance by 0.01 where loads sum to 1. Two choices sum to 2."""
    if isinstance(own := model.feed_forward, parts.Experts):
        return own
    return parts.Experts(expert=own, balance=0.01 / 2, group=1024)


def _dynamic_tanh(model: Any) -> parts.Normaliser:
    """The starts that Zhu et al. 2025 found best for a Llama of the nearest width."""
    starts = {1024: (1.0, 1.0), 2048: (0.5, 1.0), 4096: (0.2, 0.8), 8192: (0.05, 0.2)}
    return parts.DynamicTanh(*starts[min(starts, key=lambda width: abs(width - model.d_model))])


def _usual_embeddings(model: Any) -> parts.Initialisation:
    """A tanh is bounded, so behind a small output matrix it saturates, and learning stops."""
    own = model.initialisation
    return dataclasses.replace(own, embeddings=1.0) if isinstance(own, parts.SmallInit) else own


def _rotary(model: Any) -> Positions:
    return model.positions if isinstance(model.positions, Rotary) else Rotary()


def _differential_encoder(model: Any) -> Any:
    return model.encoder_kernel if model.decoder_only else parts.Differential()


def _with_canon(network: parts.FFN) -> parts.FFN:
    """Only the paper's kind of network has the place for Canon-D."""
    return parts.ConvolvedHidden(network) if type(network) is parts.PositionWise else network


def _canon_wiring(model: Any) -> parts.Wiring:
    own = model.wiring or parts.PostNorm()
    return own if isinstance(own, parts.ConvolvedInputs) else parts.ConvolvedInputs(own)


def _hybrid(model: Any) -> tuple[parts.LayerOverride, ...]:
    """Attention stays in every fourth layer, as in Qwen3-Next, or in the last of fewer."""
    period = max(2, min(4, model.layers, model.encoder_layers or model.layers))
    return (
        *[parts.LayerOverride(mixer=parts.GatedDeltaNet())] * (period - 1),
        parts.LayerOverride(),
    )


def _added(change: parts.AttentionChange, *, first: bool = False) -> dict[str, Any]:
    def attention(model: Any) -> tuple[parts.AttentionChange, ...]:
        has_it = any(type(each) is type(change) for each in model.attention)
        if has_it:
            return model.attention
        return (change, *model.attention) if first else (*model.attention, change)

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
_UNTIED = {"model.tie_output": False}  # what Press and Wolf 2017 tied
_CONSTANT_RATE = {"optimizer.decay": "constant", "optimizer.final_rate": 0.0}

CATALOGUE: dict[str, dict[str, Any]] = {
    # Norms and residual connections
    "pre-norm": _PRE_NORM,
    "rms-norm": _RMS_NORM,
    "dynamic-tanh": {
        **_PRE_NORM,
        "model.normaliser": FromBase(_dynamic_tanh),
        "model.scale_embeddings": True,
        "model.learn_embedding_scale": True,
        "model.initialisation": FromBase(_usual_embeddings),
    },
    "sandwich-norm": {"model.wiring": parts.Sandwich()},
    # OLMo 2 found that it helps only together with their norm on queries and keys.
    "sublayer-norm": {
        "model.wiring": parts.SublayerNorm(),
        **_added(parts.QKNorm(across_heads=True)),
    },
    "parallel-block": {"model.wiring": parts.Parallel()},
    # These two pass the embedding through at first, so a tied model would predict its own input.
    # ReZero builds no norm, so the base's normaliser would be a setting that nothing reads.
    "rezero": {"model.wiring": parts.ReZero(), "model.normaliser": None, **_UNTIED},
    "deepnorm": {
        "model.wiring": parts.DeepNorm(),
        "model.initialisation": parts.DeepNormInit(),
        **_UNTIED,
    },
    "depth-scaled-init": {"model.initialisation": parts.DepthScaled()},
    "hyper-connections": {"model.wiring": parts.HyperConnections()},
    "embedding-shortcut": {"model.stacking": parts.EmbeddingShortcut()},
    "looped": {"model.stacking": parts.Looped()},
    "canon": {
        "model.wiring": FromBase(_canon_wiring),
        **_added(parts.ConvolvedHeads(with_queries=True), first=True),
        "model.feed_forward": FromBase(lambda model: _with_canon(model.feed_forward)),
    },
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
    # Shazeer 2019
    "mqa": {"model.kv_heads": FromBase(lambda model: 1 if model.heads > 1 else None)},
    "latent-attention": {
        **_mixer(parts.LatentAttention(on_top=True)),
        "model.positions": FromBase(_rotary),
    },
    "gated-attention": _added(parts.OutputGate()),
    "differential": {
        "model.decoder_kernel": parts.Differential(),
        "model.encoder_kernel": FromBase(_differential_encoder),
    },
    "sinks": _added(parts.Sinks()),
    "soft-caps": {**_added(parts.SoftCap()), "model.output": parts.LogitCap()},
    "local-global": {  # Gemma 2, 2024
        "model.pattern": (parts.LayerOverride(mask=Window(16)), parts.LayerOverride())
    },
    "value-residual": _added(parts.ValueResidual()),
    "delta-net": {**_mixer(parts.GatedDeltaNet()), "model.positions": FromBase(_input_positions)},
    "delta-net-hybrid": {"model.pattern": FromBase(_hybrid)},
    "kv-conv": _added(parts.ConvolvedHeads(), first=True),
    # Embeddings, biases and training
    "no-biases": _NO_BIASES,
    "untied": _UNTIED,
    "multi-token-prediction": {"model.extra_heads": (parts.MultiTokenPrediction(),)},
    "z-loss": {"train.loss": parts.ZLoss()},
    # Loshchilov and Hutter 2019
    "adamw": {"optimizer.method": parts.Adam(), "optimizer.weight_decay": 0.1},
    "muon": {"optimizer.method": parts.Muon()},
    "soap": {"optimizer.method": parts.SOAP()},
    "lion": {  # with its authors' betas for language models; it has no epsilon
        "optimizer.method": parts.Lion(),
        "optimizer.beta1": 0.95,
        "optimizer.beta2": 0.98,
        "optimizer.epsilon": OptimizerConfig.epsilon,
    },
    "wsd": {**_CONSTANT_RATE, "optimizer.cooldown": 0.2},  # Hu et al. 2024
    "schedule-free": {
        "optimizer.method": parts.ScheduleFree(),
        **_CONSTANT_RATE,
        "optimizer.cooldown": 0.0,
    },
    "llama": {**_SWIGLU, **_PRE_NORM, **_RMS_NORM, **_ROTARY, **_NO_BIASES},  # Touvron et al. 2023
}
