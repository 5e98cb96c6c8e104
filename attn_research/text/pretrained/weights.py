"""The settings and weights of GPT-2 and T5, under our names."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from attn_research.core.errors import require, unknown
from attn_research.layers import Learned, RelativeBuckets
from attn_research.layers.model_config import ModelConfig

Settings = dict[str, Any]  # a config.json
Read = Callable[[str], np.ndarray]
Weights = Iterator[tuple[str, np.ndarray]]

_ACTIVATIONS: dict[str, Any] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
}
_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "out": "o"}


def activation_named(name: str) -> Any:
    if name not in _ACTIVATIONS:
        raise unknown("activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[name]


def gpt2_config(settings: Settings) -> ModelConfig:
    by_layer = settings.get("scale_attn_by_inverse_layer_idx") or settings.get(
        "add_cross_attention"
    )
    require(not by_layer, "GPT-2 with a scale for each layer or cross-attention is not supported")
    width, heads = settings["n_embd"], settings["n_head"]
    return ModelConfig(
        decoder_only=True,
        layers=settings["n_layer"],
        d_model=width,
        d_ff=settings.get("n_inner") or 4 * width,
        heads=heads,
        d_k=width // heads,
        d_v=width // heads,
        temperature=None if settings.get("scale_attn_weights", True) else 1.0,
        activation=activation_named(settings.get("activation_function", "gelu_new")),
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
        pre_norm=True,
        positions=Learned(settings["n_positions"], scaled=False),
        scale_embeddings=False,
    )


def gpt2_weights(read: Read, config: ModelConfig) -> Weights:
    def pair(ours: str, theirs: str, weight: str = "kernel") -> Weights:
        yield f"decoder/{ours}/{weight}", read(f"{theirs}.weight")
        yield f"decoder/{ours}/bias", read(f"{theirs}.bias")

    yield "embedding", read("wte.weight")
    yield "decoder/position_table/table", read("wpe.weight")
    yield from pair("final_norm", "ln_f", "scale")
    for layer in range(config.layers):
        ours, theirs = f"blocks_{layer}", f"h.{layer}"
        for path, fused in pair(f"{ours}/self_attention/*", f"{theirs}.attn.c_attn"):
            for name, part in zip(("query", "key", "value"), np.split(fused, 3, -1), strict=True):
                yield path.replace("*", name), part
        yield from pair(f"{ours}/self_attention/out", f"{theirs}.attn.c_proj")
        yield from pair(f"{ours}/self_attention_norm", f"{theirs}.ln_1", "scale")
        yield from pair(f"{ours}/feed_forward/hidden", f"{theirs}.mlp.c_fc")
        yield from pair(f"{ours}/feed_forward/out", f"{theirs}.mlp.c_proj")
        yield from pair(f"{ours}/feed_forward_norm", f"{theirs}.ln_2", "scale")


def t5_config(settings: Settings) -> ModelConfig:
    layers, kind = settings["num_layers"], settings.get("feed_forward_proj", "relu")
    in_decoder = settings.get("num_decoder_layers") or layers
    scaled = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    return ModelConfig(
        layers=in_decoder,
        encoder_layers=None if layers == in_decoder else layers,
        d_model=settings["d_model"],
        d_ff=settings["d_ff"],
        heads=settings["num_heads"],
        d_k=settings["d_kv"],
        d_v=settings["d_kv"],
        temperature=1.0,
        activation=activation_named("gelu_new" if kind == "gated-gelu" else kind.split("-")[-1]),
        gated=kind.startswith("gated-"),
        biases=False,
        norm="rms",
        norm_epsilon=settings.get("layer_norm_epsilon", 1e-6),
        pre_norm=True,
        positions=RelativeBuckets(
            settings.get("relative_attention_num_buckets", 32),
            settings.get("relative_attention_max_distance", 128),
        ),
        scale_embeddings=False,
        logit_scale=settings["d_model"] ** -0.5 if scaled else 1.0,
    )


def t5_weights(read: Read, config: ModelConfig) -> Weights:
    inner = {"hidden": "wi_0", "gate": "wi_1"} if config.gated else {"hidden": "wi"}
    own = ("self_attention", "SelfAttention", _PROJECTIONS)
    cross = ("cross_attention", "EncDecAttention", _PROJECTIONS)
    feed_forward = ("feed_forward", "DenseReluDense", inner | {"out": "wo"})
    yield "embedding", read("shared.weight")
    for stack, sublayers in (("encoder", [own]), ("decoder", [own, cross])):
        table = read(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
        both_ways = table.reshape(2, -1, config.heads)
        yield f"{stack}/position_table/table", both_ways if stack == "encoder" else table
        yield f"{stack}/final_norm/scale", read(f"{stack}.final_layer_norm.weight")
        for layer in range(config.depths[stack]):
            for index, (name, module, matrices) in enumerate([*sublayers, feed_forward]):
                ours, theirs = (
                    f"{stack}/blocks_{layer}/{name}",
                    f"{stack}.block.{layer}.layer.{index}",
                )
                yield f"{ours}_norm/scale", read(f"{theirs}.layer_norm.weight")
                for matrix, stored in matrices.items():
                    yield f"{ours}/{matrix}/kernel", read(f"{theirs}.{module}.{stored}.weight").T
