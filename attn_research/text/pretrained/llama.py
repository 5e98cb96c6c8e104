"""The settings and weights of Llama, Qwen3 and Gemma 3, under our names."""

from typing import Any

import numpy as np

from attn_research.core.errors import require
from attn_research.layers import Rotary, Window
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.positions import StretchedRotary
from attn_research.parts import LayerOverride, Linear, LogitCap, QKNorm, Sandwich
from attn_research.text.pretrained.weights import Read, Settings, Weights, activation_named

_LOCAL, _GLOBAL = "sliding_attention", "full_attention"
_MUST_BE_OFF = (
    "attention_bias mlp_bias attn_logit_softcapping use_bidirectional_attention rope_interleaved "
    "quantization_config"
)


def _refuse(name: str, value: Any, *supported: Any) -> None:
    require(value in supported, f"config.json sets {name} to {value}, which is not supported")


def _rotary(settings: Settings, kind: str, older_name: str, default: float) -> Rotary:
    """From `rope_parameters`, or from the settings that it replaced in transformers 5."""
    rope: Settings = {}
    scaling = "default"
    for name in ("rope_parameters", "rope_scaling"):
        own = settings.get(name) or {}
        own = own.get(kind) or own
        rope, scaling = rope | own, own.get("rope_type", own.get("type", scaling))
        _refuse(name, scaling, "default", "llama3")
    share = "partial_rotary_factor"
    _refuse(share, rope.get(share, settings.get(share)), None, 1)
    base = float(rope.get("rope_theta") or settings.get(older_name) or default)
    if scaling == "default":
        return Rotary(base)
    length = "original_max_position_embeddings"
    return StretchedRotary(
        base,
        factor=float(rope["factor"]),
        original_length=rope.get(length) or settings["max_position_embeddings"],
        low_turns=float(rope["low_freq_factor"]),
        high_turns=float(rope["high_freq_factor"]),
    )


def _pattern(settings: Settings, local: list[bool], own: Rotary | None) -> dict[str, Any]:
    """`local` serves where the settings do not list their `layer_types`."""
    kinds = settings.get("layer_types") or [_LOCAL if x else _GLOBAL for x in local]
    require(len(kinds) == len(local), f"config.json must list {len(local)} layer_types")
    for kind in kinds:
        _refuse("layer_types", kind, _LOCAL, _GLOBAL)
    if _LOCAL not in kinds:
        return {}
    require(settings["sliding_window"], "config.json has local layers, but no sliding_window")
    window = LayerOverride(mask=Window(settings["sliding_window"]), positions=own)
    return {"pattern": tuple(window if kind == _LOCAL else LayerOverride() for kind in kinds)}


def _common(settings: Settings, d_k: int) -> dict[str, Any]:
    for name in _MUST_BE_OFF.split():
        _refuse(name, settings.get(name), None, False)
    return {
        "decoder_only": True,
        "layers": settings["num_hidden_layers"],
        "d_model": settings["hidden_size"],
        "d_ff": settings["intermediate_size"],
        "heads": settings["num_attention_heads"],
        "kv_heads": settings.get("num_key_value_heads"),
        "d_k": settings.get("head_dim") or d_k,
        "d_v": settings.get("head_dim") or d_k,
        "dropout": 0.0,
        "gated": True,
        "biases": False,
        "norm": "rms",
        "norm_epsilon": settings.get("rms_norm_eps", 1e-6),
    }


def _like_llama(settings: Settings, d_k: int) -> dict[str, Any]:
    return _common(settings, d_k) | {
        "activation": activation_named(settings.get("hidden_act", "silu")),
        "positions": _rotary(settings, _GLOBAL, "rope_theta", 1e4),
        "pre_norm": True,
        "scale_embeddings": False,
    }


def llama_config(settings: Settings) -> ModelConfig:
    d_k = settings["hidden_size"] // settings["num_attention_heads"]
    return ModelConfig(**_like_llama(settings, d_k))


def qwen3_config(settings: Settings) -> ModelConfig:
    common, first = _like_llama(settings, 128), settings.get("max_window_layers", 28)
    slides = bool(settings.get("use_sliding_window") and settings["sliding_window"])
    pattern = _pattern(settings, [slides and n >= first for n in range(common["layers"])], None)
    return ModelConfig(**common, **pattern, attention=(QKNorm(common["norm_epsilon"]),))


def gemma3_config(settings: Settings) -> ModelConfig:
    common, period = _common(settings, 256), settings.get("sliding_window_pattern", 6)
    local = [(n + 1) % period != 0 for n in range(common["layers"])]
    cap = settings.get("final_logit_softcapping")
    return ModelConfig(
        **common,
        **_pattern(settings, local, _rotary(settings, _LOCAL, "rope_local_base_freq", 1e4)),
        positions=_rotary(settings, _GLOBAL, "rope_theta", 1e6),
        activation=activation_named(settings.get("hidden_activation", "gelu_pytorch_tanh")),
        temperature=settings.get("query_pre_attn_scalar", 256) ** 0.5,
        attention=(QKNorm(common["norm_epsilon"]),),
        wiring=Sandwich(),
        output=Linear() if cap is None else LogitCap(cap),
    )


def llama_weights(read: Read, config: ModelConfig) -> Weights:
    is_gemma = config.wiring == Sandwich()
    norms = {"self_attention_norm": "input", "feed_forward_norm": "post_attention"}
    if is_gemma:
        norms["self_attention_second_norm"] = "post_attention"
        norms["feed_forward_norm"] = "pre_feedforward"
        norms["feed_forward_second_norm"] = "post_feedforward"

    def scale(name: str) -> np.ndarray:  # Gemma stores each less 1
        return read(f"model.{name}.weight") + np.float32(is_gemma)

    def matrix(name: str) -> np.ndarray:
        return read(f"model.{name}_proj.weight").T

    def paired(x: np.ndarray) -> np.ndarray:
        """Their rotation turns i with i + d_k / 2, and ours turns neighbours."""
        require(x.shape[-1] % config.d_k == 0, f"the weights' heads are not {config.d_k} wide")
        return x.reshape(-1, 2, config.d_k // 2).swapaxes(1, 2).reshape(x.shape)

    yield "embedding", read("model.embed_tokens.weight")
    yield "decoder/final_norm/scale", scale("norm")
    for layer in range(config.layers):
        ours, theirs = f"decoder/blocks_{layer}", f"layers.{layer}"
        for name, stored in norms.items():
            yield f"{ours}/{name}/scale", scale(f"{theirs}.{stored}_layernorm")
        for name, stored in {"hidden": "gate", "gate": "up", "out": "down"}.items():
            yield f"{ours}/feed_forward/{name}/kernel", matrix(f"{theirs}.mlp.{stored}")
        ours, theirs = f"{ours}/self_attention", f"{theirs}.self_attn"
        yield f"{ours}/value/kernel", matrix(f"{theirs}.v")
        yield f"{ours}/out/kernel", matrix(f"{theirs}.o")
        for name, stored in {"query": "q", "key": "k"}.items():
            yield f"{ours}/{name}/kernel", paired(matrix(f"{theirs}.{stored}"))
            if config.attention:
                yield f"{ours}/change_0/{name}_scale", paired(scale(f"{theirs}.{stored}_norm"))
