"""Batches that decode in step, so that the unfinished sentences can close up into fewer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Int

from attn_research.decoding.method import Found, Search
from attn_research.inference.programs import Memory, Programs
from attn_research.models.params import Params

VACANT = -1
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


def run_convoy(
    programs: Programs, params: Params, groups: list[Group], slots: Sequence[int]
) -> Iterator[tuple[int, Found]]:
    """Each request with what it found. The caches have `slots[0]` slots, and grow to the others."""
    length, (room, *later) = 0, slots
    while groups:
        if length == room:
            for group in groups:
                group.search = programs.widen(group.search, later[0] - room)
            room = later.pop(0)
        stride, news = min(_STRIDE, room - length), []
        for group in groups:
            for _ in range(stride):
                group.search, latest = programs.advance(params, group.memory, group.search)
            news.append(latest)
        length += stride
        for group, (done, found) in zip(groups, jax.device_get(news), strict=True):
            for row in group.live[done[group.live]]:
                yield int(group.owners[row]), Found(*(x[row] for x in found))
            group.owners[done] = VACANT
        _close_up(programs, groups)


def _close_up(programs: Programs, groups: list[Group]) -> None:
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
