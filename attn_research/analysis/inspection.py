"""The attention weights inside a model: of any call, and of every head on one text."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float

from attn_research.analysis.reading import teacher_forced
from attn_research.analysis.view import AttentionMaps, View
from attn_research.core.errors import log, require
from attn_research.layers import MultiHeadAttention
from attn_research.layers.attention import Weights
from attn_research.layers.params import Params
from attn_research.layers.tokens import Batch
from attn_research.text.decoding.text_model import TextModel
from attn_research.training.mesh import products_in


@contextlib.contextmanager
def capture_attention() -> Iterator[dict[str, Weights]]:
    """Fills a dict, by each layer's path, while a model runs. Under jit, return the dict.

    Examples:
        >>> attention = MultiHeadAttention(d_model=8, heads=2, d_k=4, d_v=4)
        >>> def weights(x):
        ...     with capture_attention() as found:
        ...         attention.init(jax.random.key(0), x)
        ...     return found
        >>> jax.eval_shape(weights, jnp.ones((1, 5, 8)))[""].shape  # the outermost module's path
        (1, 2, 5, 5)
    """
    found: dict[str, Weights] = {}

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, MultiHeadAttention) and context.method_name == "attend":
            given = dict(zip(("x", "places", "source"), args, strict=False)) | kwargs
            x, places, source = given["x"], given["places"], given["source"]
            if len(x) == len(source.keys):  # and not beams that share a source
                found["/".join(layer.path)] = layer._weights(x, places, source)
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        yield found


MAX_TOKENS = 256
_KINDS = {  # the stack, the sublayer, and the stack that has the keys
    "cross": ("decoder", "cross_attention", "encoder"),
    "encoder": ("encoder", "self_attention", "encoder"),
    "decoder": ("decoder", "self_attention", "decoder"),
}


@dataclass(frozen=True)
class Inspection(AttentionMaps):
    """What `inspect` found. A notebook shows it as a `View`.

    Args:
        name: Its title in a view.
        weights: By kind ("cross", "encoder" or "decoder"), `[layers, heads, queries, keys]`. They
            are NaN for a layer, or a head, that has none.
        queries: By kind, their tokens. A translator's query is the token that it writes.
        keys: By kind, their tokens.

    Examples:
        >>> words = {"decoder": ["a", "b"]}
        >>> seen = Inspection("mine", {"decoder": np.eye(2)[None, None]}, words, words)
        >>> print(mean_distance(seen.weights["decoder"]))
        [[0.]]
    """

    def _repr_html_(self) -> str:
        return View(self)._repr_html_()


def attention_of(model: TextModel, params: Params, batch: Batch) -> dict[str, jax.Array]:
    module = model.model.clone(remat=False)  # out of which nothing could be captured
    with products_in(module.dtype), capture_attention() as found:
        module.apply({"params": params}, batch.target, batch.source, method="features")
    return found


def inspect(
    model: TextModel, text: str, *, output: str | None = None, name: str = ""
) -> Inspection:
    """Every head's attention on one text.

    Args:
        model: From `load_run` or `load_pretrained`.
        text: Of at most 256 tokens.
        output: What a translation model reads as its translation. By default, its own.
        name: Its title in a view.

    Examples:
        >>> seen = inspect(load_run("runs/base"), "The dog.", output="Der Hund.")
        >>> list(seen.weights)
        ['cross', 'encoder', 'decoder']
    """
    count = len(model.encode([text])[0])
    require(count <= MAX_TOKENS, f"the text has {count} tokens; inspection takes {MAX_TOKENS}")
    batch = teacher_forced(model, [text], None if output is None else [output])

    found = jax.device_get(jax.jit(functools.partial(attention_of, model))(model.params, batch))
    config, weights = model.model.config, {}
    lengths = {"decoder": batch.target.ids.shape[1]}
    lengths |= {} if batch.source is None else {"encoder": batch.source.ids.shape[1]}
    for kind, (stack, module, keys) in _KINDS.items():
        if keys in lengths:
            paths = [f"{stack}/blocks_{n}/{module}/" for n in range(config.depths[stack])]
            weights[kind] = by_layer(found, paths, (lengths[stack], lengths[keys]))
            if without := np.flatnonzero(np.isnan(weights[kind]).all((1, 2, 3))).tolist():
                who = name or "the model"
                log.warning("%s has no %s attention weights in layers %s", who, kind, without)
    pieces = model.vocabulary.pieces
    source = [] if batch.source is None else pieces(batch.source.ids[0].tolist())
    read = pieces(batch.target.ids[0].tolist())
    written = pieces(batch.labels[0].tolist()) if model.translates else read
    queries = {kind: source if kind == "encoder" else written for kind in weights}
    return Inspection(
        name, weights, queries, {k: read if k == "decoder" else source for k in weights}
    )


def by_layer(
    found: dict[str, np.ndarray], paths: list[str], shape: tuple[int, int]
) -> Float[np.ndarray, "layers heads queries keys"]:
    """A mixer may hold no attention over the text's tokens, or several, whose heads are joined."""
    maps = {f"{path}/": x[0] for path, x in found.items() if len(x) == 1 and x.shape[2:] == shape}
    layers = [
        [head for inner, heads in maps.items() if inner.startswith(path) for head in heads]
        for path in paths
    ]
    weights = np.full((len(layers), max(1, *map(len, layers)), *shape), np.nan, np.float32)
    for layer, heads in enumerate(layers):
        weights[layer, : len(heads)] = np.reshape(heads, (-1, *shape))
    return weights
