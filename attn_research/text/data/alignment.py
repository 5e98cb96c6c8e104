"""Noticing that one side of a parallel corpus has slipped."""

import numpy as np
from jaxtyping import Int

_WINDOW = 200
_LAGS = (-3, -2, -1, 1, 2, 3)


def misaligned_from(
    source: Int[np.ndarray, " pairs"], target: Int[np.ndarray, " pairs"]
) -> int | None:
    """The start of the first stretch whose lengths agree far better with a neighbouring line's."""
    if len(source) < 20:
        return None
    logs = np.log(np.stack([source, target]))
    start = 0
    for first, second in np.array_split(logs, max(1, len(source) // _WINDOW), axis=1):
        in_step = _correlation(first, second)
        if in_step < 0.5:
            shifted = max(_correlation(first, np.roll(second, lag)) for lag in _LAGS)
            if shifted > max(0.6, in_step + 0.3):
                return start
        start += len(first)
    varied = logs.std(axis=1).min() > 0.1
    return 0 if varied and len(source) >= _WINDOW and _correlation(*logs) < 0.2 else None


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    spread = first.std() * second.std()
    covariance = np.mean((first - first.mean()) * (second - second.mean()))
    return float(covariance / spread) if spread > 1e-9 else 0.0
