"""Kernels, position schemes and changes to attention are values: a layer owns their parameters."""

from dataclasses import dataclass

import flax.linen as nn
from jax import Array
from jaxtyping import Float, PRNGKeyArray

Params = dict[str, Float[Array, "..."]]


@dataclass(frozen=True)
class Sizes:
    """What a kernel, a position scheme or a change to attention is told in `init`.

    Args:
        d_model: The width of the residual stream.
        heads: How many there are.
        d_k: The width of a head's queries and keys.
        d_v: The width of a head's values.
        causal: Whether the mask hides every later key.
        kv_heads: How many heads the keys and values have. None is `heads`.

    Examples:
        >>> sizes = Sizes(d_model=16, heads=2, d_k=4, d_v=4, causal=True)
        >>> Sinks().init(jax.random.key(0), sizes)["sinks"].shape
        (2,)
    """

    d_model: int
    heads: int
    d_k: int
    d_v: int
    causal: bool
    kv_heads: int | None = None


class Learnable:
    """A frozen dataclass of settings with pure methods. It holds no arrays, so none get tied."""

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        """The initial learned parameters, which every other method then receives."""
        return {}


def declare_params(module: nn.Module, name: str, part: Learnable, sizes: Sizes) -> Params:
    """The part's parameters, stored in `module` under `name` if it has any."""
    return {} if type(part).init is Learnable.init else module.param(name, part.init, sizes)
