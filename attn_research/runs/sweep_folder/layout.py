"""Where each run of a sweep lies."""

import re
import urllib.parse
from collections.abc import Iterable
from pathlib import Path

from attn_research.core.files import digest
from attn_research.runs.record import FILE as RECORD
from attn_research.trial.dials import Settings
from attn_research.trial.plan import RunKey

# Marks a run that was trained ahead of need. Until it is called for, nothing is judged by it.
SPARE = ".spare"
_LONGEST_NAME = 240  # bytes; file systems allow 255


def _folder_name(row: str) -> str:
    name = re.sub(r"^\.|\.$", "%2E", urllib.parse.quote(row, safe="=+"))
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]},{digest(row)}"


def _with_records(parent: Path, pattern: str, spares: bool) -> list[Path]:
    folders = (path.parent for path in parent.glob(f"{pattern}/{RECORD}"))
    return [folder for folder in folders if spares or not (folder / SPARE).exists()]


def run_folder(sweep_folder: Path, row: str, seed: int) -> Path:
    return sweep_folder / "runs" / _folder_name(row) / f"seed-{seed}"


def by_seed(folders: Iterable[Path]) -> dict[int, Path]:
    names = ((re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.name), path) for path in folders)
    return dict(sorted((int(match[1]), path) for match, path in names if match))


def run_folders(sweep_folder: Path, row: str, *, spares: bool = False) -> dict[int, Path]:
    """By seed, those that have a record."""
    return by_seed(_with_records(run_folder(sweep_folder, row, 0).parent, "seed-*", spares))


def tuning_parent(sweep_folder: Path, row: str) -> Path:
    return sweep_folder / "tuning" / _folder_name(row)


def tuning_folder(sweep_folder: Path, row: str, settings: Settings) -> Path:
    """The values of any further dials follow the rate, in the order of `sweep.json`."""
    values = ",".join(f"{value:.12g}" for _, value in settings)
    return tuning_parent(sweep_folder, row) / f"rate-{values}"


def folder_of(sweep_folder: Path, run: RunKey) -> Path:
    if run.tuning:
        return tuning_folder(sweep_folder, run.row, run.settings)
    return run_folder(sweep_folder, run.row, run.seed)


def tuning_folders(sweep_folder: Path, row: str, *, spares: bool = False) -> list[Path]:
    return _with_records(tuning_parent(sweep_folder, row), "rate-*", spares)


def size_folder(sweep_folder: Path, size: float) -> Path:
    """Each size of a ladder is a sweep's folder of its own."""
    return sweep_folder if size == 1 else sweep_folder / "sizes" / f"{size:g}"
