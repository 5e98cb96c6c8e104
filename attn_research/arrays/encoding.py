"""From examples as they are given to what the network reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import Bool, Float, Shaped

from attn_research.arrays.examples import Examples, pair_names, real_positions
from attn_research.layers import Places


class ArrayBatch(struct.PyTreeNode):
    inputs: Shaped[Any, "rows length ..."]
    places: Places
    labels: Shaped[Any, "rows read ..."]  # classes, or values in the units of the loss
    weights: Float[Any, "rows read"]  # 1 where a label counts
    gain: Float[Any, "rows 1 1"]  # turns the outputs into the units of the loss


def moments(pieces: Iterable[Float[np.ndarray, "items features"]]) -> tuple[tuple[float, ...], ...]:
    """Each feature's mean and deviation, merged piece by piece. A constant one gets 1."""
    count, mean, squares = 0, np.zeros(1), np.zeros(1)
    for piece in (x.astype(float) for x in pieces if len(x)):
        gap, total = piece.mean(0) - mean, count + len(piece)
        squares = squares + len(piece) * piece.var(0) + gap**2 * count * len(piece) / total
        count, mean = total, mean + gap * len(piece) / total
    deviation = np.sqrt(squares / count)
    varies = deviation > 1e-12 * np.abs(mean)
    return tuple(mean.tolist()), tuple(np.where(varies, deviation, 1).tolist())


def with_channels(inputs: Shaped[np.ndarray, "rows ..."], is_image: bool) -> np.ndarray:
    return inputs[..., None] if inputs.ndim == 2 + is_image else inputs


def in_patches(
    images: Float[np.ndarray, "rows height width channels"], across: int
) -> Float[np.ndarray, "rows patches features"]:
    """Row by row. A side that does not divide is padded with zeros, so no pixel is lost."""
    rows, height, width, channels = images.shape
    padded = np.pad(images, [(0, 0), (0, -height % across), (0, -width % across), (0, 0)])
    grid = padded.reshape(rows, across, padded.shape[1] // across, across, -1, channels)
    return grid.swapaxes(2, 3).reshape(rows, across**2, -1)


def places_of(examples: Examples, length: int, kept: Bool[np.ndarray, " rows"]) -> Places:
    """A row that is not kept is all padding."""
    order = np.tile(np.arange(length, dtype=np.int32), (len(kept), 1))
    real = kept[:, None] & (real_positions(examples) if "lengths" in examples else order >= 0)
    pairs: Any = {
        name: examples[name].astype(bool if name == "mask" else np.float32)
        for name in pair_names(examples)
    }
    positions: Any = examples.get("positions", order).astype(np.int32) * real
    columns: Any = order if pairs else None
    return Places(
        positions, real.astype(np.int32), "positions" not in examples, pairs or None, columns
    )
