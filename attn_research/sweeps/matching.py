"""Giving each row of a folder as much as its baseline has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from attn_research.core.errors import UserError, log, require
from attn_research.runs import start
from attn_research.runs.config import RunConfig
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps import sizing, timing
from attn_research.sweeps.selection import Selection
from attn_research.training.workload import Dataset


class DeclaredRows(Protocol):
    """What matching reads of a `SweepFolder`."""

    selection: Selection
    declared: dict[str, RunConfig]
    baseline: str
    old: Outline | None
    path: Path
    at_size: str

    def dataset(self, config: RunConfig) -> Dataset: ...
    def runs_of(self, row: str) -> list[Path]: ...
    def match_of(self, row: str) -> str: ...


@dataclass(frozen=True)
class Matcher:
    folder: DeclaredRows
    step_times: dict[str, float]  # as multiples of the baseline's; it adds those that it measures
    mesh: str | None
    times_here: bool  # whether this process has the devices that will train

    def matched(self, row: str) -> RunConfig:
        """By its width, then by its steps, but by neither if the row sets it."""
        folder, match, fixed = self.folder, self.folder.match_of(row), self._set_by(row)
        config, base = folder.declared[row], folder.declared[folder.baseline]
        if row == folder.baseline or match == "none":
            return config
        both = [folder.dataset(config), folder.dataset(base)]
        if match != "time" and "model.d_ff" not in fixed:
            config = self._with_width(row, sizing.matched(config, base, match, both))
        ratio = self._step_time(row) if match == "time" else None
        if "train.steps" in fixed or config.train.steps != base.train.steps:
            return config
        if ratio is None:
            steps = sizing.equal_steps(config, base, match, both)
        else:
            steps = max(1, round(base.train.steps / ratio))
        old = self.folder.old
        if (
            old
            and old.matched_on.get(row, old.match) == match
            and row not in old.steps_from
            and self.folder.runs_of(row)
        ):
            return config  # as it was begun, perhaps by a release that matched no steps
        try:
            return sizing.with_steps(config, steps, fixed)
        except UserError as error:
            raise UserError(f"row {row}, matched to {steps} steps: {error}") from None

    def _set_by(self, row: str) -> set[str]:
        fixed = self.folder.selection.set_by(row)
        require(
            not ("model.d_ff" in fixed and self.folder.old and row in self.folder.old.matched_from)
            or not self.folder.runs_of(row),
            f"row {row} sets model.d_ff, but its runs in {self.folder.path} were matched to "
            "another. They still open with `attn report`; to train it as it is set, choose "
            "another --out",
        )
        return fixed

    def _with_width(self, row: str, config: RunConfig | None) -> RunConfig:
        if config is None and self.folder.match_of(row) == "params":
            log.warning("row %s is not matched: it is larger than the base with any d_ff", row)
        if config is not None and config.start is not None and config != self.folder.declared[row]:
            try:
                start.transfer(config)
            except UserError:
                log.warning("row %s is not matched: its source's weights need their d_ff", row)
                return self.folder.declared[row]
        return config or self.folder.declared[row]

    def _step_time(self, row: str) -> float:
        """A stored time stands if the row has runs, or another command has just measured it."""
        old = self.folder.old
        if old and row in old.step_times and (self.folder.runs_of(row) or row in self.step_times):
            self.step_times[row] = old.step_times[row]
        if row not in self.step_times:
            require(
                self.times_here,
                "--match time times the steps in this process, on the device that trains them; "
                "run it on one host, with --workers 0 and no Slurm, or use --match flops",
            )
            log.info("timing row %s%s beside %s", row, self.folder.at_size, self.folder.baseline)
            pair = (self.folder.declared[x] for x in (row, self.folder.baseline))
            ours, theirs = ((config, self.folder.dataset(config)) for config in pair)
            self.step_times[row] = timing.relative_time(ours, theirs, self.mesh)
        return self.step_times[row]
