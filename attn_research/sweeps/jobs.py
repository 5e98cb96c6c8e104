"""The runs of a sweep, checked before any is trained."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from attn_research.data.store import Store
from attn_research.devices.layout import Layout
from attn_research.errors import require
from attn_research.models.params import flops_per_token
from attn_research.report.folder import run_folder, run_folders
from attn_research.runs import identity
from attn_research.runs.config import RunConfig
from attn_research.runs.record import FILE, Record
from attn_research.runs.train import Busy, claimed, train_prepared
from attn_research.sweeps.declaration import MAX_RUNS, Changes, Sweep
from attn_research.training.loop import Progress

TYPICAL_CONTEXT = 32  # keys in a sentence, for comparing rows without data


@dataclass(frozen=True)
class Job:
    row: str
    config: RunConfig
    store: Store
    folder: Path
    mesh: str | None

    @property
    def name(self) -> str:
        return f"{self.row} seed {self.config.seed}"

    @property
    def record(self) -> Record | None:
        return Record.read(self.folder) if (self.folder / FILE).exists() else None

    @property
    def finished(self) -> bool:
        record = self.record
        return record is not None and record.finished

    def run(self, on_progress: Callable[[Progress], None]) -> Record:
        layout = Layout.of(self.mesh)
        return train_prepared(self.config, self.store, self.folder, layout, on_progress)

    def record_failure(self, reason: str) -> None:
        """For a run that could not record its own end."""
        try:
            with claimed(self.folder):
                record = self.record or identity.new_record(self.config, self.store)
                if not record.finished:
                    dataclasses.replace(record, status="failed", error=reason).write(self.folder)
        except Busy:
            return


def training_flops(config: RunConfig) -> float:
    per_token = flops_per_token(config.model, config.data.vocab_size, TYPICAL_CONTEXT)
    reads_source_too = config.model.decoder_only and config.task.has_source
    return per_token * (1 + reads_source_too) * config.train.batch_tokens * config.train.steps


@dataclass(frozen=True)
class Selection:
    """The part of a sweep that one command asks for."""

    sweep: Sweep
    scale: str | None = None
    settings: Changes | None = None
    rows: Iterable[str] | None = None
    seeds: int | None = None

    @functools.cached_property
    def runs(self) -> dict[str, list[RunConfig]]:
        sweep = self.sweep
        require(
            self.seeds is None or self.seeds >= 1, f"--seeds must be at least 1, not {self.seeds}"
        )
        configs = sweep.configs(self.rows, scale=self.scale, settings=self.settings)
        counts = {
            row: self.seeds or max(sweep.seeds, sweep.baseline_seeds * (row == sweep.baseline))
            for row in configs
        }
        require(sum(counts.values()) <= MAX_RUNS, f"a sweep is limited to {MAX_RUNS:,} runs")
        return {
            row: [dataclasses.replace(config, seed=config.seed + n) for n in range(counts[row])]
            for row, config in configs.items()
        }

    def stored_runs(self, out: Path) -> Iterable[tuple[Path, RunConfig]]:
        """Every run in the folder that the report would show, with the config it ought to have."""
        for row in self.sweep.named_rows:
            for seed, folder in run_folders(out, row).items():
                config = self.sweep.config(row, scale=self.scale, settings=self.settings)
                yield folder, dataclasses.replace(config, seed=seed)

    def jobs(self, out: Path, mesh: str | None) -> list[Job]:
        """Prepares the data. Seed by seed, and within a seed the dearest rows first."""
        for folder, config in self.stored_runs(out):
            identity.existing_record(folder, config, identity.prepared(config))
        jobs = []
        for row, configs in self.runs.items():
            store = identity.prepared(configs[0])
            jobs += [Job(row, c, store, run_folder(out, row, c.seed), mesh) for c in configs]
        for job in jobs:
            identity.existing_record(job.folder, job.config, job.store)
        return sorted(jobs, key=lambda job: (job.config.seed, -training_flops(job.config)))
