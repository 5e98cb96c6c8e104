"""One run of a sweep, as an executor is given it."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

from attn_research.core.files import digest
from attn_research.core.specs import to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.source import current_reach
from attn_research.runs import identity
from attn_research.runs.config import RunConfig
from attn_research.runs.record import FILE, Record
from attn_research.runs.sweep_folder.layout import SPARE
from attn_research.runs.train import Busy, claimed
from attn_research.training.workload import Dataset


def with_short_run(flops: float, config: RunConfig) -> float:
    """A run's FLOPs and about those of its short run, which shares the steps at the full rate."""
    unshared = config.optimizer.cooldown if config.optimizer.decay == "constant" else 1
    return flops * (1 + (config.train.short_budget or 0) * unshared)


@dataclass(frozen=True)
class Job:
    name: str
    row: str
    config: RunConfig
    dataset: Dataset
    folder: Path
    mesh: str | None
    flops: float

    @property
    def step_flops(self) -> float:
        return self.flops / self.config.train.steps

    @property
    def work(self) -> float:
        return with_short_run(self.flops, self.config)

    @functools.cached_property
    def program(self) -> str:
        """The same for jobs that one compiled program serves."""
        code = [current_reach(kind) for kind in own_classes(self.config)]
        return digest([to_json(self.config.program_key()), code, str(self.dataset.folder)])

    @property
    def record(self) -> Record | None:
        return Record.read(self.folder) if (self.folder / FILE).exists() else None

    @property
    def is_spare(self) -> bool:
        return (self.folder / SPARE).exists()

    @property
    def finished(self) -> bool:
        record = self.record
        return record is not None and record.finished

    def record_failure(self, reason: str) -> None:
        """For a run that could not record its own end."""
        try:
            with claimed(self.folder):
                record = self.record or identity.new_record(self.config, self.dataset)
                if not record.finished:
                    dataclasses.replace(record, status="failed", error=reason).write(self.folder)
        except Busy:
            return
