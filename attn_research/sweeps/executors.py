"""Where a sweep's runs are carried out on this machine."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import jax
import psutil

from attn_research.core.errors import require
from attn_research.runs.config import RunConfig
from attn_research.runs.identity import check_kernels
from attn_research.sweeps.dispatch import Worker, WorkerProcess, dispatch
from attn_research.sweeps.groups import Grouping
from attn_research.sweeps.portability import check_portable
from attn_research.sweeps.schedule import JobQueue
from attn_research.training import hosts
from attn_research.training.mesh import Layout
from attn_research.training.process import gpu_kind, local_gpus, usable_cores

_MOST_ON_A_GPU = 8  # workers; with small models, compiling and scoring take longer than training
_MOST_LANES_ASKED = 256


class Executor(Protocol):
    def check(self, mesh: str | None, configs: list[RunConfig]) -> None: ...
    def run(self, queue: JobQueue, out: Path) -> None: ...

    @property
    def cores(self) -> int | None:
        """Those that will do the work, if that is this machine's CPU."""

    @property
    def grouping(self) -> Grouping:
        """Known after `check`."""


@dataclass
class Local:
    """Worker processes on cores or on `gpus`. With no workers, this process and all its devices."""

    workers: int | None = None
    gpus: tuple[str, ...] = ()  # those that this process has left alone, for its workers
    lanes: int | None = None  # None is one on a CPU, and elsewhere what the device has room for
    grouping: Grouping = field(default=Grouping(), init=False)

    def check(self, mesh: str | None, configs: list[RunConfig]) -> None:
        require((self.workers or 0) >= 0, f"--workers must be 0 or more, not {self.workers}")
        require(
            self.lanes is None or 1 <= self.lanes <= _MOST_LANES_ASKED,
            f"--lanes must be from 1 to {_MOST_LANES_ASKED}, not {self.lanes}",
        )
        if self.gpus:
            self.grouping = Grouping(self.lanes, gpu_kind(self.gpus[0]), len(self.gpus))
            check_portable(configs)
            return
        hosts.check_joined()
        layout = Layout.of(mesh)
        several = layout.mesh.size > 1 or layout.pmap
        whole_mesh = jax.process_count() > 1 or (mesh is not None and several)
        require(
            not whole_mesh or (self.lanes or 1) == 1,
            "--lanes puts several runs on one device, so it cannot go with a mesh of several",
        )
        for config in configs:
            check_kernels(config, layout.device)
        if jax.default_backend() != "cpu" or jax.process_count() > 1:
            require(
                (self.workers or 0) <= 1,
                f"--workers {self.workers} cannot share devices that this process holds",
            )
            self.workers = 0
        if not whole_mesh:
            lanes = self.lanes or (1 if layout.device.platform == "cpu" else None)
            devices = layout.mesh.size if self.workers == 0 else 1
            workers = self._unshared_workers() if lanes == 1 else 1
            self.grouping = Grouping(lanes, layout.device.device_kind, devices, workers)
        if self.workers != 0:
            check_portable(configs)

    def _unshared_workers(self) -> int:
        """Two threads of one core share its arithmetic, so they count as one."""
        cores = min(len(usable_cores()), psutil.cpu_count(logical=False) or 1)
        return cores if self.workers is None else max(1, min(self.workers, cores))

    @property
    def cores(self) -> int | None:
        return None if self.gpus or jax.default_backend() != "cpu" else len(usable_cores())

    def run(self, queue: JobQueue, out: Path) -> None:
        if self.workers != 0:
            dispatch(queue, self.grouping, self._processes(queue))
        elif self.grouping.devices == 1:
            dispatch(queue, self.grouping, [Worker()])
        elif _are_small(queue, self.grouping):
            dispatch(queue, self.grouping, [Worker(device=device) for device in jax.devices()])
        else:
            dispatch(queue, Grouping(), [Worker()])

    def _processes(self, queue: JobQueue) -> list[WorkerProcess]:
        cores, gpus = usable_cores(), self.gpus
        count = len(gpus or cores)
        if gpus and _are_small(queue, Grouping(None, self.grouping.device_kind)):
            count = max(count, min(_MOST_ON_A_GPU * count, len(cores) // 2, len(queue.at_a_time)))
        # Finished runs count too: a run resumed on more cores may round otherwise.
        count = min(queue.most_runs, self.workers or count)
        if not gpus:
            return [WorkerProcess(cores=cores[n::count] or cores) for n in range(count)]
        sharers = -(-count // len(gpus))  # which leave it to the system to share the cores
        chosen = (gpus[n % len(gpus)] for n in range(count))
        return [WorkerProcess(cores=cores, gpu=gpu, sharers=sharers) for gpu in chosen]


def _are_small(queue: JobQueue, grouping: Grouping) -> bool:
    """Whether each run would leave most of a device idle."""
    return all(grouping.most(job.step_flops) > 1 for job in queue.jobs.values())


def local_executor(workers: int | None, mesh: str | None, lanes: int | None = None) -> Local:
    """For a process in which JAX has not started: it leaves any GPUs to workers."""
    gpus = local_gpus()
    if not gpus or mesh is not None or workers == 0 or jax.distributed.is_initialized():
        return Local(workers, lanes=lanes)
    keep_off_accelerators()
    return Local(workers, gpus, lanes)


def keep_off_accelerators() -> None:
    """This process only; what it starts still sees them."""
    if not os.environ.get("JAX_PLATFORMS", "").startswith("cpu"):
        jax.config.update("jax_platforms", "cpu")
