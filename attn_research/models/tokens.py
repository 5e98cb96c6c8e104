"""What a model reads."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Int

from attn_research.layers import Places


class Tokens(struct.PyTreeNode):
    """Rows of sequences. Each is one unbroken segment counted from 0; segment 0 is padding."""

    ids: Int[Array, "batch length"]
    positions: Int[Array, "batch length"]
    segments: Int[Array, "batch length"]

    @classmethod
    def padded(cls, sequences: Sequence[Sequence[int]], length: int | None = None) -> Self:
        """One sequence a row."""
        length = max(map(len, sequences)) if length is None else length
        ids, positions, segments = np.zeros((3, len(sequences), length), np.int32)
        for row, sequence in enumerate(sequences):
            ids[row, : len(sequence)] = sequence
            positions[row, : len(sequence)] = range(len(sequence))
            segments[row, : len(sequence)] = 1
        return cls(ids, positions, segments)

    @property
    def places(self) -> Places:
        return Places(self.positions, self.segments, contiguous=True)


class Batch(struct.PyTreeNode):
    """The decoder reads `target` and is scored on `labels` wherever `weights` is 1."""

    target: Tokens
    labels: Int[Array, "batch length"]
    weights: Float[Array, "batch length"]
    source: Tokens | None = None
