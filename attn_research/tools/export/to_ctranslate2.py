"""An encoder-decoder in CTranslate2's format."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from attn_research.layers import Learned, Sinusoidal, sinusoids
from attn_research.layers.model_config import ModelConfig
from attn_research.parts import LayerNorm, PostNorm, PreNorm, RMSNorm
from attn_research.text.tasks import Translation
from attn_research.tools.export.fit import Rule, check_fit, even_heads, free, network, one_of
from attn_research.tools.export.source import Exported, Tree, Weight, Write

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH"}


def convert(source: Exported) -> Write:
    source.check_task("CTranslate2", Translation)
    pieces = source.tokenizer.pieces(range(source.tokenizer.vocab_size))
    spec = specification(source.config.model, source.params, pieces, source.longest)
    spec.config.add_source_eos = True

    def write(folder: Path) -> None:
        spec.save(str(folder))
        (folder / "tokenizer.model").write_bytes(source.tokenizer.model)

    return write


def specification(config: ModelConfig, params: Tree, pieces: Sequence[str], longest: int) -> Any:
    """CTranslate2's `TransformerSpec`, in float32 and ready to save."""
    rules = free("encoder_layers biases norm_epsilon") | even_heads(config)
    rules |= {
        "feed_forward": network(False, True),
        "normaliser": one_of(LayerNorm(), RMSNorm()),
        "wiring": one_of(PostNorm(), PreNorm()),
        "positions": Rule("Sinusoidal or Learned", _is_table),
    }
    check_fit(config, "CTranslate2", rules)
    from ctranslate2 import specs

    spec = specs.TransformerSpec.from_config(
        (config.depths["encoder"], config.layers),
        config.heads,
        pre_norm=config.pre_norm,
        activation=specs.Activation[_ACTIVATIONS[config.activation]],
        ffn_glu=config.gated,
        rms_norm=config.norm == "rms",
    )
    spec.config.layer_norm_epsilon = config.norm_epsilon
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = params["embedding"]
    output = params["embedding" if config.tie_output else "output"]
    spec.decoder.projection.weight = output * np.float32(config.logit_scale)
    for name in config.depths:
        stack = getattr(spec, name)
        stack.scale_embeddings = config.scale_embeddings
        stack.position_encodings.encodings = _positions(config, params[name], longest)
        if config.pre_norm:
            _fill_norm(stack.layer_norm, params[name]["final_norm"])
        for number, layer in enumerate(stack.layer):
            _fill_layer(layer, params[name][f"blocks_{number}"])
    spec.register_source_vocabulary(list(pieces))
    spec.register_target_vocabulary(list(pieces))
    spec.validate()
    spec.optimize()
    return spec


def _is_table(positions: Any) -> bool:
    if type(positions) is Learned:
        return positions == Learned(positions.max_length, positions.scaled)
    return positions == Sinusoidal()


def _positions(config: ModelConfig, stack: Tree, longest: int) -> Weight:
    if isinstance(config.positions, Learned):
        scale = math.sqrt(config.d_model) if config.positions.scaled else 1.0
        return stack["position_table"]["table"] * np.float32(scale)
    return np.asarray(sinusoids(jnp.arange(longest)[None], config.d_model))[0]


def _fill_layer(spec: Any, block: Tree) -> None:
    def fill(name: str, part: Any, linears: Sequence[Any], *fused: str) -> None:
        for linear, names in zip(linears, fused, strict=True):
            _fill_linear(linear, [block[name][each] for each in names.split()])
        _fill_norm(part.layer_norm, block[f"{name}_norm"])

    own, ffn = spec.self_attention, spec.ffn
    fill("self_attention", own, own.linear, "query key value", "out")
    if "cross_attention" in block:
        fill("cross_attention", spec.attention, spec.attention.linear, "query", "key value", "out")
    fill("feed_forward", ffn, [ffn.linear_0, ffn.linear_1], "hidden", "out")
    if "gate" in block["feed_forward"]:
        _fill_linear(ffn.linear_0_noact, [block["feed_forward"]["gate"]])


def _fill_linear(spec: Any, fused: Sequence[Tree]) -> None:
    spec.weight = np.concatenate([dense["kernel"].T for dense in fused])
    if "bias" in fused[0]:
        spec.bias = np.concatenate([dense["bias"] for dense in fused])


def _fill_norm(spec: Any, norm: Tree) -> None:
    spec.gamma = norm["scale"]
    if hasattr(spec, "beta"):  # without one, CTranslate2 takes the norm for an RMSNorm
        spec.beta = norm.get("bias", np.zeros_like(norm["scale"]))
