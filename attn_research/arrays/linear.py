"""A linear model of a whole example, as a baseline."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from attn_research.arrays.examples import Examples, chunks

Rows = Callable[[Examples], Float[np.ndarray, "rows columns"]]
MOST_COLUMNS = 4096
_RIDGE = 1e-3  # beside a variance of 1


def least_squares(train: Examples, features: Rows, targets: Rows) -> Rows:
    """Ridge regression with an intercept, summed a piece at a time."""

    def design(examples: Examples) -> np.ndarray:
        return np.pad(features(examples).astype(float), [(0, 0), (0, 1)], constant_values=1)

    gram, moment = np.zeros(1), np.zeros(1)
    for rows in chunks(train["inputs"]):
        some = {name: x[rows] for name, x in train.items()}
        x = design(some)
        gram, moment = gram + x.T @ x, moment + x.T @ targets(some)
    penalty = np.diag(np.r_[np.full(len(gram) - 1, _RIDGE * len(train["inputs"])), 0])
    weights = np.linalg.solve(gram + penalty, moment)
    return lambda examples: design(examples) @ weights
