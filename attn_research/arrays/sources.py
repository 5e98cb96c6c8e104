"""Every source of arrays becomes files, so that one reader serves them all."""

import hashlib
import re
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.arrays.examples import SPLITS, Examples, hash_of, named
from attn_research.core.cache import cached, known_digest
from attn_research.core.download import fetch
from attn_research.core.errors import UserError, describe, log, require, unknown
from attn_research.core.files import cache_folder, digest, local_path, missing
from attn_research.core.scripts import built_in_files, load_file

BUILT_IN = "scale:"  # so that a folder named images is never taken for the scale's data
_LABELS = {
    "images": "Fashion-MNIST",
    "series": "ETTh1",
    "audio": "the Free Spoken Digit Dataset",
    "proteins": "Docking Benchmark 5",
}
_SPELLINGS = {"train": ("train",), "dev": ("dev", "val", "valid", "validation"), "test": ("test",)}


def _script(source: str) -> tuple[Path, str] | None:
    """The file that makes the arrays, and its function."""
    if found := re.fullmatch(rf"{BUILT_IN}(\w+)(?::(\w+))?", source):
        if found[1] not in (files := built_in_files("scales")):
            raise unknown("scale on arrays", found[1], files)
        return files[found[1]], found[2] or "splits"
    found = re.fullmatch(r"(.+\.py)(?::(\w+))?", source)
    return (local_path(found[1]), found[2] or "splits") if found else None


def is_users_code(source: str) -> bool:
    return not source.startswith(BUILT_IN) and _script(source) is not None


def label(source: str) -> str:
    """What a record calls the data. It holds no more of a path than the last two names."""
    if (name := source.removeprefix(BUILT_IN)) != source:
        return _LABELS.get(name, f"generated {name}")
    return "/".join(local_path(source).parts[1:][-2:])


def check_name(source: str) -> None:
    script = _script(source)
    if not (path := script[0] if script else local_path(source)).exists():
        raise missing(path, "the data ")


def locate(source: str) -> Path:
    """A folder of .npz files, or a user's own file."""
    check_name(source)
    if (script := _script(source)) is None:
        return local_path(source)
    (file, function), made = script, cache_folder() / "made"
    if source.startswith(BUILT_IN):
        folder = made / f"{file.stem}-{digest([known_digest(file), function])}"
        return cached(folder, lambda scratch: _write(scratch, _made_by(file, function)))
    # A user's function may read other files, so only its result can say whether it has changed.
    splits = _made_by(file, function)
    folder = made / digest({name: hash_of(x) for name, x in splits.items()})
    return cached(folder, lambda scratch: _write(scratch, splits))


def _made_by(file: Path, function: str) -> dict[str, Examples]:
    names, where = vars(load_file(file)), f"{file.name}:{function}"
    require(callable(names.get(function)), f"{file} defines no function named {function}")
    try:
        splits = names[function]()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{where} failed: {describe(error)}") from error
    require(
        isinstance(splits, Mapping)
        and splits.keys() <= {*SPLITS}
        and all(isinstance(each, Mapping) for each in splits.values()),
        f'{where} must return a dict of arrays for each of "train", "dev" and perhaps "test"',
    )
    return {name: named(arrays, f"{where}, {name}") for name, arrays in splits.items()}


def _write(folder: Path, splits: dict[str, Any]) -> None:
    for name, examples in splits.items():
        np.savez(folder / f"{name}.npz", **examples)


def npz_files(folder: Path) -> dict[str, Path]:
    """By split."""
    require(folder.is_dir(), f"{folder} must be a folder with train.npz and dev.npz")
    present, found = sorted(folder.iterdir()), dict[str, Path]()
    for split, stems in _SPELLINGS.items():
        own = [x for x in present if x.suffix.lower() == ".npz" and x.stem.lower() in stems]
        require(len(own) < 2, f"{' and '.join(map(str, own))} could each be the {split} set")
        require(bool(own) or split == "test", f"{folder} has no {split}.npz")
        found |= {split: own[0]} if own else {}
    return found


def fetched(url: str, name: str) -> Path:
    """A download, which is kept. Give its content to `pinned`, as archives can be packed anew.

    Args:
        url: Where it is.
        name: Of the file in the cache's `downloads`, where a copy can also be put by hand.

    Examples:
        >>> def splits():
        ...     table = np.load(fetched("http://localhost:8000/table.npz", "table.npz"))
        ...     return {x: {"series": table[x]} for x in ("train", "dev")}
    """
    if not (path := cache_folder() / "downloads" / name).exists():
        log.info("downloading %s", url)
        try:
            fetch(url, path)
        except OSError as error:
            raise UserError(
                f"could not download {url}: {error}\nTry again, or save it as {path}"
            ) from None
    return path


def pinned(content: bytes, sha256: str) -> bytes:
    """The content, if it is the one that was expected.

    Args:
        content: Of a download.
        sha256: Its hash, in hexadecimal.

    Examples:
        >>> pinned(b"", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")
        b''
    """
    require(
        (found := hashlib.sha256(content).hexdigest()) == sha256,
        f"a download has the SHA-256 {found}, and should have {sha256}. Delete it from "
        f"{cache_folder() / 'downloads'} and try again",
    )
    return content


def members(archive: Path, pattern: str) -> dict[str, bytes]:
    """The files of a tar archive whose paths end in a pattern, by their last names, in order.

    Args:
        archive: Compressed or not. Nothing is unpacked to the disk.
        pattern: A regular expression.

    Examples:
        >>> def clips(archive):
        ...     return list(members(archive, r"[.]wav").values())
    """
    found = {}
    with tarfile.open(archive, "r|*") as files:
        for member in files:
            if re.search(f"{pattern}$", member.name) and (file := files.extractfile(member)):
                found[Path(member.name).name] = file.read()
    return dict(sorted(found.items()))
