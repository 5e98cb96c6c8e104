"""A sweep's folder: `sweep.json`, and a run folder for each row and seed."""

import dataclasses
import re
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from attn_research.errors import UserError, require
from attn_research.files import digest, read_json, write_json
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.record import FILE as RECORD
from attn_research.specs.fields import construct

FORMAT = 2
FILE = "sweep.json"
_LONGEST_NAME = 240  # bytes; file systems allow 255


def _folder_name(row: str) -> str:
    name = re.sub(r"^\.|\.$", "%2E", urllib.parse.quote(row, safe="=+"))
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]},{digest(row)}"


def run_folder(sweep_folder: Path, row: str, seed: int) -> Path:
    return sweep_folder / "runs" / _folder_name(row) / f"seed-{seed}"


def run_folders(sweep_folder: Path, row: str) -> dict[int, Path]:
    """By seed, those that have a record."""
    records = run_folder(sweep_folder, row, 0).parent.glob(f"seed-*/{RECORD}")
    names = ((re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.parent.name), path) for path in records)
    return dict(sorted((int(match[1]), path.parent) for match, path in names if match))


def tuning_folder(sweep_folder: Path, row: str, rate: float) -> Path:
    return sweep_folder / "tuning" / _folder_name(row) / f"rate-{rate:g}"


def tuning_folders(sweep_folder: Path, row: str) -> list[Path]:
    records = tuning_folder(sweep_folder, row, 1).parent.glob(f"rate-*/{RECORD}")
    return [path.parent for path in records]


def size_folder(sweep_folder: Path, size: float) -> Path:
    """Each size of a ladder is a sweep's folder of its own."""
    return sweep_folder if size == 1 else sweep_folder / "sizes" / f"{size:g}"


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a report needs of the declaration, so that it runs none of the user's code."""

    title: str
    scale: str
    baseline: str
    rows: dict[str, dict[str, float]]  # in order, with their published figures
    published_on: str
    claims: list[dict[str, Any]]
    # Format 1 has none of the rest.
    command: str = ""  # that trains more of this sweep
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)  # from the baseline, by row
    tuned_from: dict[str, float] = field(default_factory=dict)  # each row's first rate
    match: str = ""
    matched_from: dict[str, int] = field(default_factory=dict)  # each row's d_ff as declared
    in_rounds: list[str] = field(default_factory=list)  # rows whose results decided their seeds
    size: float = 1.0
    sizes: list[float] = field(default_factory=list)  # the others of its ladder

    @classmethod
    def read(cls, folder: Path) -> Self:
        require((folder / FILE).is_file(), f"{folder} is not a sweep's folder: it has no {FILE}")
        fields = read_json(folder / FILE, version=FORMAT)
        try:
            return construct(cls, fields, "")
        except UserError as error:
            raise UserError(f"{folder / FILE} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, dataclasses.asdict(self), version=FORMAT)

    def over(self, other: Self) -> Self:
        """With what `other` knows of further rows and sizes."""
        return dataclasses.replace(
            self,
            changes=other.changes | self.changes,
            tuned_from=other.tuned_from | self.tuned_from,
            match=self.match or (other.match if other.matched_from else ""),
            matched_from=other.matched_from | self.matched_from,
            in_rounds=list(dict.fromkeys(other.in_rounds + self.in_rounds)),
            sizes=sorted({*other.sizes, *self.sizes}),
        )


@dataclass(frozen=True)
class Run:
    seed: int
    folder: Path
    record: Record


def read_runs(folders: Sequence[Path]) -> tuple[Outline, dict[str, list[Run]]]:
    """Each row's runs. A run that is in several folders counts once."""
    outline, *others = map(Outline.read, folders)
    for folder, other in zip(folders[1:], others, strict=True):
        require(
            (other.title, other.scale, other.baseline, other.size)
            == (outline.title, outline.scale, outline.baseline, outline.size),
            f"{folder} and {folders[0]} hold different sweeps",
        )
        require(
            bool(other.tuned_from) == bool(outline.tuned_from),
            f"of {folder} and {folders[0]}, one has tuned rates and the other has not",
        )
        outline = dataclasses.replace(outline.over(other), rows=outline.rows | other.rows)
    rows = {}
    for row in outline.rows:
        found = [
            Run(seed, path, Record.read(path))
            for folder in folders
            for seed, path in run_folders(folder, row).items()
        ]
        for run in found:
            _check_belongs(run, found[0])
        finished_last = sorted(found, key=lambda run: (run.seed, run.record.finished))
        if found:
            rows[row] = list({run.seed: run for run in finished_last}.values())
    return outline, rows


def _check_belongs(run: Run, first: Run) -> None:
    """A folder copied by hand must not pass for a further seed."""
    seed = run.record.config.get("seed")
    require(seed == run.seed, f"{run.folder} holds the run of seed {seed}")
    require(
        run.record.fingerprint == first.record.fingerprint
        and all(run.record.data[key] == first.record.data[key] for key in DATA_HASHES),
        f"{run.folder} and {first.folder} differ in config or data, so they are not one row",
    )
