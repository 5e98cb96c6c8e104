"""Making and counting a model's parameters."""

import zlib
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from attn_research.layers.model_config import ModelConfig, Xavier
from attn_research.layers.tokens import Tokens
from attn_research.layers.transformer import Transformer

Params = dict[str, Any]


def init_params(model: Transformer, key: PRNGKeyArray) -> Params:
    """Flax derives each key from the parameter's path, so rows agree wherever shapes do."""
    tokens = Tokens(*[jax.ShapeDtypeStruct((1, 1), "int32")] * 3)
    config = model.config
    params = model.lazy_init(key, tokens, None if config.decoder_only else tokens)["params"]
    return initialised(params, config, key)


def initialised(params: Params, config: ModelConfig, key: PRNGKeyArray) -> Params:
    """What the config's `initialisation` makes of the weights that the modules drew."""
    if (part := config.initialisation) == Xavier():  # which needs no key for each parameter
        return params

    def initial(where: Any, usual: jax.Array) -> jax.Array:
        path = jax.tree_util.keystr(where, simple=True, separator="/")
        own = jax.random.fold_in(key, zlib.crc32(path.encode()))
        if (value := part.initial(path, usual, own, config)).shape != usual.shape:
            raise ValueError(f"{part} gives {path} the shape {value.shape}, not {usual.shape}")
        return value.astype(usual.dtype)

    return jax.tree.map_with_path(initial, params)


def abstract_params(model: Transformer) -> Params:
    tokens = Tokens.padded([[0]])
    source = None if model.config.decoder_only else tokens
    return jax.eval_shape(lambda: model.init(jax.random.key(0), tokens, source))["params"]


def count_params(params: Params) -> tuple[int, int]:
    """The parameters as Table 3 counts them, and apart from them those of the position scheme.

    The size of a learned table follows the longest input allowed, which the paper does not give.
    """
    stacks = (params.get(name, {}) for name in ("encoder", "decoder"))
    positions = sum(x.size for x in jax.tree.leaves([s.get("position_table") for s in stacks]))
    return sum(x.size for x in jax.tree.leaves(params)) - positions, positions
