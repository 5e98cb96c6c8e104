"""Finding the train, dev and test files in a folder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from attn_research.data.config import DataConfig
from attn_research.data.tables import Pair, read_table
from attn_research.data.text import plain_name, read_aligned
from attn_research.errors import UserError, require

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "dev": ("dev", "val", "valid", "validation"),
    "test": ("test",),
}
_TABLES = {"tsv": "tsv", "csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}


@dataclass(frozen=True)
class Split:
    """The files of one split. Examples are (source, target); plain text has an empty source."""

    paths: tuple[Path, ...]
    read: Callable[[], Iterator[Pair]]

    def __iter__(self) -> Iterator[Pair]:
        return self.read()


def _parts(path: Path) -> list[str]:
    return re.split(r"[._-]", plain_name(path).casefold())


def split_files(folder: Path) -> dict[str, list[Path]]:
    """The files whose names start with, or else contain, the name of a split."""
    require(folder.is_dir(), f"{folder} is a file; give the folder that holds it, as train.*")
    files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    found: dict[str, list[Path]] = {}
    for path in files:
        words = (re.sub(r"\d+$", "", part) for part in _parts(path))
        splits = (split for word in words for split, names in _SPLIT_NAMES.items() if word in names)
        if split := next(splits, None):
            found.setdefault(split, []).append(path)
    listing = ", ".join(path.name for path in files[:12]) or "nothing"
    require("train" in found, f"{folder} has no file named train.*; it holds {listing}")
    return found


def only(paths: list[Path], what: str) -> Path:
    require(
        len(paths) == 1,
        f"{paths[0].parent} has several files that could be {what}: "
        f"{', '.join(path.name for path in paths)}. Keep one",
    )
    return paths[0]


def parallel_splits(folder: Path, data: DataConfig) -> dict[str, Split]:
    return {name: _parallel(name, files, data) for name, files in split_files(folder).items()}


def _parallel(name: str, files: list[Path], data: DataConfig) -> Split:
    def ending_in(*words: str) -> list[Path]:
        stems = (plain_name(path).casefold().removesuffix(".txt") for path in files)
        endings = tuple(f"{mark}{word.casefold()}" for word in words for mark in "._")
        return [path for path, stem in zip(files, stems, strict=True) if stem.endswith(endings)]

    sides = [ending_in(language) for language in data.languages]
    if not any(sides):
        sides = [ending_in("src", "source"), ending_in("tgt", "trg", "target")]
    tables = ending_in(*_TABLES)
    if all(sides):
        paths = tuple(only(side + tables, f"the {name} set") for side in sides)
        return Split(paths, lambda: ((row[0], row[1]) for row in read_aligned(paths)))
    if tables:
        table = only(tables, f"the {name} set")
        return Split((table,), lambda: read_table(table, _TABLES[_parts(table)[-1]], data))
    source, target = data.languages
    raise UserError(
        f"{files[0].parent} has {', '.join(path.name for path in files)}, but --pair {data.pair} "
        f"needs {name}.{source} and {name}.{target}, or one {name}.tsv, .csv or .jsonl"
    )


def single_files(place: Path, language: str) -> dict[str, Path]:
    """One file a split. A file alone, or alone in its folder, is the training set."""
    visible = [place] if not place.is_dir() else list(place.glob("[!.]*"))
    if len(visible) == 1 and visible[0].is_file():
        return {"train": visible[0]}
    return {
        name: only([path for path in files if language in _parts(path)] or files, f"the {name} set")
        for name, files in split_files(place).items()
    }
