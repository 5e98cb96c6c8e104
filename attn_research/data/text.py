"""The one reader of text. Lines end at LF, whatever else Unicode counts as a line break."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import sys
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from attn_research.errors import UserError

MAX_LINE_LENGTH = 1_000_000  # characters
_CHUNK = 1 << 16
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.open(file)


_DECOMPRESSORS = {".xz": lzma.open, ".bz2": bz2.open, ".zst": _open_zstd}


def plain_name(path: Path) -> str:
    """Without the ending of a compressed file."""
    return path.stem if path.suffix.casefold() in (".gz", *_DECOMPRESSORS) else path.name


class _Unreadable(Exception):
    """The reason, before the line number is known."""


def read_lines(path: Path) -> Iterator[str]:
    if path.is_dir():
        raise UserError(f"{path} is a folder, not a text file")
    if not path.exists():
        raise UserError(f"{path} does not exist")
    with path.open("rb") as file:
        decompress = _DECOMPRESSORS.get(path.suffix.casefold())
        yield from stream_lines(decompress(file) if decompress else file, str(path))  # type: ignore[operator]


def stream_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Lines in NFC and without their endings, each as soon as it is complete."""
    number = 1
    try:
        for line in _split(_decoded(stream)):
            if "\0" in line:
                raise _Unreadable("a NUL byte; is the file binary, or UTF-16 without a BOM?")
            # Files that were joined with `cat` have a BOM at the start of each part.
            yield unicodedata.normalize("NFC", line.lstrip("\ufeff").rstrip("\r"))
            number += 1
    except _Unreadable as error:
        raise UserError(f"{name}, line {number}: {error}") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{name}, line {number}: cut-off or damaged ({error})") from None


def _decoded(stream: IO[bytes]) -> Iterator[str]:
    reader = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(stream)  # type: ignore[type-var]
    source: io.BufferedIOBase = reader
    head = reader.peek(4)
    if head.startswith(b"\x1f\x8b"):
        source = unzipped = gzip.GzipFile(fileobj=reader)
        head = unzipped.peek(4)
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
    decoder = codecs.getincrementaldecoder(encoding)()
    while True:
        chunk = source.read1(_CHUNK)
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            yield error.object[: error.start].decode(error.encoding)  # so the line number is right
            raise _Unreadable(
                f"byte 0x{error.object[error.start]:02X} is not valid {encoding.upper()}; "
                "save the file as UTF-8"
            ) from None
        if not chunk:
            return


def _split(chunks: Iterator[str]) -> Iterator[str]:
    pending, ending, seen_lf = "", "\n", False
    for chunk in chunks:
        pending += chunk
        seen_lf = seen_lf or "\n" in chunk
        if ending == "\r" and seen_lf:
            raise _Unreadable("lines end in CR up to here, and in LF further on")
        if not seen_lf and len(pending) > MAX_LINE_LENGTH and "\r" in pending:
            ending = "\r"
        *lines, pending = pending.split(ending)
        yield from map(_within_limit, lines)
        _within_limit(pending)
    if pending.lstrip("\ufeff"):
        yield from [pending] if seen_lf else pending.removesuffix("\r").split("\r")


def _within_limit(line: str) -> str:
    if len(line) > MAX_LINE_LENGTH:
        raise _Unreadable(f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
    return line


def read_aligned(paths: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    """Line k of every file together. Blank lines at the end of the files do not count."""
    counts, blank_rows, any_text = [0] * len(paths), 0, False
    rows = itertools.zip_longest(*map(read_lines, paths))
    for number, row in enumerate(rows, 1):
        counts = [
            count if line is None else number for count, line in zip(counts, row, strict=True)
        ]
        if not any(line and not line.isspace() for line in row):
            blank_rows += 1
            continue
        if None in row:
            for later in rows:
                counts = [n + (line is not None) for n, line in zip(counts, later, strict=True)]
            sizes = (f"{path} has {n:,} lines" for path, n in zip(paths, counts, strict=True))
            raise UserError(f"the files are not line-aligned: {' and '.join(sizes)}")
        yield from itertools.repeat(("",) * len(paths), blank_rows)
        yield row
        blank_rows, any_text = 0, True
    if not any_text:
        raise UserError(f"{paths[0]}, line 1: the file is empty")
