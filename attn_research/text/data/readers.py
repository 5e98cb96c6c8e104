"""Examples from files of any format."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from attn_research.core.errors import UserError, require
from attn_research.text.data import segments
from attn_research.text.data.columns import Reading
from attn_research.text.data.languages import closest
from attn_research.text.data.marks import without_talk_tags
from attn_research.text.data.names import kind_of
from attn_research.text.data.records import read_records
from attn_research.text.data.tables import read_table
from attn_research.text.data.text import Pair, Unfinished, aligned, cleaned, read_long_lines
from attn_research.text.data.tmx import read_tmx
from attn_research.text.data.tokenizer import DOCUMENT_END

_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')


def pairs(paths: tuple[Path, ...], reading: Reading) -> Iterator[Pair]:
    """From one file that has both sides, or from a file for each."""
    rows = _rows(paths[0], reading) if len(paths) == 1 else _aligned_rows(paths, reading)
    first = next(rows, None)
    if first is None:
        raise UserError(f"{paths[0]}, line 1: the file holds no sentence pairs")
    return ((row[0], row[1]) for row in itertools.chain([first], rows))


def running_text(paths: tuple[Path, ...], reading: Reading) -> Iterator[Pair]:
    """Lines, as targets. A very long one comes in `Unfinished` parts.

    The source of a document's last line of text is `DOCUMENT_END`.
    """
    [path], blanks, any_text, inside_line = paths, 0, False, False
    if kind_of(path) in ("plain", "markup"):
        examples: Iterable[Pair] = (("", line) for line in _lines(path, reading))
    else:
        examples = _document_lines(path, reading)
    for mark, line in examples:
        if not inside_line and type(line) is str and not line:
            blanks += 1  # those at the end of the file do not count
            continue
        if blanks:
            yield from itertools.repeat(("", ""), blanks)
        yield mark, line
        blanks, inside_line = 0, isinstance(line, Unfinished)
        any_text = any_text or bool(line.strip())
    require(any_text, f"{path}, line 1: the file is empty")


def _lines(path: Path, reading: Reading) -> Iterable[str]:
    is_markup, lines = segments.peek_markup(read_long_lines(path))
    if is_markup:
        versions = segments.read_versions(lines, path)
        return _one_version(versions, "ref", reading.languages[0], path, reading).segments.values()
    first = next(lines, "")
    if _JSON_OBJECT.match(first):
        reading.notice(f"{path.name} is read as plain text; if it is JSON Lines, name it .jsonl")
    lines = itertools.chain([first], lines)
    if ".tags." in path.name:
        return (line for (line,) in without_talk_tags(zip(lines), path, reading.notice))
    return lines


def _document_lines(path: Path, reading: Reading) -> Iterator[Pair]:
    """A document starts on a new line, so a text reads the same in any format."""
    for (document,) in _rows(path, reading):
        lines = [cleaned(line) for line in document.removesuffix("\n").split("\n")]
        last = max((n for n, line in enumerate(lines) if line.strip()), default=None)
        yield from ((DOCUMENT_END * (n == last), line) for n, line in enumerate(lines))


def _rows(path: Path, reading: Reading) -> Iterator[tuple[str, ...]]:
    kind = kind_of(path)
    if kind in ("json", "parquet"):
        return read_records(path, kind, reading)
    if kind == "tmx":
        return read_tmx(path, reading.languages)
    if kind == "markup":
        return _aligned_rows((path, path), reading)
    return read_table(path, "csv" if kind == "csv" else "tsv", reading)


def _aligned_rows(paths: tuple[Path, ...], reading: Reading) -> Iterator[tuple[str, ...]]:
    sides: list[Iterable[str]] = []
    versions = []
    for path, role, language in zip(paths, ("src", "ref"), reading.languages, strict=True):
        if isinstance(found := segments.versions_or_lines(path), list):
            if paths[0] == paths[1]:
                require(
                    bool(closest(language, [[version.language] for version in found])),
                    f"{path} has no text in {language}, and no file beside it is named for that",
                )
            versions.append(_one_version(found, role, language, path, reading))
            sides.append(versions[-1].segments.values())
        else:
            sides.append(map(cleaned, found))
    if len(versions) == 2:
        same = paths[0] == paths[1] and versions[0] == versions[1]
        require(not same, f"{paths[0]} holds only one side of the pairs")
        sides = list(segments.side_by_side(versions, paths))
    return without_talk_tags(aligned(sides, paths), paths[0], reading.notice)


def _one_version(
    versions: list[segments.Version], role: str, language: str, path: Path, reading: Reading
) -> segments.Version:
    found = segments.choose(versions, role, language)
    require(bool(found), f"{path} has no text in {language}; choose with --pair")
    if len(found) > 1:
        reading.notice(
            f"{path.name} has {len(found)} texts in {language}; only the first, "
            f"{found[0].name!r}, is read"
        )
    return found[0]
