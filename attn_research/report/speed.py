"""The time that each row takes for a step, from runs that were timed alike."""

import collections
import statistics
from typing import Any, NamedTuple

from attn_research.report.summary import Summary
from attn_research.runs.record import Record


class Setup(NamedTuple):
    device: str
    devices: int
    precision: str
    lanes: int  # runs in one program, each of which is charged its share of the time

    def __str__(self) -> str:
        devices = f"{self.devices} × " * (self.devices > 1)
        lanes = f", as its share of {self.lanes} runs trained together" * (self.lanes > 1)
        return f"on {devices}{self.device} in {self.precision}{lanes}"


class StepTimes(NamedTuple):
    setup: Setup | None
    seconds: dict[str, float]  # the median, for each row that has runs with that setup


def _device(environment: dict[str, Any]) -> str:
    """JAX calls every processor "cpu", and one can be twice as fast as another."""
    device, processor = environment["device"], environment["processor"]
    return f"{device} ({processor})" if device == "cpu" and processor else str(device)


def _setup(record: Record) -> Setup | None:
    """None for a run that did not finish, or moved on its way."""
    setups = {
        Setup(_device(each), each["devices"], each["precision"], each["lanes"])
        for each in record.environments
    }
    timed = record.status == "done" and record.step > 0 and record.train_seconds > 0
    return setups.pop() if timed and len(setups) == 1 else None


def step_times(report: Summary) -> StepTimes:
    """With the one setup that covers the most rows. Tuning runs count too."""
    times: dict[Setup, dict[str, list[float]]] = collections.defaultdict(dict)
    for row in report.trained:
        for record in (*row.done, *report.tuning.get(row.name, ())):
            if (setup := _setup(record)) is not None:
                times[setup].setdefault(row.name, []).append(record.train_seconds / record.step)
    if not times:
        return StepTimes(None, {})
    best = max(times, key=lambda x: (len(times[x]), sum(map(len, times[x].values()))))
    return StepTimes(best, {row: statistics.median(each) for row, each in times[best].items()})
