"""A model's parameters and FLOPs: by formula for the paper's parts, and by tracing for others."""

import dataclasses
import functools
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

from attn_research.core.errors import require
from attn_research.layers import Automatic, Blockwise, Learned, Plain
from attn_research.layers.logs import FLOP_SHARE
from attn_research.layers.model_config import (
    KERNEL_SLOTS,
    ModelConfig,
    for_any_device,
    has_standard_blocks,
    is_standard,
)
from attn_research.layers.params import Params, abstract_params, count_params
from attn_research.layers.tokens import Tokens
from attn_research.layers.transformer import Transformer

_ADD_NO_PARAMETERS = (
    "dropout attention_dropout activation_dropout temperature norm_epsilon "
    "scale_embeddings logit_scale"
)
_OPEN_LOOP = (
    "a part multiplies in a while loop, so its FLOPs cannot be counted, and no comparison would "
    "be fair. Use a scan, or put the loop within `with flop_share(N):` for its most turns"
)


def _has_a_formula(model: ModelConfig) -> bool:
    """Whether it is the paper's model, but for changes that the formulas here allow for."""
    parts = (getattr(model, slot) for slot in (*KERNEL_SLOTS, "positions", "output"))
    reshaped = model.attention or model.pattern or model.kv_heads or model.encoder_layers
    is_plain = not reshaped and not model.extra_heads and model.whole is None
    return is_plain and has_standard_blocks(model) and all(map(is_standard, parts))


def parameter_counts(model: ModelConfig, vocab_size: int) -> tuple[int, int]:
    """Tracing is slow, so models that differ only in depth, d_ff or rates share one trace."""
    if not _has_a_formula(model):
        count, _, positions = _traced_counts(for_any_device(model), vocab_size)
        return count, positions
    plain = {name: getattr(ModelConfig, name) for name in _ADD_NO_PARAMETERS.split()}
    narrow = dataclasses.replace(
        for_any_device(model), layers=1, d_ff=1, activation="relu", **plain
    )
    count, in_a_layer, positions = _traced_counts(narrow, vocab_size)
    inputs = 2 if model.gated else 1
    for_each_unit = (inputs + 1) * model.d_model + inputs * model.biases
    wider = (1 if model.decoder_only else 2) * (model.d_ff - 1) * for_each_unit
    return count - in_a_layer + model.layers * (in_a_layer + wider), positions


@functools.lru_cache(4096)
def _traced_counts(model: ModelConfig, vocab_size: int) -> tuple[int, int, int]:
    params = abstract_params(Transformer(config=model, vocab_size=vocab_size))
    blocks = [params.get(stack, {}).get("blocks_0") for stack in ("encoder", "decoder")]
    count, positions = reported_counts(params, model)
    return count, sum(x.size for x in jax.tree.leaves(blocks)), positions


def reported_counts(params: Params, model: ModelConfig) -> tuple[int, int]:
    """The parameters, and apart from them the paper's own table of positions, but no other."""
    count, positions = count_params(params)
    is_papers = type(model.positions).init is Learned.init
    return (count, positions) if is_papers else (count + positions, 0)


def flops_per_token(model: ModelConfig, vocab_size: int, context: int) -> float:
    """Matrix-product FLOPs, forward and backward, for one target token and one source token."""
    return (papers_flops if _has_a_formula(model) else traced_flops)(model, vocab_size, context)


def papers_flops(config: ModelConfig, vocab_size: int, context: float) -> float:
    """Matrix-product FLOPs, forward and backward, for one target token and one source token.

    `context` is the number of keys that a query is compared with.
    """
    head_width = config.heads * (config.d_k + config.d_v)
    attention = head_width * (2 * config.d_model + context)
    feed_forward = (3 if config.gated else 2) * config.d_model * config.d_ff
    layer = attention + feed_forward if config.decoder_only else 3 * attention + 2 * feed_forward
    return 6.0 * (config.layers * layer + config.d_model * vocab_size)


@functools.lru_cache(4096)
def traced_flops(config: ModelConfig, vocab_size: int, context: int) -> float:
    """Three times the products and convolutions of a forward pass, as the formula has it."""
    model = Transformer(config=with_plain_kernels(config), vocab_size=vocab_size)
    tokens: Any = Tokens(*[jax.ShapeDtypeStruct((1, context), jnp.int32)] * 3)
    forward = jax.make_jaxpr(lambda *inputs: model.init_with_output(jax.random.key(0), *inputs)[0])
    return (
        3 * product_flops(forward(tokens, None if config.decoder_only else tokens).jaxpr) / context
    )


def with_plain_kernels(config: ModelConfig) -> ModelConfig:
    """The same function, without the loops over tiles whose products could not be counted."""
    config = for_any_device(config)
    tiled = (x for x in config.kernel_slots() if type(getattr(config, x)) in (Automatic, Blockwise))
    changes: dict[str, Any] = dict.fromkeys(tiled, Plain()) if config.whole is None else {}
    return dataclasses.replace(config, **changes)


def _jaxprs_in(params: dict[str, Any]) -> list[Jaxpr]:
    """JAX 0.7 does not export `jaxprs_in_params`."""
    values = (x for each in params.values() for x in (each if isinstance(each, tuple) else [each]))
    opened = (x.jaxpr if isinstance(x, ClosedJaxpr) else x for x in values)
    return [x for x in opened if isinstance(x, Jaxpr)]


def product_flops(jaxpr: Any, in_open_loop: bool = False) -> float:
    total = 0.0
    for step in jaxpr.eqns:
        name, size = step.primitive.name, 0
        if name == "dot_general":
            left, ((summed, _), _) = step.invars[0].aval.shape, step.params["dimension_numbers"]
            size = step.outvars[0].aval.size * math.prod(left[axis] for axis in summed)
        elif name == "conv_general_dilated":
            kernel, outputs = step.invars[1].aval, step.params["dimension_numbers"].rhs_spec[0]
            size = step.outvars[0].aval.size * kernel.size // kernel.shape[outputs]
        require(not (size and in_open_loop), _OPEN_LOOP)
        shares = re.findall(rf"{FLOP_SHARE}([0-9.]+)", str(step.source_info.name_stack))
        is_open = in_open_loop or (name == "while" and not shares)
        inner = _jaxprs_in(step.params)
        inside = [product_flops(each, is_open) for each in inner]
        count = 2 * size + (max(inside) if name == "cond" else sum(inside))
        repeats = step.params["length"] if name == "scan" else 1
        total += count * repeats * math.prod(map(float, shares))
    return total
