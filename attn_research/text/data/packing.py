"""Several sentence pairs to a row, in an order that is a pure function of the seed.

The rows' slots are worked out once, from the histogram of lengths. An epoch then deals the pairs
of each length into that length's slots and shuffles the rows, so any step is found at once and on
any number of hosts. An iterator that packs as it goes can do neither.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Int

from attn_research.text.data.store import Sequences

Lengths = Int[np.ndarray, " pairs"]
Picks = Int[np.ndarray, "rows slots"]  # which pair lies in each slot; -1 is none


def shuffled(count: int, *seeds: int) -> Int[np.ndarray, " count"]:
    """From the bit generator's raw stream, which NumPy keeps the same across versions."""
    keys = np.random.PCG64(np.random.SeedSequence(seeds)).random_raw(count)
    # The index in the low bits makes every key distinct, so an unstable sort cannot vary.
    low = np.uint64((1 << count.bit_length()) - 1)
    return (np.sort(keys & ~low | np.arange(count, dtype=np.uint64)) & low).astype(np.int64)


def row_lengths(source: Lengths, target: Lengths) -> tuple[int, int]:
    """As short as packs well, since attention pays for the whole row; both sides fill alike."""
    sides = (source, target)
    pairs_a_row = max(3, *(side.max() / side.mean() for side in sides))
    first, second = (math.ceil(side.mean() * pairs_a_row - 1e-6) for side in sides)
    if max(first, second) <= 1.04 * min(first, second):
        first = second = max(3 * math.ceil(target.mean()), int(source.max()), int(target.max()))
    multiple = 8 if min(first, second) >= 128 else 1  # accelerators tile long rows in eights
    return first + -first % multiple, second + -second % multiple


class Packing:
    def __init__(self, source: Lengths, target: Lengths, *, max_length: int | None = None) -> None:
        kept = np.arange(len(source))
        if max_length is not None:
            kept = kept[np.maximum(source, target) <= max_length]
        source, target = source[kept].astype(np.int64), target[kept].astype(np.int64)
        self.lengths = row_lengths(source, target)
        self.tokens = int(source.sum()), int(target.sum())
        stride = self.lengths[1] + 1
        cells, cell_of, counts = np.unique(
            source * stride + target, return_inverse=True, return_counts=True
        )
        patterns = _patterns(cells // stride, cells % stride, counts, self.lengths)
        self._pairs, self._cell_of = kept, cell_of.astype(np.min_scalar_type(len(cells)))
        slot_cells = np.concatenate([np.tile(row, times) for row, times in patterns])
        self._slots_by_cell = np.argsort(slot_cells.astype(self._cell_of.dtype), kind="stable")
        self._sizes = np.repeat([len(row) for row, _ in patterns], [n for _, n in patterns])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.rows, self.pairs = len(self._sizes), len(kept)

    @property
    def fill(self) -> float:
        return sum(self.tokens) / (self.rows * sum(self.lengths))

    def _deal(self, seed: int, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = shuffled(len(self._pairs), seed, epoch, 0)
        by_cell = order[np.argsort(self._cell_of[order], kind="stable")]
        in_slot = np.empty_like(self._pairs)
        in_slot[self._slots_by_cell] = self._pairs[by_cell]
        return in_slot, shuffled(self.rows, seed, epoch, 1)

    def picker(self, seed: int) -> Callable[[Int[np.ndarray, " rows"]], Picks]:
        """The pairs in the given rows, which count on through the epochs. Row -1 is empty.

        Each keeps its own latest epochs, so runs that take turns do not evict each other's.
        """
        dealt = functools.lru_cache(2)(functools.partial(self._deal, seed))
        return functools.partial(self._picks, dealt)

    def _picks(self, dealt: Callable[[int], Any], rows: Int[np.ndarray, " rows"]) -> Picks:
        slots = np.arange(self._sizes.max())
        picks = np.full((len(rows), len(slots)), -1)
        for epoch in np.unique(rows[rows >= 0] // self.rows):
            in_slot, row_order = dealt(int(epoch))
            here = rows // self.rows == epoch
            chosen = row_order[rows[here] % self.rows, None]
            used = slots < self._sizes[chosen]
            picks[here] = np.where(used, in_slot[(self._starts[chosen] + slots) * used], -1)
        return picks


def _patterns(
    source: np.ndarray, target: np.ndarray, counts: np.ndarray, room: tuple[int, int]
) -> list[tuple[np.ndarray, int]]:
    """Rows as lists of histogram cells, each with how often it is repeated."""
    left, patterns = counts.copy(), []
    size = source / room[0] + target / room[1]
    keys = source * (room[1] + 1) + target
    live = np.arange(len(counts))
    while len(live := live[left[live] > 0]):
        row: list[int] = []
        fits, (source_room, target_room) = live, room
        while len(fits):
            if not row:
                cell = fits[size[fits].argmax()]
            else:
                rest = source_room * (room[1] + 1) + target_room
                cell = _next_cell(fits, keys[fits], left[fits], size[fits], rest)
            row.append(cell)
            left[cell] -= 1
            source_room, target_room = source_room - source[cell], target_room - target[cell]
            fits = fits[(source[fits] <= source_room) & (target[fits] <= target_room)]
            fits = fits[left[fits] > 0]
        cells, uses = np.unique(row, return_counts=True)
        repeats = int((left[cells] // uses).min())
        left[cells] -= repeats * uses
        patterns.append((np.array(row), repeats + 1))
    return patterns


def _next_cell(
    cells: np.ndarray, keys: np.ndarray, left: np.ndarray, size: np.ndarray, rest: int
) -> int:
    """One pair that fills the row exactly; else one of two that do; else the largest."""
    if keys[-1] == rest:
        return cells[-1]
    partner = np.minimum(np.searchsorted(keys, rest - keys), len(keys) - 1)
    together = np.minimum(left, left[partner]) * (keys[partner] == rest - keys)
    return cells[together.argmax() if together.any() else size.argmax()]


def lay_out(sequences: Sequences, picks: Picks, length: int) -> Int[np.ndarray, "3 rows length"]:
    """The ids, positions and segments of packed rows."""
    sizes = np.where(picks >= 0, sequences.lengths[picks], 0)
    rows, slots = np.nonzero(sizes)
    counts = sizes[rows, slots]
    positions = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    ids = sequences.tokens[np.repeat(sequences.starts[picks[rows, slots]], counts) + positions]
    laid_out = np.zeros((3, len(picks), length), np.int32)
    real = np.arange(length) < sizes.sum(axis=1, keepdims=True)
    laid_out[:, real] = ids, positions, np.repeat(slots + 1, counts)
    return laid_out
