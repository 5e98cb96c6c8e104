"""What an input or a head does to a model's output, whatever the attention on it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array
from jaxtyping import Float

from attn_research.analysis.inspection import attention_of
from attn_research.analysis.reading import teacher_forced
from attn_research.core.errors import require
from attn_research.layers import Decoder, Encoder
from attn_research.layers.loss import cross_entropy
from attn_research.text.decoding.text_model import TextModel
from attn_research.training.mesh import products_in

Input = Float[Array, "length features"]
Score = Callable[[Input], Float[Array, ""]]
_ROWS = 32  # scored at a time


def gradient_saliency(score: Score, x: Input) -> Float[Array, " length"]:
    """The norm of the score's gradient at each position.

    Args:
        score: From x to one number, as `input_scorer` gives.
        x: `[length, features]`.

    Examples:
        >>> print(gradient_saliency(lambda x: 3 * x[1, 0], jnp.ones((2, 2))))
        [0. 3.]
    """
    return jnp.linalg.norm(jax.grad(score)(x), axis=-1)


def occlusion(score: Score, x: Input, *, baseline: float | Array = 0.0) -> Float[Array, " length"]:
    """How far the score falls when each position in turn is replaced by `baseline`.

    Args:
        score: From x to one number, as `input_scorer` gives.
        x: `[length, features]`.
        baseline: A number, or one position's features.

    Examples:
        >>> print(occlusion(lambda x: 3 * x[1, 0], jnp.ones((2, 2))))
        [0. 3.]
    """
    x = jnp.asarray(x)
    return score(x) - jax.lax.map(lambda n: score(x.at[n].set(baseline)), jnp.arange(len(x)))


def input_scorer(model: TextModel, text: str, *, output: str | None = None) -> tuple[Score, Input]:
    """The output's log-probability as a function of the input's embeddings, and those.

    The input is the source, or for a decoder-only model all that it reads.

    Args:
        model: From `load_run` or `load_pretrained`.
        text: The source, or a language model's text.
        output: The translation to score. By default, the model's own.

    Examples:
        >>> score, x = input_scorer(load_run("runs/base"), "The dog.", output="Der Hund.")
        >>> jax.eval_shape(score, x).shape
        ()
    """
    batch = teacher_forced(model, [text], None if output is None else [output])
    stack, tokens = (Decoder, batch.target) if batch.source is None else (Encoder, batch.source)
    variables = {"params": model.params}

    def score(x: Input) -> Float[Array, ""]:
        def swap(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, stack) and context.method_name == "__call__":
                args = (x[None], *args[1:])
            return call(*args, **kwargs)

        with products_in(model.model.dtype), nn.intercept_methods(swap):
            logits = model.model.bind(variables)(batch.target, batch.source)
        return -(cross_entropy(logits, batch.labels)[1] * batch.weights).sum()

    return score, model.model.bind(variables)._embed(tokens)[0]


def head_importance(
    model: TextModel, texts: Sequence[str], *, outputs: Sequence[str] | None = None
) -> dict[str, Float[np.ndarray, " heads"]]:
    """By each attention's path: the change in perplexity when one head's output is set to zero.

    Args:
        model: From `load_run` or `load_pretrained`.
        texts: The sources, or a language model's texts.
        outputs: The translations to score. By default, the model's own.

    Examples:
        >>> found = head_importance(load_run("runs/base"), ["The dog."], outputs=["Der Hund."])
        >>> min(found)
        'decoder/blocks_0/cross_attention'
    """
    whole, engine = teacher_forced(model, texts, outputs), model.engine
    require(whole.weights.any(), "the texts have no token to predict")
    rows = min(_ROWS, len(texts)) * model.layout.row_shards
    whole = jax.tree.map(lambda x: np.pad(x, [(0, -len(x) % rows), (0, 0)]), whole)
    batches = [
        jax.tree.map(lambda x, n=n: x[n : n + rows], whole) for n in range(0, len(texts), rows)
    ]
    flat = traverse_util.flatten_dict(model.params, sep="/")
    layers = jax.eval_shape(functools.partial(attention_of, model), model.params, batches[0])
    require(bool(layers), "the model has no attention heads")

    def perplexity(changed: dict[str, Array]) -> float:
        params = traverse_util.unflatten_dict(flat | changed, sep="/")
        return math.exp(sum(engine.losses(params, x).sum() for x in batches) / whole.weights.sum())

    def without_each(path: str, heads: int) -> Float[np.ndarray, " heads"]:
        owner = np.repeat(np.arange(heads), len(flat[path]) // heads)[:, None]
        return np.array([perplexity({path: flat[path] * (owner != n)}) for n in range(heads)])

    before = perplexity({})
    return {
        path: without_each(f"{path}/out/kernel", weights.shape[1]) - before
        for path, weights in layers.items()
    }
