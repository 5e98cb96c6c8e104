"""Locks that the system releases when their process dies, and what is said where it cannot."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from attn_research.core.errors import UserError, log, require


@contextlib.contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Without `wait`, raises `filelock.Timeout` if another process holds it."""
    require(
        sys.platform != "win32",
        "preparing data and training do not work on Windows; use WSL (`wsl --install`)",
    )
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        if not _has_flock(path.parent):
            _explain_marker(path)
        if not wait:
            raise
        lock.acquire()
    except (NotImplementedError, OSError) as error:
        if isinstance(error, PermissionError) or _has_flock(path.parent):
            raise
        raise UserError(
            f"cannot lock {path}, as its file system has no flock; mount it with locks, "
            "or put --out and ATTN_CACHE on another"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _has_flock(folder: Path) -> bool:
    import fcntl

    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@functools.cache
def _explain_marker(path: Path) -> None:
    log.warning(
        "%s is taken. Its file system has no flock, so the lock outlives a process that is killed; "
        "if nothing else is at work there, delete that file",
        path,
    )
