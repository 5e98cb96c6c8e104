"""A search that the host drives, so that unfinished sentences can be merged into fewer batches."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from attn_research.layers.params import Params
from attn_research.text.decoding.method import Found, Search
from attn_research.text.decoding.programs import Memory, Programs
from attn_research.text.decoding.shapes import VACANT
from attn_research.training.process import usable_cores


@dataclass
class LiveBatch:
    """A group of sentences that the devices are searching."""

    memory: Memory
    search: Search
    owners: Int[np.ndarray, " batch"]  # the request in each row that is not yet done, or VACANT

    @property
    def live(self) -> Int[np.ndarray, " live"]:
        return np.flatnonzero(self.owners != VACANT)


def search_in_step(
    programs: Programs, params: Params, groups: list[LiveBatch], slots: Sequence[int]
) -> Iterator[tuple[int, Found]]:
    """Each request with what it found. The caches have `slots[0]` slots, and grow to the others."""
    room, *later = slots
    many_shapes = bool(later)
    # XLA spreads one small step badly over the cores, so the groups run side by side.
    cores = len(usable_cores()) if programs.layout.mesh.size == 1 else 1
    with ThreadPoolExecutor(cores) as threads:
        for length in itertools.count():
            if widens := length == room:
                for group in groups:
                    group.search = programs.widen(group.search, later[0] - room)
                room = later.pop(0)
            first = length == 0 and many_shapes and programs.method.beam > 1
            advance = functools.partial(_advance, programs, params, first)
            # A new shape is compiled by one thread alone.
            alone = len(groups) if cores == 1 or len(groups) == 1 else int(widens or length < 2)
            for finds in [*map(advance, groups[:alone]), *threads.map(advance, groups[alone:])]:
                yield from finds
            _merge_groups(programs, groups)
            if not groups:
                return
            if len(groups) == 1 and many_shapes:
                _shrink(programs, groups[0])


def _advance(
    programs: Programs, params: Params, first: bool, group: LiveBatch
) -> list[tuple[int, Found]]:
    """One step. The requests that it finishes leave the group."""
    group.search, (done, found) = programs.advance(params, group.memory, group.search, first)
    rows = group.live[np.asarray(done)[group.live]]
    finds = [(int(group.owners[row]), Found(*(np.asarray(x)[row] for x in found))) for row in rows]
    group.owners[rows] = VACANT
    return finds


def _merge_groups(programs: Programs, groups: list[LiveBatch]) -> None:
    """Empties the emptiest group into the others' vacant rows, as long as they have enough."""
    rows = len(groups[0].owners)
    groups.sort(key=lambda group: -len(group.live))
    while groups and sum(len(group.live) for group in groups) <= rows * (len(groups) - 1):
        leaving = groups.pop()
        for group in reversed(groups):
            if not (count := min(len(leaving.live), rows - len(group.live))):
                continue
            movers, vacant = leaving.live[:count], np.flatnonzero(group.owners == VACANT)[:count]
            picks = np.full(rows, -1, np.int32)
            picks[vacant] = movers
            group.memory, group.search = programs.merge(
                (group.memory, group.search), (leaving.memory, leaving.search), picks
            )
            group.owners[vacant], leaving.owners[movers] = leaving.owners[movers], VACANT


def _shrink(programs: Programs, last: LiveBatch) -> None:
    """The few longest outputs go on in a quarter of the rows."""
    rows = len(last.owners) // 4
    if rows >= max(4, len(last.live)) and rows % programs.layout.row_shards == 0:
        picks = np.argsort(last.owners == VACANT, kind="stable")[:rows].astype(np.int32)
        last.memory, last.search = programs.select((last.memory, last.search), picks)
        last.owners = last.owners[picks]
