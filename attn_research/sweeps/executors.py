"""Where a sweep's runs are carried out on this machine."""

import collections
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import jax

from attn_research.devices import hosts
from attn_research.devices.layout import Layout
from attn_research.devices.process import local_gpus, usable_cores
from attn_research.errors import describe, log, require
from attn_research.runs.config import RunConfig
from attn_research.runs.identity import check_kernels
from attn_research.runs.progress import ProgressDisplay
from attn_research.runs.train import Busy
from attn_research.sweeps.agenda import Agenda
from attn_research.sweeps.pool import BUSY_WAIT, Pool, Slot
from attn_research.sweeps.portability import check_portable


class Executor(Protocol):
    def check(self, mesh: str | None, configs: list[RunConfig]) -> None: ...
    def run(self, agenda: Agenda, out: Path) -> None: ...

    @property
    def cores(self) -> int | None:
        """Those that will do the work, if that is this machine's CPU."""


@dataclass
class Local:
    """Worker processes on cores or on `gpus`. With no workers, this process and all its devices."""

    workers: int | None = None
    gpus: tuple[str, ...] = ()  # those that this process has left alone, one for each worker

    def check(self, mesh: str | None, configs: list[RunConfig]) -> None:
        require((self.workers or 0) >= 0, f"--workers must be 0 or more, not {self.workers}")
        if self.gpus:
            count = len(self.gpus)
            require((self.workers or 0) <= count, f"--workers {self.workers} needs as many GPUs")
            check_portable(configs)
            return
        hosts.check_joined()
        device = Layout.of(mesh).device
        for config in configs:
            check_kernels(config, device)
        if jax.default_backend() != "cpu" or jax.process_count() > 1:
            require(
                (self.workers or 0) <= 1,
                f"--workers {self.workers} cannot share devices that this process holds",
            )
            self.workers = 0
        if self.workers != 0:
            check_portable(configs)

    @property
    def cores(self) -> int | None:
        return None if self.gpus or jax.default_backend() != "cpu" else len(usable_cores())

    def run(self, agenda: Agenda, out: Path) -> None:
        if self.workers == 0:
            _run_here(agenda)
            return
        cores = usable_cores()
        # Finished runs count too: a run resumed on more cores may round otherwise.
        count = min(agenda.most_runs, self.workers or len(self.gpus) or len(cores))
        slots = [
            Slot(tuple(cores[n::count] or cores), self.gpus[n] if self.gpus else None)
            for n in range(count)
        ]
        Pool(agenda, slots).run()


def local_executor(workers: int | None, mesh: str | None) -> Local:
    """For a process in which JAX has not started: with several GPUs it leaves them to workers."""
    gpus = local_gpus()
    if len(gpus) < 2 or mesh is not None or workers == 0 or jax.distributed.is_initialized():
        return Local(workers)
    keep_off_accelerators()
    return Local(workers, gpus)


def keep_off_accelerators() -> None:
    """This process only; what it starts still sees them."""
    if not os.environ.get("JAX_PLATFORMS", "").startswith("cpu"):
        jax.config.update("jax_platforms", "cpu")


def _run_here(agenda: Agenda) -> None:
    waiting = collections.deque(agenda.new_jobs())
    with ProgressDisplay() as display:
        while waiting:
            job, started = waiting.popleft(), time.monotonic()
            try:
                job.run(display.watcher(job.name))
            except Busy:
                waiting.append(job)
                time.sleep(BUSY_WAIT)
                continue
            except Exception as error:
                if jax.process_count() > 1:  # the other hosts may be anywhere in the run
                    raise
                log.debug("%s failed", job.name, exc_info=True)
                job.record_failure(describe(error))
            finally:
                display.forget(job.name)
            agenda.ended(job, time.monotonic() - started)
            waiting += agenda.new_jobs()
