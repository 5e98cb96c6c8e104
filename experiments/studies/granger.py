"""Finding each series' parent in a chain, by attention and by Granger's test."""

import numpy as np
from matplotlib.figure import Figure

from attn_research import ArrayModel, Regression

from .common import Examples, Findings, attention_of, command, fit, panels

SERIES, PAST = 5, 4


def chain(seed: int, length: int) -> Examples:
    """x_i(t) = 0.4 x_i(t-1) + 0.6 x_{i-1}(t-1) + unit noise. A position is one series' past."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((length, SERIES))
    for t in range(1, length):
        x[t] += 0.4 * x[t - 1] + 0.6 * np.r_[0, x[t - 1, :-1]]
    windows = np.lib.stride_tricks.sliding_window_view(x[50:], PAST + 1, axis=0)
    # Series are cut off at random, so that one model can forecast from any subset.
    alone = random.random(windows.shape[:2]) < random.random((len(windows), 1)) ** 2
    mask = within(np.where(alone, np.arange(SERIES) + 2, 1))
    return {"inputs": windows[..., :-1], "labels": windows[..., -1], "mask": mask}


def within(groups: np.ndarray) -> np.ndarray:
    """The mask under which a series sees only those of its own group."""
    return groups[..., :, None] == groups[..., None, :]


def measure(model: ArrayModel, test: Examples) -> np.ndarray:
    """Three [series, candidate] tables, then the errors with its own past and with every past."""
    apart, each = np.arange(SERIES) + 2, np.eye(SERIES, dtype=int)

    def errors(groups: np.ndarray) -> np.ndarray:
        mask = np.broadcast_to(within(groups), test["mask"].shape)
        return np.square(model.predict(test["inputs"], mask=mask)[..., 0] - test["labels"]).mean(0)

    own, full = errors(apart), errors(apart * 0 + 1)
    without = np.stack([errors(1 + hidden) for hidden in each], axis=1)
    paired = np.array([[errors(np.where(a | b, 1, apart)) @ a for b in each] for a in each])
    attention = attention_of(model, test["inputs"], mask=test["mask"] | True).mean((0, 1, 2))
    tables = np.stack([attention, np.log(own[:, None] / paired), np.log(without / full[:, None])])
    return np.concatenate(
        [np.where(each, np.nan, tables), np.broadcast_to([[own], [full]], (2, 5, 5))]
    )


def study(steps: int = 1500) -> tuple[Findings, Figure]:
    changes = {"task": Regression(readout="each"), "train.batch_tokens": 128 * SERIES}
    models = fit(chain(0, 50_000), test := chain(1, 5000), steps, changes)[0]
    results = np.array([measure(model, test) for model in models])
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
