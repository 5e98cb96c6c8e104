"""Writing files so that a crash leaves the old content or the new, and reading them back."""

import contextlib
import difflib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

from attn_research.core import buckets
from attn_research.core.errors import UserError
from attn_research.core.locks import locked


class NewerFormat(UserError):
    """A file from a later release, which must not be taken for a damaged one."""


def cache_folder() -> Path:
    """Where downloads, prepared data and compiled programs are kept."""
    chosen = os.environ.get("ATTN_CACHE") or platformdirs.user_cache_dir("attn-research")
    return Path(chosen).expanduser().resolve()


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path) or str(path).startswith("gs:/"):  # as a Path spells it
        raise UserError(f"{path} is a URL; give a local or mounted folder, or for runs gs://…")
    return Path(path).expanduser().resolve()


def opened(
    place: str | os.PathLike[str], *, write: bool = False
) -> contextlib.AbstractContextManager[Path]:
    """A run's or a sweep's folder, on this machine or in a bucket."""
    if buckets.is_url(place):
        return buckets.copy_of(str(place), cache_folder() / "buckets", write=write)
    return contextlib.nullcontext(local_path(place))


def resolved(place: str | os.PathLike[str]) -> str:
    """For messages, and for telling whether two places are one."""
    if buckets.is_url(place):
        return "gs://" + str(place).removeprefix("gs://").rstrip("/")
    return str(local_path(place))


def missing(path: Path, what: str = "") -> UserError:
    """The error for a path that does not exist, with the nearest name beside it."""
    beside = [each.name for each in path.parent.glob("*") if each.name != path.name]
    nearest = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.75)
    hint = f"; did you mean {path.with_name(nearest[0])}?" if nearest else ""
    return UserError(f"{what}{path} does not exist{hint}")


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    buckets.publish(path)


def write_json(path: Path, fields: dict[str, Any], *, version: int) -> None:
    """One top-level key a line, so that long lists of numbers leave the file readable."""
    lines = (
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in {"format": version, **fields}.items()
    )
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    return read_versioned(path, version=version)[0]


def read_versioned(path: Path, *, version: int) -> tuple[dict[str, Any], int]:
    """The fields of a file from `write_json`, and its format, which may be at most `version`."""
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if not isinstance(fields, dict) or type(fields.get("format")) is not int:
        raise UserError(f"{path} was not written by attn-research: it has no format number")
    if (found := fields.pop("format")) > version:
        raise NewerFormat(
            f"{path} has format {found}, and this attn-research reads up to {version}; upgrade it"
        )
    return fields, found


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def building(folder: Path, is_whole: Callable[[Path], bool] = Path.exists) -> Iterator[Path | None]:
    """A scratch folder that becomes `folder` if the block ends well, or None if that is whole.

    One process builds while the others wait, so a half-built folder never counts as cached.
    """
    if is_whole(folder):
        yield None
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{folder.name}.lock"), wait=True):
        if is_whole(folder):
            yield None
            return
        scratch = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
            flush_folder(scratch)
            shutil.rmtree(folder, ignore_errors=True)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def flush_folder(folder: Path) -> None:
    """Put a folder's files on the disk before anything vouches for them."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
