"""Which of a sweep's runs train together, as lanes of one program."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from attn_research.runs.train import Assignment, train_together
from attn_research.sweeps.jobs import Job
from attn_research.training.lane import Progress
from attn_research.training.mesh import Layout
from attn_research.training.peaks import peak_flops

MOST_LANES = 16
_STEP_SECONDS = 2e-4  # at the device's peak; a shorter step is mostly the starting of kernels
UNLISTED_PEAK = 1e14


@dataclass(frozen=True)
class Group:
    jobs: tuple[Job, ...]
    lanes: int  # of its program, which may be more than the jobs

    @property
    def name(self) -> str:
        return self.jobs[0].name + f" and {len(self.jobs) - 1} more" * (len(self.jobs) > 1)

    def run(self, on_progress: Callable[[Progress], None], device: Any = None) -> list[int]:
        """Which jobs another process holds. Lanes share one device, which is `device` if given."""
        first = self.jobs[0]
        one = device is not None or self.lanes > 1
        layout = Layout.of("data=1" if one else first.mesh, None if device is None else [device])
        requests = [Assignment(job.config, job.folder, on_progress) for job in self.jobs]
        busy = train_together(requests, first.dataset, layout, self.lanes)
        return [n for n, job in enumerate(self.jobs) if job.folder in busy]


@dataclass(frozen=True)
class Grouping:
    """Memory may narrow a program further, once it is compiled."""

    asked: int | None = 1  # None leaves it to the device's speed
    device_kind: str = ""
    devices: int = 1
    workers: int = 1  # the runs that train side by side on a CPU without slowing each other

    def most(self, step_flops: float) -> int:
        if self.asked is not None:
            return self.asked
        wanted = _STEP_SECONDS * (peak_flops(self.device_kind) or UNLISTED_PEAK)
        return max(1, min(MOST_LANES, int(wanted / step_flops)))

    def lanes(self, step_flops: float, runs: int, all_runs: int) -> int:
        """The same for every group of a program, so that it is compiled once.

        At most `runs` of the program are due at a time, and `all_runs` of the whole sweep.
        """
        groups = math.ceil(runs / min(self.most(step_flops), math.ceil(all_runs / self.devices)))
        return math.ceil(runs / groups)

    def take(self, waiting: list[Job], index: int, at_a_time: dict[str, int]) -> Group:
        """Removes that job from `waiting`, with as many of its kind as there are lanes."""
        first = waiting[index]
        lanes = self.lanes(first.step_flops, at_a_time[first.program], sum(at_a_time.values()))
        alike = (n for n in range(index, len(waiting)) if waiting[n].program == first.program)
        chosen: Sequence[int] = [n for n, _ in zip(alike, range(lanes), strict=False)]
        return Group(tuple(reversed([waiting.pop(n) for n in reversed(chosen)])), lanes)
