"""What kernels and position schemes share: they are values, and a layer owns their parameters."""

from dataclasses import dataclass

import flax.linen as nn
from jax import Array
from jaxtyping import Float, PRNGKeyArray

Params = dict[str, Float[Array, "..."]]


@dataclass(frozen=True)
class Sizes:
    d_model: int
    heads: int
    d_k: int
    d_v: int
    causal: bool  # whether the mask hides every later key


class Variant:
    """A frozen dataclass of settings with pure methods. It holds no arrays, so none get tied."""

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        """The initial learned parameters, which every other method then receives."""
        return {}


def declare_params(module: nn.Module, name: str, variant: Variant, sizes: Sizes) -> Params:
    """The variant's parameters, stored in `module` under `name` if it has any."""
    return module.param(name, variant.init, sizes) if type(variant).init is not Variant.init else {}
