"""What a model reads."""

from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from flax import struct
from jaxtyping import Float, Int

from attn_research.layers.places import Places

AnyArray: TypeAlias = Any  # NumPy's while a batch is built, and JAX's once it is on a device


class Tokens(struct.PyTreeNode):
    """Rows of sequences. Each is one unbroken segment counted from 0; segment 0 is padding."""

    ids: Int[AnyArray, "batch length"]
    positions: Int[AnyArray, "batch length"]
    segments: Int[AnyArray, "batch length"]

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
    labels: Int[AnyArray, "batch length"]
    weights: Float[AnyArray, "batch length"]
    source: Tokens | None = None
