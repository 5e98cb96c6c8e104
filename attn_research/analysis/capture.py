"""The attention weights inside any model that is built from these layers."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn

from attn_research.layers import MultiHeadAttention
from attn_research.layers.kernels.plain import Weights


@contextlib.contextmanager
def capture_attention() -> Iterator[dict[str, Weights]]:
    """Fills a dict, by each layer's path, while a model runs. Under jit, return the dict."""
    found: dict[str, Weights] = {}

    def record(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, MultiHeadAttention) and context.method_name == "__call__":
            inputs = {name: value for name, value in kwargs.items() if name != "train"}
            found["/".join(context.module.path)] = context.module.weights(*args, **inputs)
        return call(*args, **kwargs)

    with nn.intercept_methods(record):
        yield found
