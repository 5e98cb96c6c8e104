"""Three readings of untrained attention: nearest neighbours, transport, and a graph to cluster."""

import warnings

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from attn_research.layers import Context, MinDistance, Places, Plain

from .common import SEEDS, Findings, command, panels
from .digits import split_digits

TEMPERATURES = (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)


def attention(q: np.ndarray, k: np.ndarray, temperature: float, distance: int = 0) -> np.ndarray:
    queries, keys = (jnp.asarray(x)[None, None] for x in (q, k))
    places = Places.of(queries[0]), Places.of(keys[0])
    context = Context(*places, scale=1 / temperature, mask=MinDistance(distance))
    return np.asarray(Plain().weights({}, queries, keys, context)[0, 0], float)


def best_plan(gains: np.ndarray, temperature: float, *, fill_columns: bool) -> np.ndarray:
    """The plan with the most gain + temperature × entropy, from a general-purpose solver."""
    size = len(gains)
    sums = [np.repeat(np.eye(size), size, axis=1), np.tile(np.eye(size), size)[1:]]
    totals = np.concatenate(sums[: 1 + fill_columns])
    return minimize(
        lambda plan: plan @ (temperature * np.log(plan) - gains.ravel()),
        np.full(size * size, 1 / size),
        jac=lambda plan: temperature * (np.log(plan) + 1) - gains.ravel(),
        bounds=[(1e-9, 1)] * size * size,
        constraints={"type": "eq", "fun": lambda plan: totals @ plan - 1},
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x.reshape(size, size)


def clustering(images: np.ndarray, labels: np.ndarray, temperature: float, seed: int) -> float:
    weights = attention(images, images, temperature, distance=1)  # not to itself
    with warnings.catch_warnings(action="ignore"):  # a cold graph falls apart, as the score shows
        method = SpectralClustering(10, affinity="precomputed", random_state=seed)
        return adjusted_rand_score(labels, method.fit_predict(weights + weights.T))


def study() -> tuple[Findings, Figure]:
    images, test, labels, answers = split_digits()
    images, test, (figure, (votes, loads, graph)) = normalize(images), normalize(test), panels(3)

    nearest = KNeighborsClassifier(1).fit(images, labels).predict(test)
    voted = np.array(
        [attention(test, images, t) @ np.eye(10)[labels] for t in TEMPERATURES]
    ).argmax(-1)
    findings: Findings = {"temperatures": TEMPERATURES, "accuracy": (voted == answers).mean(1)}
    findings["agreement with the nearest neighbour"] = (voted == nearest).mean(1)
    for name in ("accuracy", "agreement with the nearest neighbour"):
        votes.semilogx(TEMPERATURES, findings[name], marker="o", label=name)
    votes.set(title="labels as values", xlabel="temperature")

    weights = attention(test[:10], images[:10], 0.1)
    loads.plot(weights.sum(0), "o", label="attention")
    for name, style, both in (("rows fixed", "-", False), ("rows and columns fixed", "--", True)):
        plan = best_plan(test[:10] @ images[:10].T, 0.1, fill_columns=both)
        findings[f"largest gap from transport with {name}"] = abs(weights - plan).max()
        loads.plot(plan.sum(0), style, label=f"transport, {name}")
    loads.set(title="weight that each key receives", xlabel="key", ylim=(0, 2.2))

    cuts = [[clustering(test, answers, t, n) for n in range(SEEDS)] for t in TEMPERATURES[:6]]
    means = (KMeans(10, n_init=10, random_state=n).fit_predict(test) for n in range(SEEDS))
    findings["spectral clustering"] = np.mean(cuts, axis=1)
    findings["k-means"] = np.mean([adjusted_rand_score(answers, found) for found in means])
    usual = SpectralClustering(10, affinity="nearest_neighbors", random_state=0).fit_predict(test)
    findings["spectral clustering of ten nearest neighbours"] = adjusted_rand_score(answers, usual)
    graph.semilogx(TEMPERATURES[:6], findings["spectral clustering"], marker="o", label="spectral")
    graph.axhline(findings["k-means"], color="grey", label="k-means")
    graph.set(title="clustering digits", xlabel="temperature", ylabel="adjusted Rand index")
    for plot in figure.axes:
        plot.legend(fontsize="small")
    return findings, figure


if __name__ == "__main__":
    command(study)
