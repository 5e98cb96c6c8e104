"""A decoder-only model as `transformers`' Llama, or with QKNorm as its Qwen3."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from attn_research.layers import Rotary
from attn_research.layers.model_config import ModelConfig
from attn_research.layers.positions import StretchedRotary
from attn_research.parts import PreNorm, QKNorm, RMSNorm
from attn_research.tools.export.fit import Rule, check_fit, free, network, one_of
from attn_research.tools.export.source import Tree, Weight

_NORMS = {"self_attention_norm": "input", "feed_forward_norm": "post_attention"}
_FEED_FORWARD = {"hidden": "gate", "gate": "up", "out": "down"}


def settings(config: ModelConfig, activation: str) -> dict[str, Any]:
    qk_norm = QKNorm(config.norm_epsilon)
    rules = free("decoder_only d_k kv_heads norm_epsilon") | {
        "d_v": Rule(f"d_k = {config.d_k}", lambda value: value == config.d_k),
        "feed_forward": network(True),
        "biases": one_of(False),
        "normaliser": one_of(RMSNorm()),
        "wiring": one_of(PreNorm()),
        "positions": Rule(
            "Rotary or StretchedRotary", lambda x: type(x) in (Rotary, StretchedRotary)
        ),
        "attention": Rule(f"[] or [{qk_norm}]", lambda value: value in ((), (qk_norm,))),
    }
    if not config.attention:
        rules["heads"] = Rule("a divisor of d_model", lambda value: config.d_model % value == 0)
    name = "Qwen3" if qk_norm in config.attention else "Llama"
    check_fit(config, f"transformers' {name}", rules)
    return {
        "model_type": name.lower(),
        "architectures": [f"{name}ForCausalLM"],
        "num_hidden_layers": config.layers,
        "hidden_size": config.d_model,
        "intermediate_size": config.d_ff,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads or config.heads,
        "head_dim": config.d_k,
        "hidden_act": activation,
        "rms_norm_eps": config.norm_epsilon,
        **_rope(config.positions),
    }


def _rope(positions: Any) -> dict[str, Any]:
    """Under the names that `transformers` 4 and 5 both read."""
    if type(positions) is Rotary:
        return {"rope_theta": positions.base}
    scaling = {
        "rope_type": "llama3",
        "factor": positions.factor,
        "original_max_position_embeddings": positions.original_length,
        "low_freq_factor": positions.low_turns,
        "high_freq_factor": positions.high_turns,
    }
    return {"rope_theta": positions.base, "rope_scaling": scaling}


def weights(config: ModelConfig, params: Tree) -> Iterator[tuple[str, Weight]]:
    def halved(x: Weight) -> Weight:
        """Our rotation turns neighbours, and theirs turns i with i + d_k / 2."""
        return x.reshape(-1, config.d_k // 2, 2).swapaxes(1, 2).reshape(x.shape)

    # Llama does not scale its embeddings. They are stored scaled, and where they also project
    # the output, the last norm undoes that.
    scale = math.sqrt(config.d_model) if config.scale_embeddings else 1.0
    last = config.logit_scale / (scale if config.tie_output else 1.0)
    yield "model.embed_tokens.weight", params["embedding"] * np.float32(scale)
    yield "model.norm.weight", params["decoder"]["final_norm"]["scale"] * np.float32(last)
    if not config.tie_output:
        yield "lm_head.weight", params["output"]
    for layer in range(config.layers):
        block, path = params["decoder"][f"blocks_{layer}"], f"model.layers.{layer}"
        for ours, theirs in _NORMS.items():
            yield f"{path}.{theirs}_layernorm.weight", block[ours]["scale"]
        for ours, theirs in _FEED_FORWARD.items():
            yield f"{path}.mlp.{theirs}_proj.weight", block["feed_forward"][ours]["kernel"].T
        attention, path = block["self_attention"], f"{path}.self_attn"
        yield f"{path}.v_proj.weight", attention["value"]["kernel"].T
        yield f"{path}.o_proj.weight", attention["out"]["kernel"].T
        for ours, theirs in {"query": "q", "key": "k"}.items():
            yield f"{path}.{theirs}_proj.weight", halved(attention[ours]["kernel"]).T
            if config.attention:
                yield f"{path}.{theirs}_norm.weight", halved(attention["change_0"][f"{ours}_scale"])
