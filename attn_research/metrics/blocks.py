"""Held-out counts summed over stretches of text, the units whose sampling an interval covers."""

import math

import numpy as np
from jaxtyping import Float, Int

MOST_BLOCKS = 100
_FEWEST_BYTES = 256  # in a block


def in_blocks(counts: Float[np.ndarray, "items counts"]) -> Float[np.ndarray, "blocks counts"]:
    """Neighbours stay together, since the sentences of one document are not independent."""
    blocks = min(MOST_BLOCKS, len(counts))
    return np.add.reduceat(counts, np.arange(blocks) * len(counts) // blocks)


def loss_by_bytes(
    windows: Float[np.ndarray, "windows 2"], lines: Int[np.ndarray, "lines 2"]
) -> Float[np.ndarray, "blocks 2"]:
    """[loss, bytes] for equal stretches of a text, which are the same under any tokenizer.

    `windows` holds [loss, tokens] and `lines` [bytes, tokens]. The totals are exact; a window
    that crosses the edge of a stretch is shared in proportion.
    """
    (loss, tokens), (size, line_tokens) = (
        np.pad(each.cumsum(axis=0), ((1, 0), (0, 0))).T for each in (windows, lines)
    )
    edges = np.linspace(0, size[-1], min(MOST_BLOCKS, math.ceil(size[-1] / _FEWEST_BYTES)) + 1)
    loss_so_far = np.interp(np.interp(edges, size, line_tokens), tokens, loss)
    return np.stack([np.diff(loss_so_far), np.diff(edges)], axis=1)
