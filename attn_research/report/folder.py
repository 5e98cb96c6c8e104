"""A sweep's folder: `sweep.json`, and a run folder for each row and seed."""

import dataclasses
import re
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from attn_research.errors import UserError, require
from attn_research.files import read_json, write_json
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.record import FILE as RECORD
from attn_research.specs.fields import construct

FORMAT = 1
FILE = "sweep.json"


def run_folder(sweep_folder: Path, row: str, seed: int) -> Path:
    name = re.sub(r"^\.|\.$", "%2E", urllib.parse.quote(row, safe="=+"))
    return sweep_folder / "runs" / name / f"seed-{seed}"


def run_folders(sweep_folder: Path, row: str) -> dict[int, Path]:
    """By seed, those that have a record."""
    records = run_folder(sweep_folder, row, 0).parent.glob(f"seed-*/{RECORD}")
    names = ((re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.parent.name), path) for path in records)
    return dict(sorted((int(match[1]), path.parent) for match, path in names if match))


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a report needs of the declaration, so that it runs none of the user's code."""

    title: str
    scale: str
    baseline: str
    rows: dict[str, dict[str, float]]  # in order, with their published figures
    published_on: str
    claims: list[dict[str, Any]]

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
            (other.title, other.scale, other.baseline)
            == (outline.title, outline.scale, outline.baseline),
            f"{folder} and {folders[0]} hold different sweeps",
        )
        outline = dataclasses.replace(outline, rows=outline.rows | other.rows)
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
    require(bool(rows), f"{folders[0]} has no runs yet")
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
