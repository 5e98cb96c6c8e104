"""The attention weights inside any model that is built from these layers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

from attn_research.layers import MultiHeadAttention
from attn_research.layers.attention import Weights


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
