"""A search that the host drives, so that unfinished sentences can be merged into fewer batches."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from jaxtyping import Int

from attn_research.decoding.method import Found, Search
from attn_research.devices.process import usable_cores
from attn_research.inference.programs import Memory, Programs
from attn_research.inference.shapes import VACANT
from attn_research.models.params import Params

_STRIDE = 2  # steps between looks at which sentences are done


@dataclass
class Group:
    """One batch on the devices."""

    memory: Memory
    search: Search
    owners: Int[np.ndarray, " batch"]  # the request in each row that is not yet done, or VACANT

    @property
    def live(self) -> Int[np.ndarray, " live"]:
        return np.flatnonzero(self.owners != VACANT)


def search_in_step(
    programs: Programs, params: Params, groups: list[Group], slots: Sequence[int]
) -> Iterator[tuple[int, Found]]:
    """Each request with what it found. The caches have `slots[0]` slots, and grow to the others."""
    length, (room, *later), compiled = 0, slots, False
    # XLA spreads one small step badly over the cores, so the groups run side by side.
    side_by_side = programs.layout.mesh.size == 1
    with ThreadPoolExecutor(len(usable_cores())) as threads:
        while groups:
            if length == room:
                for group in groups:
                    group.search = programs.widen(group.search, later[0] - room)
                room, compiled = later.pop(0), False
            stride = min(_STRIDE, room - length)
            parallel = side_by_side and compiled and len(groups) > 1
            advance = functools.partial(_advance, programs, params, stride, wait=parallel)
            news = jax.device_get(
                list(threads.map(advance, groups) if parallel else map(advance, groups))
            )
            length, compiled = length + stride, True
            for group, (done, found) in zip(groups, news, strict=True):
                for row in group.live[done[group.live]]:
                    yield int(group.owners[row]), Found(*(x[row] for x in found))
                group.owners[done] = VACANT
            _merge_groups(programs, groups)
            if len(groups) == 1 and len(slots) > 1:
                _shrink(programs, groups[0])


def _advance(
    programs: Programs, params: Params, steps: int, group: Group, *, wait: bool
) -> tuple[Array, Found]:
    for _ in range(steps):
        group.search, news = programs.advance(params, group.memory, group.search)
    return jax.block_until_ready(news) if wait else news


def _merge_groups(programs: Programs, groups: list[Group]) -> None:
    """Empties the emptiest group into the others' vacant rows, as long as they have enough."""
    rows = len(groups[0].owners)
    groups.sort(key=lambda group: -len(group.live))
    while groups and sum(len(group.live) for group in groups) <= rows * (len(groups) - 1):
        leaving = groups.pop()
        for group in reversed(groups):
            if not (count := min(len(leaving.live), rows - len(group.live))):
                continue
            movers, vacant = leaving.live[:count], np.flatnonzero(group.owners == VACANT)[:count]
            picks = np.arange(rows, dtype=np.int32)
            picks[vacant] = rows + movers
            group.memory, group.search = programs.merge(
                (group.memory, group.search), (leaving.memory, leaving.search), picks
            )
            group.owners[vacant], leaving.owners[movers] = leaving.owners[movers], VACANT


def _shrink(programs: Programs, last: Group) -> None:
    """The few longest outputs go on in a quarter of the rows."""
    rows = len(last.owners) // 4
    if rows >= max(4, len(last.live)) and rows % programs.layout.row_shards == 0:
        picks = np.argsort(last.owners == VACANT, kind="stable")[:rows].astype(np.int32)
        both = last.memory, last.search
        (last.memory, last.search), last.owners = (
            programs.merge(both, both, picks),
            last.owners[picks],
        )
