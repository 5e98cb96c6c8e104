"""The bytes of a file, decompressed as they are read."""

import bz2
import functools
import gzip
import io
import itertools
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from attn_research.core.errors import require
from attn_research.core.files import missing

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Text shrinks about fivefold. No stretch of this size may come from under 1/500 of it.
MAX_EXPANSION, EXPANSION_WINDOW = 500, 64_000_000
EXPANDS_TOO_FAR = (
    f"{EXPANSION_WINDOW // 10**6} MB of it expand past the limit of {MAX_EXPANSION} times their "
    "compressed size; if it really is text, store it uncompressed"
)
_CHUNK = 1 << 16
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".xz": lzma.open,
    ".bz2": bz2.open,
    # By default zstd refuses the window of `--long=31`, with which large corpora are packed.
    ".zst": functools.partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class Unreadable(Exception):
    """The reason, before the place in the file is known."""


class Chunks(io.BufferedIOBase):
    """Chunks of bytes as the file that `io.TextIOWrapper` reads."""

    def __init__(self, first: bytes, others: Iterator[bytes]) -> None:
        self._chunks = itertools.chain([first], others)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        return next(self._chunks, b"")


def plain_name(path: Path) -> str:
    """Without the ending of a compressed file."""
    return path.stem if path.suffix.casefold() in (".gz", *_DECOMPRESSORS) else path.name


def file_chunks(path: Path) -> Iterator[bytes]:
    require(not path.is_dir(), f"{path} is a folder, not a text file")
    if not path.exists():
        raise missing(path)
    with path.open("rb") as file:
        yield from stream_chunks(file, path.suffix)


def stream_chunks(stream: IO[bytes], suffix: str = "") -> Iterator[bytes]:
    """gzip is known by its first bytes, as a pipe has no name."""
    file = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    try:
        is_gzip = file.peek(2).startswith(b"\x1f\x8b")
        decompress = gzip.open if is_gzip else _DECOMPRESSORS.get(suffix.casefold())
        source: Any = decompress(file) if decompress else file
        chunks = iter(lambda: source.read1(_CHUNK), b"")
        yield from _within_expansion(chunks, file) if decompress and file.seekable() else chunks
    except _DAMAGE as error:
        raise Unreadable(f"cut-off or damaged ({error})") from None


def _within_expansion(chunks: Iterator[bytes], file: IO[bytes]) -> Iterator[bytes]:
    """Holds bytes back until enough of the file accounts for them, so that a refusal is quick."""
    held: list[bytes] = []
    size = start = 0
    try:
        for chunk in chunks:
            held.append(chunk)
            size += len(chunk)
            if file.tell() - start >= EXPANSION_WINDOW // MAX_EXPANSION:
                yield from held
                held, size, start = [], 0, file.tell()
            elif size > EXPANSION_WINDOW:
                raise Unreadable(EXPANDS_TOO_FAR)
    except _DAMAGE:
        yield from held  # so that the message has the right line
        raise
    yield from held
