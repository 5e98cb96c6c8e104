"""A sweep's runs in the launcher's own process, which is how a TPU's chips must be used."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from attn_research.core.errors import describe, log
from attn_research.runs.progress import ProgressDisplay
from attn_research.sweeps.agenda import Agenda
from attn_research.sweeps.groups import Group, Grouping
from attn_research.sweeps.jobs import Job
from attn_research.sweeps.pool import BUSY_WAIT
from attn_research.training.stopping import Interrupted, stop_requests

_Outcome = tuple[list[Job], list[Job], float]  # ended, held by another process, and seconds


def run_here(agenda: Agenda, grouping: Grouping, devices: Sequence[Any]) -> None:
    """Each device takes its own groups, from a thread. `[None]` gives each the job's whole mesh."""
    waiting = agenda.new_jobs()

    def settle(ended: list[Job], busy: list[Job], seconds: float) -> None:
        if ended:
            agenda.ended(*ended, seconds=seconds, at_once=len(devices))
        waiting.extend([*busy, *agenda.new_jobs()])

    with ProgressDisplay() as display:
        if len(devices) == 1:
            while waiting:
                settle(
                    *_carry_out(grouping.take(waiting, 0, agenda.at_a_time), devices[0], display)
                )
            return
        idle, running = list(devices), dict[Future[_Outcome], Any]()
        with stop_requests() as stop, ThreadPoolExecutor(len(devices)) as threads:
            while running or (waiting and not stop.is_set()):
                while waiting and idle and not stop.is_set():
                    group, device = grouping.take(waiting, 0, agenda.at_a_time), idle.pop(0)
                    running[threads.submit(_carry_out, group, device, display)] = device
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    idle.insert(0, running.pop(future))  # first, as it has compiled the most
                    if not isinstance(future.exception(), Interrupted):
                        settle(*future.result())
        if stop.is_set():
            raise Interrupted("the sweep stopped, and the runs in progress are saved", stop.signal)


def _carry_out(group: Group, device: Any, display: ProgressDisplay) -> _Outcome:
    started, busy = time.monotonic(), []
    try:
        busy = group.run(display.watcher(group.name), device)
    except Exception as error:
        if jax.process_count() > 1:  # the other hosts may be anywhere in the run
            raise
        log.debug("%s failed", group.name, exc_info=True)
        for job in group.jobs:
            job.record_failure(describe(error))
    finally:
        display.forget(group.name)
    seconds = time.monotonic() - started
    time.sleep(BUSY_WAIT * bool(busy))
    ended = [job for n, job in enumerate(group.jobs) if n not in busy]
    return ended, [group.jobs[n] for n in busy], seconds
