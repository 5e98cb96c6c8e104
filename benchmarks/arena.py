"""Systems take turns at the same work, so that a machine's drift falls on all alike."""

import contextlib
import dataclasses
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from attn_research.training import process

Turn = Callable[[], float]  # does some work, waits for it, and says how much it was


@dataclass(frozen=True)
class Entry:
    system: str  # module.function in benchmarks.systems, which takes the work and gives a Turn
    library: str  # systems of one library share a process, as a TPU admits only one
    allocator: bool = True  # with glibc told to keep freed memory, as `attn` does
    per_core: bool = False  # a pinned process on each core, as in a sweep
    batch_size: int | None = None  # in place of the work's

    def homes(self) -> list[tuple[str, bool, int | None]]:
        cores = process.usable_cores() if self.per_core else [None]
        return [(self.library, self.allocator, core) for core in cores]


def _serve(line: Connection, work: Any, allocator: bool, core: int | None) -> None:
    if core is not None:
        os.sched_setaffinity(0, {core})
    if allocator:
        process.keep_freed_memory()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    process.cache_compiled_programs()
    turns: dict[Entry, Turn] = {}
    while entry := line.recv():
        if entry not in turns:
            module, name = f"benchmarks.systems.{entry.system}".rsplit(".", 1)
            own = (
                dataclasses.replace(work, batch_size=entry.batch_size) if entry.batch_size else work
            )
            turns[entry] = getattr(importlib.import_module(module), name)(own)
        start = time.perf_counter()
        line.send(turns[entry]() / (time.perf_counter() - start))


def contest(
    entries: Iterable[Entry], work: Any, rounds: int, *, warm_turns: int = 2
) -> dict[Entry, list[float]]:
    """Each entry's work a second in each round, summed over its processes."""
    rates: dict[Entry, list[float]] = {entry: [] for entry in entries}
    context, lines = multiprocessing.get_context("spawn"), {}
    with contextlib.ExitStack() as stack:
        for home in dict.fromkeys(home for entry in rates for home in entry.homes()):
            lines[home], far_end = context.Pipe()
            worker = context.Process(target=_serve, args=(far_end, work, *home[1:]))
            worker.start()
            far_end.close()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        for number in range(-warm_turns, rounds):
            print("warming up" if number < 0 else f"round {number + 1}", file=sys.stderr)
            for entry in list(rates)[:: -1 if number % 2 else 1]:
                for home in entry.homes():
                    lines[home].send(entry)
                rates[entry].append(sum(lines[home].recv() for home in entry.homes()))
    return {entry: each[warm_turns:] for entry, each in rates.items()}
