"""The one reader of text. Lines end at LF, whatever else Unicode counts as a line break."""

import codecs
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from attn_research.core.errors import UserError
from attn_research.text.data.compressed import Unreadable, file_chunks, stream_chunks

Pair = tuple[str, str]  # a source and its target; running text has empty sources
MAX_LINE_LENGTH = 1_000_000  # characters
BOM = "\ufeff"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Unfinished(str):
    """A part of a line that is too long to hold at once. The line goes on in the next item."""


def read_lines(path: Path) -> Iterator[str]:
    return map(cleaned, raw_lines(file_chunks(path), str(path)))


def stream_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Lines in NFC and without their endings, each as soon as it is complete."""
    return map(cleaned, raw_lines(stream_chunks(stream), name))


def read_long_lines(path: Path) -> Iterator[str]:
    """Lines of any length, the longest in `Unfinished` parts."""
    tail = ""
    for part in raw_lines(file_chunks(path), str(path), in_parts=True):
        text = unicodedata.normalize("NFC", tail + part if tail else part.lstrip(BOM))
        if isinstance(part, Unfinished):
            # Its last letter may yet combine with an accent at the start of the next part.
            text, tail = Unfinished(text[:-32]), text[-32:]
        else:
            text, tail = text.rstrip("\r"), ""
        yield text


def cleaned(line: str) -> str:
    # Files that were joined with `cat` have a BOM at the start of each part.
    return unicodedata.normalize("NFC", line.lstrip(BOM).rstrip("\r"))


def raw_lines(chunks: Iterator[bytes], name: str, *, in_parts: bool = False) -> Iterator[str]:
    """Decoded, and otherwise as they stand."""
    number = 1
    try:
        for line in _split(_decoded(chunks), in_parts):
            if len(line) > MAX_LINE_LENGTH and not in_parts:
                raise Unreadable(f"longer than the limit of {MAX_LINE_LENGTH:,} characters")
            if "\0" in line:
                raise Unreadable("a NUL byte; is the file binary, or UTF-16 without a BOM?")
            yield line
            number += type(line) is str
    except Unreadable as error:
        raise UserError(f"{name}, line {number}: {error}") from None


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    head = next(chunks, b"")
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
    decoder = codecs.getincrementaldecoder(encoding)()
    for chunk in itertools.chain([head], chunks, [b""]):
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            yield error.object[: error.start].decode(error.encoding)  # so the line number is right
            raise Unreadable(
                f"byte 0x{error.object[error.start]:02X} is not valid {encoding.upper()}; "
                "save the file as UTF-8"
            ) from None


def _split(chunks: Iterator[str], in_parts: bool) -> Iterator[str]:
    pending, ending, seen_lf = "", "\n", False
    for chunk in chunks:
        pending += chunk
        seen_lf = seen_lf or "\n" in chunk
        if ending == "\r" and seen_lf:
            raise Unreadable("lines end in CR up to here, and in LF further on")
        if not seen_lf and len(pending) > MAX_LINE_LENGTH and "\r" in pending[:-1]:
            ending = "\r"
        if ending == "\r" or "\n" in chunk:
            *lines, pending = pending.split(ending)
            yield from lines
        if len(pending) > MAX_LINE_LENGTH:
            kept = int(in_parts)  # so that the line has a last part, even if the file ends here
            yield Unfinished(pending[: len(pending) - kept])
            pending = pending[len(pending) - kept :]
    if pending.lstrip(BOM):
        yield from [pending] if seen_lf else pending.removesuffix("\r").split("\r")


def read_aligned(paths: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    return aligned([read_lines(path) for path in paths], paths)


def aligned(files: Sequence[Iterable[str]], paths: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    """Line k of every file together. Blank lines at the end of the files do not count."""
    counts, blank_rows, any_text = [0] * len(paths), 0, False
    rows = itertools.zip_longest(*files)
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
