"""Summaries of attention weights. A query whose weights are all 0 is padding, and is left out."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

Weights = Float[np.ndarray, "*heads queries keys"]
PerHead = Float[np.ndarray, "*heads"]


def _over_queries(values: Float[np.ndarray, "*heads queries"], weights: Weights) -> PerHead:
    return np.mean(values, axis=-1, where=np.any(weights, axis=-1))


def entropy(weights: Weights) -> PerHead:
    """In nats: 0 for a head that picks one key, and log n for one that spreads over n.

    Args:
        weights: `[..., queries, keys]`. The result is the mean over the queries.

    Examples:
        >>> print(entropy(np.array([[0.5, 0.5]])).round(3))
        0.693
    """
    weights = np.asarray(weights)
    return _over_queries(special.entr(weights).sum(-1), weights)


def mean_distance(weights: Weights) -> PerHead:
    """How many places from the query its attention falls, for self-attention.

    Args:
        weights: `[..., queries, keys]`. The result is the mean over the queries.

    Examples:
        >>> print(mean_distance(np.array([[1.0, 0.0], [1.0, 0.0]])))
        0.5
    """
    weights = np.asarray(weights)
    queries, keys = np.indices(weights.shape[-2:])
    return _over_queries((weights * np.abs(queries - keys)).sum(-1), weights)


def group_mass(weights: Weights, groups: Mapping[str, Sequence[int]]) -> dict[str, PerHead]:
    """The share of attention that falls on each named group of key positions.

    Args:
        weights: `[..., queries, keys]`. The result is the mean over the queries.
        groups: The positions of each.

    Examples:
        >>> print(group_mass(np.array([[0.5, 0.25, 0.25]]), {"start": [0, 1]})["start"])
        0.75
    """
    weights = np.asarray(weights)
    for name, places in groups.items():
        if len(places) == 0 or len(set(places) & set(range(weights.shape[-1]))) < len(places):
            raise ValueError(f"{name} must list distinct positions below {weights.shape[-1]}")
    return {
        name: _over_queries(weights[..., list(places)].sum(-1), weights)
        for name, places in groups.items()
    }


def group_gap(weights: Weights, first: Sequence[int], second: Sequence[int]) -> PerHead:
    """The attention on a token of `first` less that on one of `second`, so sizes do not count.

    Args:
        weights: `[..., queries, keys]`. The result is the mean over the queries.
        first: Key positions.
        second: Other key positions.

    Examples:
        >>> print(group_gap(np.array([[0.5, 0.25, 0.25]]), [0], [1, 2]))
        0.25
    """
    mass = group_mass(weights, {"first": first, "second": second})
    return mass["first"] / len(first) - mass["second"] / len(second)
