"""Folders in the cache, which are built once, checked at each use, and rebuilt if damaged."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from attn_research.core.errors import UserError, log
from attn_research.core.files import NewerFormat, building, file_digest, read_json, write_json

FORMAT = 1
MANIFEST = ".manifest.json"
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that a file system has
_digests: dict[tuple[Path, int, int, int], str] = {}


def known_digest(path: Path) -> str:
    """A file's hash, remembered because every row of a sweep asks and a large file is slow."""
    status = path.stat()
    key = (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if key in _digests:
        return _digests[key]
    settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS  # so an edit would show
    found = file_digest(path)
    if settled:
        _digests[key] = found
    return found


def cached(
    folder: Path, build: Callable[[Path], None], pinned: Mapping[str, str] | None = None
) -> Path:
    """`build` fills a scratch folder, which takes the place of `folder` only once it is whole.

    One process builds while the others wait. `pinned` has the SHA-256 of each file, where known.
    """
    with building(folder, lambda each: _damage(each, pinned) is None) as scratch:
        if scratch is not None:
            if folder.exists():
                log.warning("%s in the cache is made again, as %s", folder, _damage(folder, pinned))
            build(scratch)
            if pinned is None:
                hashes = {path.name: file_digest(path) for path in sorted(scratch.glob("[!.]*"))}
                write_json(scratch / MANIFEST, {"sha256": hashes}, version=FORMAT)
    return folder


def _damage(folder: Path, pinned: Mapping[str, str] | None) -> str | None:
    try:
        hashes = pinned or read_json(folder / MANIFEST, version=FORMAT).get("sha256")
        if not hashes or not isinstance(hashes, Mapping):
            return f"{MANIFEST} is damaged"
        changed = (name for name, sha256 in hashes.items() if known_digest(folder / name) != sha256)
        return next((f"{name} is damaged" for name in changed), None)
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except NewerFormat:
        raise
    except UserError:
        return f"{MANIFEST} is damaged"
