"""The one reader of text. Lines end at LF, whatever else Unicode counts as a line break."""

import codecs
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from attn_research.core.errors import UserError
from attn_research.text.data.compressed import Chunks, Unreadable, file_chunks, stream_chunks

Pair = tuple[str, str]  # a source and its target; running text has empty sources
MAX_LINE_LENGTH = 1_000_000  # characters
MAX_DOCUMENT_LENGTH = 100_000_000  # in a line of JSON, or in a file that is held whole
BOM = "\ufeff"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Unfinished(str):
    """A part of a line that is too long to hold at once. The line goes on in the next item."""


def _marked(error: Any) -> tuple[str, int]:
    """A byte that cannot be decoded becomes a NUL and a surrogate, so that its line is known."""
    return "\0" + chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("attn", _marked)


def read_lines(path: Path) -> Iterator[str]:
    return map(cleaned, raw_lines(path))


def stream_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Lines in NFC and without their endings, each as soon as it is complete."""
    return map(cleaned, _lines(stream_chunks(stream), name, MAX_LINE_LENGTH))


def read_long_lines(path: Path) -> Iterator[str]:
    """Lines of any length, the longest in `Unfinished` parts."""
    tail = ""
    for part in _lines(file_chunks(path), str(path), MAX_LINE_LENGTH, in_parts=True):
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


def raw_lines(path: Path, limit: int = MAX_LINE_LENGTH) -> Iterator[str]:
    """Decoded, and otherwise as they stand."""
    return _lines(file_chunks(path), str(path), limit)


def _lines(chunks: Iterator[bytes], name: str, limit: int, in_parts: bool = False) -> Iterator[str]:
    number, line = 1, ""
    try:
        text, ending = _opened(chunks)
        while (part := text.readline(limit + 1)) not in ("", BOM) or isinstance(line, Unfinished):
            if len(line := part.removesuffix(ending)) > limit:
                if not in_parts:
                    raise Unreadable(f"longer than the limit of {limit:,} characters")
                line = Unfinished(line)
            if "\n" in line:
                raise Unreadable("lines end in CR up to here, and in LF further on")
            if "\0" in line:
                if bad := re.match("[^\0]*\0([\udc00-\udcff])", line):
                    raise Unreadable(
                        f"byte 0x{ord(bad[1]) - 0xDC00:02X} is not valid {text.encoding.upper()}; "
                        "save the file as UTF-8"
                    )
                raise Unreadable("a NUL byte; is the file binary, or UTF-16 without a BOM?")
            yield line
            number += type(line) is str
    except Unreadable as error:
        raise UserError(f"{name}, line {number}: {error}") from None


def _opened(chunks: Iterator[bytes]) -> tuple[io.TextIOWrapper, str]:
    """The text, in the encoding that a BOM names, and what ends its lines."""
    head, start, encoding = b"", "", "utf-8"
    while "\n" not in start and len(start) <= MAX_LINE_LENGTH and (chunk := next(chunks, b"")):
        head += chunk
        encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
        start = head.decode(encoding, "replace")
    ending = "\r" if "\n" not in start and "\r" in start[:-1] else "\n"
    return io.TextIOWrapper(Chunks(head, chunks), encoding, "attn", ending), ending  # type: ignore[arg-type]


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
