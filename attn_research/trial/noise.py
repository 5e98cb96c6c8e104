"""What a row's noise is likely to be, before its own few seeds have shown it."""

from collections.abc import Mapping

import numpy as np
import scipy

from attn_research.trial.intervals import Scores

FEWEST_ROWS = 8


def usual_noise(rows: Mapping[str, Scores]) -> float | None:
    """The SD of paired differences, as the median over all pairs of rows.

    A few rows are far noisier than the rest, and would swell a pooled variance.
    """
    seeds = sorted({seed for row in rows.values() for seed in row})
    table = [[row[x].value if x in row else np.nan for x in seeds] for row in rows.values()]
    values = np.array([row for row in table if np.isfinite(row).sum() > 1])
    if len(values) < FEWEST_ROWS:
        return None
    first, second = np.triu_indices(len(values), 1)
    paired = values[first] - values[second]
    freedom = np.isfinite(paired).sum(1) - 1
    if not (usable := freedom > 0).any():
        return None
    # Each variance is divided by its own median under normal noise.
    counts, which = np.unique(freedom[usable], return_inverse=True)
    medians = (scipy.special.chdtri(counts, 0.5) / counts)[which]
    return float(np.sqrt(np.median(np.nanvar(paired[usable], 1, ddof=1) / medians)))
