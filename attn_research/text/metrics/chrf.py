"""chrF (Popović 2015) from counts, with sacreBLEU's defaults: 1- to 6-grams, no spaces, β = 2."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from attn_research.trial.measures import in_blocks

_ORDERS, _BETA = range(1, 7), 2


def block_counts(hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
    """For each block and each order: the n-grams written, those wanted, and the matches."""
    pairs = zip(hypotheses, references, strict=True)
    counts = [[x for n in _ORDERS for x in _counts(*pair, n)] for pair in pairs]
    return in_blocks(np.array(counts)).tolist()


def _counts(hypothesis: str, reference: str, order: int) -> tuple[int, int, int]:
    written, wanted = (
        Counter(text[start : start + order] for start in range(len(text) - order + 1))
        for text in ("".join(hypothesis.split()), "".join(reference.split()))
    )
    return written.total() * bool(wanted), wanted.total(), (written & wanted).total()


def chrf_of_counts(sums: Float[np.ndarray, "*samples 18"]) -> Float[np.ndarray, "*samples"]:
    written, wanted, matches = sums[..., 0::3], sums[..., 1::3], sums[..., 2::3]
    orders = np.maximum(((written > 0) & (wanted > 0)).sum(-1), 1)
    precision, recall = ((matches / np.maximum(x, 1)).sum(-1) / orders for x in (written, wanted))
    return 100 * (1 + _BETA**2) * precision * recall / (_BETA**2 * precision + recall + 1e-300)
