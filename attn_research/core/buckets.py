"""A folder in a Cloud Storage bucket, worked on through a local copy.

Each command makes its own copy and removes it at its end, so the bucket is the only truth and every
resume is one on a fresh machine. `files.write_atomically` uploads what it commits, in any process.
The arrays of a checkpoint are small stand-ins in the copy until `fetch` is asked for them.
"""

import contextlib
import json
import logging
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import filelock

from attn_research.core.errors import UserError, log, require
from attn_research.core.lease import CLAIMS, Lease, storage
from attn_research.core.locks import locked

SUFFIX = ".bucket-copy"
_MANIFEST, _RECORD = "manifest.json", "record.json"
_VOUCHERS = (_MANIFEST, _RECORD, "sweep.json")  # each goes up after the files that it vouches for
_STAND_IN = b"not fetched yet: "  # and then its name in the bucket
_uploading = threading.Lock()


def is_url(place: object) -> bool:
    return str(place).startswith("gs://")


def publish(path: Path) -> None:
    """If `path` is in a bucket's copy, uploads it, and all else that has changed in its run."""
    if (copy := Copy.around(path)) is not None:
        within = (each for each in path.parents if each.is_relative_to(copy.folder))
        copy.push(next((each for each in within if (each / _RECORD).exists()), path))


def fetch(folder: Path) -> None:
    """If `folder` is in a bucket's copy, downloads the arrays that it lacks."""
    if (copy := Copy.around(folder)) is not None:
        _in_parallel(copy.fill, _files(folder, copy.folder))


@contextlib.contextmanager
def copy_of(url: str, parent: Path, *, write: bool) -> Iterator[Path]:
    """A fresh copy within `parent`. Errors and notices name the bucket in its place."""

    def by_url(text: object) -> Any:
        return text.replace(str(copy.folder), url) if isinstance(text, str) else text

    def reworded(record: logging.LogRecord) -> bool:
        record.msg, record.args = by_url(record.getMessage()), ()
        return True

    url = url.rstrip("/")
    parts = url.removeprefix("gs://").split("/")
    require(not {"", ".", "..", "gs:"} & set(parts), f"{url} is not like gs://BUCKET/FOLDER")
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"*{SUFFIX}"):  # by commands that were killed
        with contextlib.suppress(filelock.Timeout), _held(left):
            pass
    with _held(home := parent / f"{uuid.uuid4().hex}{SUFFIX}"):
        home.mkdir()
        (home / "url").write_text(url, "utf-8")
        copy = Copy(home)
        log.addFilter(reworded)
        try:
            with copy.lease.held() if write else contextlib.nullcontext():
                copy.pull(to_write=write)
                with _pushed_afterwards(copy) if write else contextlib.nullcontext():
                    yield copy.folder
        except (UserError, OSError) as error:
            error.args = tuple(map(by_url, error.args))
            raise
        finally:
            log.removeFilter(reworded)


@contextlib.contextmanager
def _pushed_afterwards(copy: "Copy") -> Iterator[None]:
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # which must not hide the first error
            copy.push(copy.folder)
        raise
    copy.push(copy.folder)


@contextlib.contextmanager
def _held(home: Path) -> Iterator[None]:
    """Locks a copy's home, and removes it afterwards."""
    with locked(lock := home.with_suffix(".lock"), wait=False):
        try:
            yield
        finally:
            # The ledger first, or a worker that is still alive would take the files for deleted.
            for folder in (home / "ledger", home):
                shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def _in_parallel(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(action, names))


def _stamp(path: Path) -> list[int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        return [status.st_ino, status.st_size, status.st_mtime_ns]
    return None


def _files(place: Path, base: Path) -> set[str]:
    """Those at or under `place`, named from `base`, but for locks and half-written files."""
    found = [Path(folder, name) for folder, _, names in os.walk(place) for name in names]
    names = (path.relative_to(base).as_posix() for path in ([place] if place.is_file() else found))
    return {name for name in names if not name.endswith((".lock", ".partial"))}


class Copy:
    """`home` holds the URL, the copied folder, and a ledger of each file as it last travelled."""

    def __init__(self, home: Path) -> None:
        self.url = (home / "url").read_text("utf-8")
        self.folder, self._ledger = home / "files" / self.url.rpartition("/")[2], home / "ledger"
        self.lease = Lease(self.url, home)

    @classmethod
    def around(cls, path: Path) -> Self | None:
        return next((cls(each) for each in path.parents if each.suffix == SUFFIX), None)

    def _entry(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self._ledger / name).read_bytes())
        except (FileNotFoundError, ValueError):  # a kill may have cut it short
            return {}

    def _note(self, name: str, **entry: Any) -> None:
        (self._ledger / name).parent.mkdir(parents=True, exist_ok=True)
        (self._ledger / name).write_text(json.dumps(self._entry(name) | entry))

    def _known(self, place: Path) -> set[str]:
        return _files(self._ledger / place.relative_to(self.folder), self._ledger)

    def _download(self, name: str, path: Path) -> None:
        # One request reads one whole version, even of a file that a run in progress replaces.
        with storage(self.url) as bucket:
            bucket.get_file(f"{self.url}/{name}", str(path), concurrency=1)

    def pull(self, *, to_write: bool = False) -> None:
        """Makes the copy what the bucket is now. A folder that is not ours is never downloaded."""

        def take(name: str) -> None:
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                if "/arrays/" in name:
                    path.write_bytes(_STAND_IN + name.encode())
                else:
                    self._download(name, path)
                self._note(name, stamp=_stamp(path), generation=listed[name])

        with storage(self.url) as bucket:
            found, start = bucket.find(self.url, detail=True), len(self.url) - len("gs:/")
        # What a path cannot name, such as the mark of an empty folder, is none of ours.
        listed = {
            name[start:]: facts["generation"]
            for name, facts in found.items()
            if {"", ".", "..", CLAIMS}.isdisjoint(name[start:].split("/"))
        }
        top = {name.partition("/")[0] for name in listed if not name.startswith(".")}
        if top.isdisjoint({*_VOUCHERS, "report.html"}):
            some = ", ".join(sorted(top)[:3])
            require(
                not (to_write and top), f"{self.url} holds other files ({some}); use a new folder"
            )
            return
        for name in self._known(self.folder) - listed.keys():
            for each in (self.folder, self._ledger):
                (each / name).unlink(missing_ok=True)
        _in_parallel(take, (x for x in listed if self._entry(x).get("generation") != listed[x]))

    def fill(self, name: str) -> None:
        """Puts the real file in the place of a stand-in, which may have been moved."""
        path, partial = self.folder / name, self.folder / f"{name}.partial"
        with path.open("rb") as file:
            if file.read(len(_STAND_IN)) != _STAND_IN:
                return
            stored_as = file.read().decode()
        with contextlib.suppress(FileNotFoundError):  # the manifest will say that it is damaged
            self._download(stored_as, partial)
            if stored_as == name:
                self._note(name, stamp=_stamp(partial))
            partial.replace(path)

    def push(self, place: Path) -> None:
        """Uploads what has changed at or under `place`, and then deletes what has gone from it."""

        def send(name: str) -> None:
            path = self.folder / name
            try:
                self.fill(name)  # a stand-in that was moved must not go up in its file's place
                stamp = _stamp(path)
                bucket.put_file(str(path), f"{self.url}/{name}", consistency="md5")
                self._note(name, stamp=stamp)
            except FileNotFoundError:
                if path.exists():  # or else another thread has pruned it since
                    raise

        def delete(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                bucket.rm_file(f"{self.url}/{name}")
            (self._ledger / name).unlink()

        with _uploading, storage(self.url) as bucket:
            here = _files(place, self.folder)
            changed = {x for x in here if self._entry(x).get("stamp") != _stamp(self.folder / x)}
            vouchers = [{x for x in changed if Path(x).name == each} for each in _VOUCHERS]
            gone = self._known(place) - here
            manifests = {name for name in gone if Path(name).name == _MANIFEST}
            stages = [(send, names) for names in (changed.difference(*vouchers), *vouchers)]
            for action, names in [*stages, (delete, manifests), (delete, gone - manifests)]:
                if names:
                    self.lease.check()
                    _in_parallel(action, names)
