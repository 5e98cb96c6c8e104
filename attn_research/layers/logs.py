"""What a module hands to training besides its output. Elsewhere these do nothing."""

import collections
import contextlib

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Shaped

from attn_research.layers.attention import LARGEST_LOGIT, Context, Keys, Queries
from attn_research.layers.places import Places

LOGS, LOSSES = "logs", "losses"  # Flax collections
FLOP_SHARE = "flop_share_"
_SAMPLED = 8
Scalars = dict[str, Float[Array, ""]]


def _is_logging(module: nn.Module) -> bool:
    return module.is_mutable_collection(LOGS) and not module.is_initializing()


def log_value(module: nn.Module, name: str, value: ArrayLike) -> None:
    """Logs the mean of `value`, over the layers too, as `part/NAME`.

    Args:
        module: The Flax module that is running.
        name: What to log it as.
        value: Of any shape. No gradient passes through it.

    Examples:
        >>> class Watched(nn.Module):
        ...     def __call__(self, x):
        ...         log_value(self, "size", abs(x))
        ...         return x
        >>> print(Watched().apply({}, jnp.array([-1.0, 3.0]), mutable="logs")[1]["logs"])
        {'part/size': (Array(2., dtype=float32),)}
    """
    _log(module, f"part/{name}", jnp.mean(jnp.asarray(value, jnp.float32)))


def _log(module: nn.Module, name: str, value: Float[Array, "*batch"]) -> None:
    """One number, or one for each row."""
    if _is_logging(module):
        module.sow(LOGS, name, lax.stop_gradient(value))


def log_size(
    module: nn.Module, name: str, x: Float[Array, "batch length d"], places: Places
) -> None:
    """Logs the RMS of each row, without its padding."""
    if _is_logging(module):
        real = places.segments != 0
        square = (jnp.square(x).mean(-1) * real).sum(-1) / real.sum(-1).clip(1)
        _log(module, name, jnp.sqrt(square))


def log_largest_logit(module: nn.Module, q: Queries, k: Keys, context: Context) -> None:
    if _is_logging(module):
        few = context.replace(queries=jax.tree.map(lambda x: _sampled(x, 1), context.queries))
        logits = jnp.where(few.visible(), few.logits(_sampled(q, 2), k), -jnp.inf)
        _log(module, LARGEST_LOGIT, lax.stop_gradient(logits).max())


def add_loss(module: nn.Module, name: str, value: Float[Array, " batch"]) -> None:
    """Adds each row's `value` to the loss of every token that the row predicts, and logs it.

    Args:
        module: The Flax module that is running.
        name: It is logged as `part/NAME`.
        value: One number for each row of the batch.

    Examples:
        >>> class Penalised(nn.Module):
        ...     def __call__(self, x):
        ...         add_loss(self, "size", jnp.square(x).mean((1, 2)))
        ...         return x
        >>> print(Penalised().apply({}, jnp.ones((2, 1, 2)), mutable="losses")[1]["losses"])
        {'size': (Array([1., 1.], dtype=float32),)}
    """
    if module.is_mutable_collection(LOSSES) and not module.is_initializing():
        module.sow(LOSSES, name, value.astype(jnp.float32))


def _sown(model: nn.Module, collection: str) -> dict[str, list[Array]]:
    """Gathers by name what all of a bound model's modules have sown."""
    found: dict[str, list[Array]] = collections.defaultdict(list)
    for path, values in traverse_util.flatten_dict(model.variables.get(collection, {})).items():
        found[path[-1]] += values
    return found


def added_losses(model: nn.Module, weights: Float[Array, "batch length"]) -> Scalars:
    """What `add_loss` was given, summed over the labels."""
    sown = _sown(model, LOSSES)
    return {name: (jnp.stack(rows) * weights.sum(-1)).sum() for name, rows in sown.items()}


def diagnostics(
    model: nn.Module, weights: Float[Array, "batch length"], terms: Scalars
) -> tuple[Scalars, Scalars]:
    """What was logged, and the parts' terms of the loss: the means, and then the peaks."""
    labels = jnp.maximum(weights.sum(), 1)
    shares = weights.sum(-1) / labels  # of the rows
    means, peaks = {f"part/{name}": x / labels for name, x in terms.items()}, {}
    for name, values in _sown(model, LOGS).items():
        each = jnp.stack([(x * shares).sum() if x.ndim else x for x in values])
        if name == LARGEST_LOGIT:
            peaks[name] = each.max()
        else:
            means[name] = each.mean()
    return means, peaks


def flop_share(share: float) -> contextlib.AbstractContextManager[None]:
    """Within it only this share of the products is counted, as for experts that are not chosen.

    Args:
        share: From 0 to 1, or around a `while_loop` its most turns. It changes the count,
            and not what is computed.

    Examples:
        >>> with flop_share(2 / 8):
        ...     y = jnp.ones((2, 2)) @ jnp.ones((2, 2))
    """
    return jax.named_scope(f"{FLOP_SHARE}{share:.12f}")


def _sampled(x: Shaped[Array, "..."], axis: int) -> Shaped[Array, "..."]:
    """A few evenly spaced positions, so that a diagnostic costs next to nothing."""
    stride = -(-x.shape[axis] // _SAMPLED)
    return lax.stop_gradient(lax.slice_in_dim(x, stride - 1, None, stride, axis))
