"""The paper's encoder-decoder as `transformers`' Marian."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from attn_research.layers.model_config import ModelConfig
from attn_research.text.data.tokenizer import BOS
from attn_research.tools.export.fit import Rule, check_fit, even_heads, free, network
from attn_research.tools.export.source import Tree, Weight

_EPSILON = 1e-5  # of Marian's norms, which no setting changes
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
_SUBLAYERS = {  # the prefix of its matrices, their names, its norm, and those that read the stream
    "self_attention": ("self_attn.", _PROJECTIONS, "self_attn", ("query", "key", "value")),
    "cross_attention": ("encoder_attn.", _PROJECTIONS, "encoder_attn", ("query",)),
    "feed_forward": ("", {"hidden": "fc1", "out": "fc2"}, "final", ("hidden",)),
}


def settings(config: ModelConfig, activation: str) -> dict[str, Any]:
    epsilon = Rule(f"at most {_EPSILON}", lambda value: value <= _EPSILON)
    rules = free("encoder_layers biases") | even_heads(config)
    rules |= {"norm_epsilon": epsilon, "feed_forward": network(False)}
    check_fit(config, "transformers' Marian", rules)
    return {
        "model_type": "marian",
        "architectures": ["MarianMTModel"],
        "is_encoder_decoder": True,
        "d_model": config.d_model,
        **{f"{stack}_layers": depth for stack, depth in config.depths.items()},
        **{f"{stack}_ffn_dim": config.d_ff for stack in config.depths},
        **{f"{stack}_attention_heads": config.heads for stack in config.depths},
        "activation_function": activation,
        "dropout": config.dropout,
        "activation_dropout": config.activation_dropout,
        "scale_embedding": config.scale_embeddings,
        "decoder_start_token_id": BOS,
        "forced_eos_token_id": None,
    }


def weights(config: ModelConfig, params: Tree) -> Iterator[tuple[str, Weight]]:
    # Marian's sinusoids have all sines first, so the features are put in that order. A table of
    # ours would load too, but `save_pretrained` would drop it.
    order = np.r_[0 : config.d_model : 2, 1 : config.d_model : 2]
    embedding = params["embedding"][:, order]
    yield "model.shared.weight", embedding
    yield "final_logits_bias", np.zeros((1, len(embedding)), np.float32)
    if not config.tie_output:
        yield "model.encoder.embed_tokens.weight", embedding
        yield "model.decoder.embed_tokens.weight", embedding
        yield "lm_head.weight", params["output"][:, order]
    for stack in config.depths:
        yield from _stack(config, stack, params[stack], order)


def _stack(
    config: ModelConfig, stack: str, params: Tree, order: np.ndarray
) -> Iterator[tuple[str, Weight]]:
    blocks = [params[f"blocks_{layer}"] for layer in range(config.depths[stack])]
    sublayers = [
        (n, name) for n, block in enumerate(blocks) for name in _SUBLAYERS if name in block
    ]
    # A norm with Marian's epsilon is ours on an input this much larger. So the stream is
    # enlarged, from the first norm to the last; before the first it holds the fixed sinusoids.
    larger = math.sqrt(_EPSILON / config.norm_epsilon)
    last = config.logit_scale if stack == "decoder" else 1.0
    sizes = [1.0, *[larger] * (len(sublayers) - 1), last]
    for (layer, name), before, after in zip(sublayers, sizes, sizes[1:], strict=False):
        prefix, matrices, norm_name, readers = _SUBLAYERS[name]
        path = f"model.{stack}.layers.{layer}"
        for ours, theirs in matrices.items():
            dense = blocks[layer][name][ours]
            weight = dense["kernel"].T
            bias = dense.get("bias", np.zeros(len(weight), np.float32))
            if ours == "out":
                weight, bias = weight[order] * before, bias[order] * before
            else:
                weight = weight[:, order] / (before if ours in readers else 1.0)
            yield f"{path}.{prefix}{theirs}.weight", weight
            yield f"{path}.{prefix}{theirs}.bias", bias
        norm = blocks[layer][f"{name}_norm"]
        shift = norm.get("bias", np.zeros_like(norm["scale"]))
        yield f"{path}.{norm_name}_layer_norm.weight", norm["scale"][order] * after
        yield f"{path}.{norm_name}_layer_norm.bias", shift[order] * after
