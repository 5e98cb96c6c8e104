"""Whether a model can see the tokens that it should predict.

Each row of a batch is cut somewhere, and every token from the cut on is changed. The predictions
before the cut must stay. A leak from position j to an earlier i shows at any cut in (i, j].
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from attn_research.core.errors import UserError, counted
from attn_research.layers import Block
from attn_research.layers.tokens import Batch
from attn_research.layers.transformer import Transformer
from attn_research.training.workload import Params

Losses = Callable[[Batch], Float[Any, "rows length"]]
_MOST_TOKENS = 2**17  # that a check reads; it has room for every cut of up to 362 positions
_FEWEST_CUTS = 32


class Leak(UserError):
    """A model's predictions depend on later tokens, so its scores mean nothing."""


def check_causal(
    model: Transformer, params: Params, batch: Batch, losses: Losses, seed: int = 0
) -> str:
    """Raises `Leak`, or says what was checked. `losses` gives each token's, with these weights."""
    random, (rows, length) = np.random.default_rng(seed), batch.labels.shape
    filled = int((batch.target.segments > 0).sum(1).max())
    cuts = _cuts(filled, max(_FEWEST_CUTS, _MOST_TOKENS // length), random)
    batch = _without_short_rows(batch, filled)
    expected, tolerance = np.asarray(losses(batch)), _tolerance(model)
    for first in range(0, len(cuts), rows):
        before = np.arange(length) < np.resize(cuts[first : first + rows], rows)[:, None]
        changed = _changed(batch, ~before, model.vocab_size, random)
        scored = before & (batch.weights > 0)
        moved = np.abs(np.where(scored, np.asarray(losses(changed)) - expected, 0))
        if (largest := np.nan_to_num(moved, nan=np.inf).max()) > tolerance:
            row, position = np.unravel_index(np.nan_to_num(moved, nan=np.inf).argmax(), moved.shape)
            place = _first_to_leak(model, params, batch, changed, before)
            raise Leak(
                f"leak from the future, first in {place}: changing the tokens from position "
                f"{before[row].sum()} on, in rows of {length}, moves the loss at position "
                f"{position} by {largest:.2g}"
            )
    which = "every position" if len(cuts) == filled - 1 else counted(len(cuts), "position")
    return (
        f"{counted(model.config.layers, 'layer')} and {counted(rows, 'row')} of {filled} tokens, "
        f"cut at {which}"
    )


def _tolerance(model: Transformer) -> float:
    """In nats. Most causal models give the same bits; one that sorts or scatters may round."""
    return 1e-4 if model.dtype == jnp.float32 else 5e-2


def _cuts(length: int, most: int, random: np.random.Generator) -> Int[np.ndarray, " cuts"]:
    """All of them, or else the ends, those beside powers of two, and others at random."""
    edges = {1, length - 1, *(2**n + step for n in range(1, 31) for step in (-1, 0, 1))}
    others = random.permutation(np.arange(1, length)).tolist()
    return np.array(sorted(others, key=lambda cut: cut not in edges)[:most], int)


def _without_short_rows(batch: Batch, filled: int) -> Batch:
    """The fullest rows take the places of the others, so that any row can take any cut."""
    full = np.flatnonzero((batch.target.segments > 0).sum(1) == filled)
    return jax.tree.map(lambda x: x[np.resize(full, len(x))], batch)


def _changed(
    batch: Batch, where: Bool[np.ndarray, "rows length"], vocab_size: int, random: Any
) -> Batch:
    """The new tokens come from the batch itself, as a leak may ignore tokens that it never met."""
    ids, real = batch.target.ids, batch.target.segments > 0
    drawn = random.choice(ids[real], ids.shape)
    drawn = np.where(drawn == ids, (ids + 1) % vocab_size, drawn)
    return batch.replace(target=batch.target.replace(ids=np.where(where & real, drawn, ids)))


def _first_to_leak(
    model: Transformer,
    params: Params,
    batch: Batch,
    changed: Batch,
    before: Bool[np.ndarray, "rows length"],
) -> str:
    def streams(params: Params, batch: Batch) -> list[Array]:
        """What enters the decoder's first layer, and what leaves each."""
        found: list[Array] = []

        def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result, module = call(*args, **kwargs), context.module
            is_layer = isinstance(module, Block) and context.method_name == "__call__"
            if is_layer and module.path[0] == "decoder":
                found.extend([result] if found else [args[0], result])
            return result

        with nn.intercept_methods(watch):
            model.apply({"params": params}, batch.target, batch.source)
        return found

    @jax.jit
    def moves(params: Params, batch: Batch, changed: Batch) -> list[Array]:
        pairs = zip(streams(params, batch), streams(params, changed), strict=True)
        return [jnp.where(before[..., None], abs(a - b), 0).max() / a.std() for a, b in pairs]

    sizes = np.nan_to_num(np.array(moves(params, batch, changed)), nan=np.inf)
    if not (leaking := np.flatnonzero(sizes > _tolerance(model) / 10)).size:
        return "the final norm or the output" if len(sizes) else "the model"
    layer, layers = leaking[0], len(sizes) - 1
    return f"layer {layer} of the decoder's {layers}" if layer else "the embeddings or positions"
