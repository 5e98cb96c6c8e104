"""The right to write to a folder in a bucket, which one command has at a time.

The lease is a small file that names its holder. Each upload of it must match the generation that
was last seen, so of two commands only one succeeds. Nothing is patched, as the usual scope of a
cloud machine may upload but not patch.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from attn_research.core.errors import UserError, log

CLAIMS = ".claims"
# Seconds between renewals; without one until the holder stops; and until others take it for dead.
BEAT, PATIENCE, SILENCE = 5.0, 15.0, 30.0
_TIMEOUT = 5.0  # for each request of a renewal, which the library would retry for too long


@contextlib.contextmanager
def storage(url: str) -> Iterator[Any]:
    """Cloud Storage, with each of its failures as an OSError that names `url`."""
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # or it asks the cloud what machine this is
    from gcsfs.core import GCSFileSystem

    token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else "google_default"
    try:
        yield GCSFileSystem(token=token, access="read_write", use_listings_cache=False)
    except FileNotFoundError:
        raise FileNotFoundError(f"{url}: no such bucket, or a file has gone") from None
    except Exception as error:  # the library's errors share no base class
        if isinstance(error, UserError) or url in str(error):
            raise
        denied = "Forbidden" in str(error) or "credentials" in str(error).lower()
        reason = " ".join(str(error).split()) or type(error).__name__
        raise (PermissionError if denied else OSError)(f"{url}: {reason}") from None


class Lease:
    """`home` is a local folder that the holder's processes share. Its name is the holder's."""

    def __init__(self, url: str, home: Path) -> None:
        self._url, self._holder, self._lapse = url, home.name, home / "lapse"
        self._folder = PurePosixPath(url.removeprefix("gs://"))
        self._file = f"{self._folder}/{CLAIMS}/lease"

    def check(self, timeout: float | None = None) -> str:
        """The lease's generation, or an error if it is no longer ours."""
        if self._lapse.exists():
            raise OSError(self._lapse.read_text("utf-8"))
        with storage(self._url) as bucket, contextlib.suppress(FileNotFoundError):
            found = bucket.info(self._file, timeout=timeout)
            if found.get("metadata", {}).get("holder") == self._holder:
                return found["generation"]
        raise PermissionError(f"another command has taken {self._url} over")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """A thread renews the lease. If it cannot, it interrupts the block, as Ctrl-C would."""

        def renew() -> None:
            renewed = time.monotonic()
            while not ended.wait(BEAT):
                try:
                    self._upload(self.check(_TIMEOUT), _TIMEOUT)
                    renewed = time.monotonic()
                except OSError as error:
                    if time.monotonic() - renewed >= PATIENCE:
                        self._lapse.write_text(f"cannot renew the lease: {error}", "utf-8")
                        if is_main and holder.ident:
                            signal.pthread_kill(holder.ident, signal.SIGINT)
                        return

        holder, ended = threading.current_thread(), threading.Event()
        renewer = threading.Thread(target=renew, daemon=True)
        # A shell starts a background command with SIGINT ignored, and it must stop all the same.
        is_main = holder is threading.main_thread()
        if is_deaf := is_main and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            self._take()
            renewer.start()
            try:
                yield
            finally:
                ended.set()
                renewer.join()
        except KeyboardInterrupt:
            if not self._lapse.exists():
                raise
        finally:
            if is_deaf:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
            with contextlib.suppress(OSError), storage(self._url) as bucket:
                self.check()
                bucket.rm_file(self._file)
        if self._lapse.exists():
            self.check()

    def _upload(self, generation: str | int, timeout: float | None = None) -> None:
        mine = {"holder": self._holder}
        with storage(self._url) as bucket:
            bucket.pipe_file(
                self._file, b"held", metadata=mine, if_generation_match=generation, timeout=timeout
            )

    def _claims(self) -> dict[str, str]:
        """The generation of each lease on this folder, on one inside it, or on one around it."""
        places = [self._folder, *(above / CLAIMS for above in self._folder.parents[:-1])]
        with storage(self._url) as bucket:
            found = (each for x in places for each in bucket.find(str(x), detail=True).items())
            return {name: facts["generation"] for name, facts in found if f"/{CLAIMS}/" in name}

    def _take(self) -> None:
        refusal = f"another command is writing to {self._url}; nothing was changed"
        if silent := self._claims():
            log.warning("%s is claimed; waiting %.0f s for a sign of life", self._url, SILENCE)
        deadline = time.monotonic() + SILENCE
        while silent and time.monotonic() < deadline:
            time.sleep(BEAT / 2)
            if not (now := self._claims()).items() <= silent.items():
                raise UserError(refusal)
            silent = now
        try:
            self._upload(silent.get(self._file, 0))
        except OSError:
            if self._claims().get(self._file) == silent.get(self._file):
                raise
            raise UserError(refusal) from None
        # No generation guards the folders inside and around this one, so it looks at them again.
        others = {name: each for name, each in self._claims().items() if name != self._file}
        if not others.items() <= silent.items():
            raise UserError(refusal)
        for name in others:
            with storage(self._url) as bucket, contextlib.suppress(FileNotFoundError):
                bucket.rm_file(name)
