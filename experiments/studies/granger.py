"""Finding each series' parent in a chain, by attention and by Granger's test."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from attn_research.layers import Places

from .common import Findings, Network, command, fit, held_out, panels

SERIES, PAST = 5, 4
NETWORK = Network(outputs=1)


def chain(seed: int, length: int) -> tuple[Array, Array]:
    """x_i(t) = 0.4 x_i(t-1) + 0.6 x_{i-1}(t-1) + unit noise. A token is one series' past."""
    x = np.random.default_rng(seed).standard_normal((length, SERIES))
    for t in range(1, length):
        x[t] += 0.4 * x[t - 1] + 0.6 * np.r_[0, x[t - 1, :-1]]
    windows = jnp.asarray(np.lib.stride_tricks.sliding_window_view(x[50:], PAST + 1, axis=0))
    return windows[..., :-1], windows[..., -1]


@jax.jit
def squared_errors(variables: dict, past: Array, future: Array, groups: Array) -> Array:
    """For each series, when it sees only the series of its own group."""
    groups = jnp.broadcast_to(groups, future.shape)
    predicted = NETWORK.run(variables, past, Places(groups * 0, groups))[0][..., 0]
    return ((predicted - future) ** 2).mean(0)


def measure(variables: dict, past: Array, future: Array) -> np.ndarray:
    """Three [series, candidate] tables, then the errors with its own past and with every past."""
    apart, each = np.arange(SERIES) + 2, np.eye(SERIES, dtype=int)

    def errors(groups: np.ndarray) -> np.ndarray:
        return np.asarray(squared_errors(variables, past, future, groups))

    own, full = errors(apart), errors(apart * 0 + 1)
    without = np.stack([errors(1 + hidden) for hidden in each], axis=1)
    paired = np.array([[errors(np.where(a | b, 1, apart)) @ a for b in each] for a in each])
    attention = jax.jit(NETWORK.run)(variables, past)[1].mean((0, 1, 2))
    tables = np.stack([attention, np.log(own[:, None] / paired), np.log(without / full[:, None])])
    return np.concatenate(
        [np.where(each, np.nan, tables), np.broadcast_to([[own], [full]], (2, 5, 5))]
    )


def study(steps: int = 3000) -> tuple[Findings, Figure]:
    past, future = chain(0, 50_000)

    def loss(variables: dict, key: Array) -> Array:
        """Series are cut off at random, so that one network can forecast from any subset."""
        rows, rate, cut = jax.random.split(key, 3)
        rows = jax.random.randint(rows, (128,), 0, len(past))
        alone = jax.random.bernoulli(cut, jax.random.uniform(rate, (128, 1)) ** 2, (128, SERIES))
        groups = jnp.where(alone, jnp.arange(SERIES) + 2, 1)
        return squared_errors(variables, past[rows], future[rows], groups).mean()

    test = chain(int(jax.random.randint(held_out(), (), 1, 2**30)), 10_000)
    results = np.array([measure(each, *test) for each in fit(NETWORK, past, loss, steps)[0]])
    findings = {
        "error from its own past": results[:, 3, 0, 1:].mean(-1),
        "error from every past": results[:, 4, 0, 1:].mean(-1),
    }
    figure, axes = panels(3)
    names = ("attention", "gain over its own past", "loss when left out")
    for plot, name, tables in zip(axes, names, results.swapaxes(0, 1), strict=False):
        found = np.nanargmax(tables[:, 1:], axis=-1) == np.arange(SERIES - 1)
        findings[f"{name}: parents found, of {SERIES - 1}"] = found.sum(1)
        for relative, offset in (("parent", -1), ("grandparent", -2), ("child", 1)):
            findings[f"{name}: {relative}"] = np.diagonal(tables, offset, 1, 2).mean()
        figure.colorbar(plot.imshow(tables.mean(0), cmap="Blues", vmin=0))
        plot.set(title=name, xlabel="candidate parent", ylabel="series", xticks=range(SERIES))
    return findings, figure


if __name__ == "__main__":
    command(study)
