"""A folder in a Cloud Storage bucket, worked on through a local copy.

Each command makes its own copy and removes it at its end, so the bucket is the only truth and every
resume is one on a fresh machine. `files.write_atomically` uploads what it commits, in any process.
The arrays of a checkpoint are small stand-ins in the copy until `fetch` is asked for them.
"""

import contextlib
import functools
import json
import logging
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import filelock

from attn_research.core.errors import UserError, log, require
from attn_research.core.locks import locked

SUFFIX = ".bucket-copy"
BEAT, SILENCE = 5.0, 30.0  # seconds between a writer's signs of life, and until it counts as dead
_CLAIMS = ".claims/"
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
        copy.fill(folder)


@contextlib.contextmanager
def copy_of(url: str, parent: Path) -> Iterator["Copy"]:
    """An empty copy within `parent`. Errors and notices name the bucket in its place."""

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
            yield copy
        except (UserError, OSError) as error:
            error.args = tuple(map(by_url, error.args))
            raise
        finally:
            log.removeFilter(reworded)


@contextlib.contextmanager
def _held(home: Path) -> Iterator[None]:
    """Removes it afterwards."""
    with locked(lock := home.with_suffix(".lock"), wait=False):
        try:
            yield
        finally:
            # The ledger first, or a worker that is still alive would take the files for deleted.
            for folder in (home / "ledger", home):
                shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


@functools.cache
def _client(emulator: str | None) -> Any:
    """One for each server, which the library reads from the environment."""
    from google.cloud import storage

    return storage.Client(project=None)


def _in_parallel(action: Callable[[Any], None], items: Iterable[Any]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(action, items))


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
        self._name, _, path = self.url.removeprefix("gs://").partition("/")
        self._prefix = f"{path}/" if path else ""
        self.folder, self._ledger = home / "files" / self.url.rpartition("/")[2], home / "ledger"
        self._claim = f"{self._prefix}{_CLAIMS}{home.stem}"

    @classmethod
    def around(cls, path: Path) -> Self | None:
        return next((cls(each) for each in path.parents if each.suffix == SUFFIX), None)

    @contextlib.contextmanager
    def _bucket(self) -> Iterator[Any]:
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

        try:
            yield _client(os.environ.get("STORAGE_EMULATOR_HOST")).bucket(self._name)
        except exceptions.NotFound:
            raise FileNotFoundError(f"{self.url}: no such bucket, or a file has gone") from None
        except (exceptions.Forbidden, exceptions.Unauthorized, GoogleAuthError) as error:
            raise PermissionError(f"{self.url}: {error}") from None
        except (exceptions.GoogleAPIError, DataCorruption, InvalidResponse) as error:
            raise OSError(f"{self.url}: {error}") from None

    def _entry(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self._ledger / name).read_bytes())
        except (FileNotFoundError, ValueError):  # a kill may have cut it short
            return {}

    def _note(self, name: str, **entry: Any) -> None:
        (self._ledger / name).parent.mkdir(parents=True, exist_ok=True)
        (self._ledger / name).write_text(json.dumps(entry))

    def _known(self, place: Path) -> set[str]:
        return _files(self._ledger / place.relative_to(self.folder), self._ledger)

    def pull(self, *, to_write: bool = False) -> None:
        """Makes the copy what the bucket is now. A folder that is not ours is never downloaded."""
        from google.api_core.exceptions import NotFound

        def take(name: str) -> None:
            path, blob = self.folder / name, blobs[name]
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(NotFound):
                if "/arrays/" in name:
                    path.write_bytes(_STAND_IN + blob.name.encode())
                else:  # by name, as a run in progress may have replaced the one that was listed
                    bucket.blob(blob.name).download_to_filename(str(path))
                self._note(name, stamp=_stamp(path), checksum=blob.crc32c)

        with self._bucket() as bucket:
            listing = bucket.list_blobs(prefix=self._prefix, delimiter="/")
            top = {blob.name for blob in listing} | set(listing.prefixes)
            top = {x for x in (x.removeprefix(self._prefix) for x in top) if x[:1] not in ("", ".")}
            if not top & {*_VOUCHERS, "report.html"}:
                others = ", ".join(sorted(top)[:3])
                require(
                    not (to_write and top),
                    f"{self.url} holds other files ({others}); use a new folder",
                )
                return
            listing = bucket.list_blobs(prefix=self._prefix)
            blobs = {blob.name.removeprefix(self._prefix): blob for blob in listing}
            # What a path cannot name, such as the mark of an empty folder, is none of ours.
            odd = {"", ".", "..", _CLAIMS.rstrip("/")}
            names = {name for name in blobs if not odd & set(name.split("/"))}
            for name in self._known(self.folder) - names:
                for each in (self.folder, self._ledger):
                    (each / name).unlink(missing_ok=True)
            changed = (x for x in names if self._entry(x).get("checksum", "") != blobs[x].crc32c)
            _in_parallel(take, changed)

    def fill(self, place: Path) -> None:
        """Puts the real files in place of the stand-ins at or under `place`."""
        from google.api_core.exceptions import NotFound

        def take(name: str) -> None:
            path = self.folder / name
            with path.open("rb") as file:
                if file.read(len(_STAND_IN)) != _STAND_IN:
                    return
                blob, partial = bucket.blob(file.read().decode()), Path(f"{path}.partial")
            with contextlib.suppress(NotFound):  # the manifest will say that it is damaged
                blob.download_to_filename(str(partial))
                if blob.name == self._prefix + name:
                    self._note(name, **self._entry(name) | {"stamp": _stamp(partial)})
                partial.replace(path)

        with self._bucket() as bucket:
            _in_parallel(take, _files(place, self.folder))

    def push(self, place: Path) -> None:
        """Uploads what has changed at or under `place`, and then deletes what has gone from it."""

        def send(name: str) -> None:
            path, blob = self.folder / name, bucket.blob(self._prefix + name)
            with contextlib.suppress(FileNotFoundError):
                self.fill(path)  # a stand-in that was moved must not go up in its file's place
                stamp = _stamp(path)
                blob.upload_from_filename(str(path))
                self._note(name, stamp=stamp, checksum=blob.crc32c)

        def delete(name: str) -> None:
            bucket.delete_blobs([self._prefix + name], on_error=lambda _: None)
            (self._ledger / name).unlink()

        with _uploading, self._bucket() as bucket:
            here = _files(place, self.folder)
            changed = {x for x in here if self._entry(x).get("stamp") != _stamp(self.folder / x)}
            gone = self._known(place) - here
            if (changed or gone) and not bucket.blob(self._claim).exists():
                raise PermissionError(f"another command has taken {self.url} over")
            stages = [{x for x in changed if Path(x).name == voucher} for voucher in _VOUCHERS]
            for names in (changed.difference(*stages), *stages):
                _in_parallel(send, names)
            manifests = {name for name in gone if Path(name).name == _MANIFEST}
            for names in (manifests, gone - manifests):
                _in_parallel(delete, names)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Claims the folder and pulls it. At the end, whatever has not yet gone up does."""
        with self._claimed():
            self.pull(to_write=True)
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError):  # which must not hide the first error
                    self.push(self.folder)
                raise
            self.push(self.folder)

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[None]:
        """Each writer posts a claim and then looks for others, so two never both go on."""

        def beat() -> None:
            while not ended.wait(BEAT):
                with contextlib.suppress(OSError), self._bucket():
                    claim.metadata = {"beat": uuid.uuid4().hex}
                    claim.patch()  # which cannot bring back a claim that another has deleted

        ended = threading.Event()
        with self._bucket() as bucket:
            (claim := bucket.blob(self._claim)).upload_from_string("")
        threading.Thread(target=beat, daemon=True).start()
        try:
            self._outlast_other_claims()
            yield
        finally:
            ended.set()
            with contextlib.suppress(OSError), self._bucket():
                claim.delete()

    def _outlast_other_claims(self) -> None:
        parts = self._prefix.split("/")[:-1]
        above = ("".join(f"{part}/" for part in parts[:n]) + _CLAIMS for n in range(len(parts)))
        prefixes = [self._prefix, *above]

        def others() -> dict[str, Any]:
            blobs = (blob for prefix in prefixes for blob in bucket.list_blobs(prefix=prefix))
            claims = (blob for blob in blobs if f"/{_CLAIMS}" in f"/{blob.name}")
            return {blob.name: blob.metadata for blob in claims if blob.name != self._claim}

        with self._bucket() as bucket:
            if first := others():
                log.warning("%s is claimed; waiting %.0f s for a sign of life", self.url, SILENCE)
            deadline, now = time.monotonic() + SILENCE, first
            while now and time.monotonic() < deadline:
                time.sleep(BEAT / 2)
                now = others()
                if any(name not in first or beat != first[name] for name, beat in now.items()):
                    raise UserError(
                        f"another command is writing to {self.url}; nothing was changed"
                    )
            bucket.delete_blobs(list(now), on_error=lambda _: None)
