"""Optimisers. Each is scaled so that a rate which suits Adam is a fair start for it."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from optax.contrib import MuonDimensionNumbers

from attn_research.core.errors import UserError, log
from attn_research.training.optimizer import Adam, Optimizer, OptimizerConfig, decay_stages

_ADAMS_RMS = 0.2  # the usual size of Adam's update, before the rate (Liu et al. 2025)
_NO_MATRIX = re.compile(r"^output$|position_table|(^|[/_])(embedding|table|bias|scale|taps)$")
_WIDEST_BASIS = 10_000  # as in SOAP's own code


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


@dataclass(frozen=True)
class Muon(Optimizer):
    """Jordan et al. 2024: orthogonalised momentum for the layers' matrices, and Adam for the rest.

    Its updates are scaled to an RMS of 0.2 (Liu et al. 2025), so that the two share one rate.
    A `kernel` with more than two axes is folded into the squarest matrix. An array of another name
    is a stack of matrices if its last two sides are over 4, unless its name ends in `embedding`,
    `table`, `bias`, `scale` or `taps`. A notice says how each of those two kinds was read.

    Args:
        momentum: The decay of the mean gradient.
        only_kernels: Whether all but the 2-D weights named `kernel` are left to Adam.

    Examples:
        >>> config = OptimizerConfig(method=Muon(), weight_decay=0.1)
    """

    momentum: float = 0.95
    only_kernels: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, not {self.momentum}")

    def build(self, rate: optax.Schedule, config: OptimizerConfig) -> optax.GradientTransformation:
        def label(path: Any, x: Array) -> str:
            return "adam" if self._axes(path, x) is None else "muon"

        muon = optax.contrib.muon(
            rate,
            beta=self.momentum,
            weight_decay=config.weight_decay,
            consistent_rms=_ADAMS_RMS,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, self._axes),
        )
        both = {"muon": muon, "adam": optax.chain(*Adam().build(rate, config))}
        return optax.partition(both, functools.partial(jax.tree.map_with_path, label))

    def _axes(self, path: Any, x: Array) -> MuonDimensionNumbers | None:
        """Which axes are a matrix's inputs, and which its outputs. None leaves it to Adam."""
        name, axes, is_kernel = _name(path), tuple(range(x.ndim)), _name(path[-1:]) == "kernel"
        if is_kernel and x.ndim == 2:
            return MuonDimensionNumbers(0, 1)
        if self.only_kernels or x.ndim < 2 or _NO_MATRIX.search(name):
            return None
        if is_kernel:
            cut = min(axes[1:], key=lambda n: math.prod(x.shape[:n]) + math.prod(x.shape[n:]))
            inputs, outputs = axes[:cut], axes[cut:]
        elif min(x.shape[-2:]) > 4:
            inputs, outputs = axes[-2:-1], axes[-1:]
        else:
            return None
        sides = (math.prod(x.shape[n] for n in each) for each in (inputs, outputs))
        _say_how_it_is_read(re.sub(r"blocks_\d+", "blocks_*", name), *sides)
        return MuonDimensionNumbers(inputs, outputs)


@functools.cache
def _say_how_it_is_read(name: str, inputs: int, outputs: int) -> None:
    """Only a part's author knows which of an array's axes are a matrix's inputs and outputs."""
    log.warning("Muon takes %s for matrices of %d inputs and %d outputs", name, inputs, outputs)


@dataclass(frozen=True)
class Lion(Optimizer):
    """Chen et al. 2023: the sign of β₁ · momentum + (1 - β₁) · gradient. β₂ is the momentum's.

    The sign is multiplied by 0.2. That is the authors' advice: a fifth of AdamW's rate, and five
    times its weight decay.

    Examples:
        >>> config = OptimizerConfig(method=Lion(), beta1=0.95, beta2=0.98)
    """

    def build(
        self, rate: optax.Schedule, config: OptimizerConfig
    ) -> list[optax.GradientTransformation]:
        sign = optax.scale_by_lion(config.beta1, config.beta2)
        return [sign, optax.scale(_ADAMS_RMS), *decay_stages(rate, config)]


@dataclass(frozen=True)
class ScheduleFree(Optimizer):
    """Defazio et al. 2024: AdamW with no momentum and no decay of the rate, and an average.

    The average x of its steps z is what is scored. Gradients are taken at β₁x + (1 - β₁)z.

    Examples:
        >>> config = OptimizerConfig(method=ScheduleFree(), decay="constant")
    """

    def build(self, rate: optax.Schedule, config: OptimizerConfig) -> optax.GradientTransformation:
        if not config.beta1:
            raise UserError("optimizer.beta1 must be above 0 for ScheduleFree")
        rms = optax.scale_by_rms(
            config.beta2, config.epsilon, eps_in_sqrt=False, bias_correction=True
        )
        steps = optax.chain(rms, *decay_stages(rate, config))
        # Optax counts from 1 where it weighs a step by its rate, and from 0 where it takes it.
        return optax.contrib.schedule_free(steps, lambda step: rate(step - 1), config.beta1)

    def evaluated(self, state: Any, params: Any) -> Any:
        return optax.contrib.schedule_free_eval_params(state, params)


@dataclass(frozen=True)
class SOAP(Optimizer):
    """Vyas et al. 2024: AdamW in the eigenvectors of Shampoo's GGᵀ and GᵀG.

    As in the authors' code, the first step only finds the eigenvectors, and a side of over 10,000
    is not turned. That leaves out their vocabulary, so here a vocabulary of any size is left out.

    Args:
        every: The eigenvectors get one round of power iteration after so many steps.

    Examples:
        >>> config = OptimizerConfig(method=SOAP(every=20), beta1=0.95, beta2=0.95)
    """

    every: int = 10

    def __post_init__(self) -> None:
        if self.every < 1:
            raise ValueError(f"every must be at least 1, not {self.every}")

    def build(
        self, rate: optax.Schedule, config: OptimizerConfig
    ) -> list[optax.GradientTransformation]:
        def init(params: Any) -> Any:
            return jnp.int32(0), jax.tree.map_with_path(_Moments.of, params)

        def update(gradient: Any, state: Any, params: Any = None) -> Any:
            step, leaves = state[0], jax.tree.leaves(gradient)
            tree: Any = jax.tree.structure(gradient)
            pairs = zip(tree.flatten_up_to(state[1]), leaves, strict=True)
            changes, moments = zip(*(x.stepped(g, step, config) for x, g in pairs), strict=True)
            ways = (_Moments.with_first_bases, _Moments.with_better_bases, lambda x: x)
            way = jnp.where(step == 0, 0, jnp.where(step % self.every == 0, 1, 2))
            moments = lax.switch(way, [lambda xs, f=f: tuple(map(f, xs)) for f in ways], moments)
            return tree.unflatten(changes), (step + 1, tree.unflatten(moments))

        return [optax.GradientTransformation(init, update), *decay_stages(rate, config)]


class _Moments(NamedTuple):
    """SOAP's state for one array. The dicts have an entry for each axis that is turned."""

    mean: Array
    square: Array  # in the eigenvectors' coordinates
    products: dict[str, Array]
    bases: dict[str, Array]

    @classmethod
    def of(cls, path: Any, x: Array) -> "_Moments":
        first = int(_name(path) == "output" or _name(path[-1:]) == "embedding")
        axes = [n for n in range(first, x.ndim) if x.ndim > 1 and x.shape[n] <= _WIDEST_BASIS]
        products = {str(n): jnp.zeros((x.shape[n], x.shape[n])) for n in axes}
        bases = {str(n): jnp.eye(x.shape[n]) for n in axes}
        return cls(jnp.zeros_like(x), jnp.zeros_like(x), products, bases)

    def turned(self, x: Array, *, back: bool = False) -> Array:
        for axis, basis in self.bases.items():
            x = jnp.moveaxis(jnp.tensordot(x, basis, (int(axis), int(back))), -1, int(axis))
        return x

    def stepped(self, g: Array, step: Array, config: OptimizerConfig) -> tuple[Array, "_Moments"]:
        def product(axis: str) -> Array:
            others = [n for n in range(g.ndim) if n != int(axis)]
            return jnp.tensordot(g, g, (others, others))

        b1, b2, count, seen = config.beta1, config.beta2, jnp.maximum(step, 1), g * (step > 0)
        mean = b1 * self.mean + (1 - b1) * seen
        square = b2 * self.square + (1 - b2) * jnp.square(self.turned(seen))
        size = jnp.sqrt(square / (1 - b2**count)) + config.epsilon
        change = self.turned(self.turned(mean / (1 - b1**count)) / size, back=True)
        products = {n: b2 * x + (1 - b2) * product(n) for n, x in self.products.items()}
        return change, _Moments(mean, square, products, self.bases)

    def with_first_bases(self) -> "_Moments":
        bases = {n: jnp.linalg.eigh(x)[1][:, ::-1] for n, x in self.products.items()}
        return self._replace(bases=bases)

    def with_better_bases(self) -> "_Moments":
        """Vectors are sorted by their eigenvalues before QR, and the mean squares follow them."""
        square, bases = self.square, {}
        for axis, basis in self.bases.items():
            moved = self.products[axis] @ basis
            order = jnp.argsort(-(basis * moved).sum(0))
            square, bases[axis] = square.take(order, int(axis)), jnp.linalg.qr(moved[:, order])[0]
        return self._replace(square=square, bases=bases)
