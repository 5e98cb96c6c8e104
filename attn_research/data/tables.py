"""Sentence pairs from one TSV, CSV or JSON Lines file."""

import collections
import csv
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attn_research.data.config import DataConfig
from attn_research.data.text import MAX_LINE_LENGTH, read_lines
from attn_research.errors import UserError, log, require

Pair = tuple[str, str]
Row = tuple[int, list[str]]  # a line number and its cells

_SAMPLE_ROWS = 200
_ROLES = ({"source", "src", "input"}, {"target", "tgt", "trg", "output", "reference"})
_LANGUAGES = {
    "cs": {"czech", "ces"},
    "de": {"german", "deutsch", "deu", "ger"},
    "en": {"english", "englisch", "eng"},
    "es": {"spanish", "español", "spa"},
    "fr": {"french", "français", "fra", "fre"},
    "it": {"italian", "ita"},
    "ja": {"japanese", "jpn"},
    "nl": {"dutch", "nld"},
    "pt": {"portuguese", "por"},
    "ru": {"russian", "rus"},
    "zh": {"chinese", "zho"},
}
_ADVICE = "name the source and target with --columns, such as --columns 1,2"
_say_once = functools.lru_cache(16)(log.info)  # a file is read in several passes


def read_table(path: Path, kind: str, data: DataConfig) -> Iterator[Pair]:
    """`kind` is "tsv", "csv" or "jsonl"."""
    if kind == "jsonl":
        pairs = _json_pairs(path, data)
    else:
        pairs = _column_pairs(path, _tsv_rows(path) if kind == "tsv" else _csv_rows(path), data)
    first = next(pairs, None)
    if first is None:
        raise UserError(f"{path}, line 1: the file holds no sentence pairs")
    yield first
    yield from pairs


def _find(names: list[str], data: DataConfig) -> list[int] | None:
    """Where the source and the target are among a header's or a JSON object's names."""
    if data.columns is not None:
        choices = [[{name.strip().casefold()} for name in _two_columns(data.columns)]]
    else:
        codes = [code.casefold() for code in data.languages]
        choices = [[{code} | _LANGUAGES.get(code, set()) for code in codes], list(_ROLES)]
    names = [name.strip().strip('"').casefold() for name in names]
    for sides in choices:
        found = [[i for i, name in enumerate(names) if name in side] for side in sides]
        if all(len(places) == 1 for places in found):
            return [places[0] for places in found]
    return None


def _two_columns(columns: str) -> list[str]:
    names = [name.strip() for name in columns.split(",")]
    require(
        len(names) == len(set(names)) == 2 and all(names),
        f"--columns takes two different names or numbers, such as 1,2, not {columns!r}",
    )
    return names


def _json_pairs(path: Path, data: DataConfig) -> Iterator[Pair]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where}: not a JSON object on one line ({error})") from None
        if isinstance(fields, dict) and isinstance(fields.get("translation"), dict):
            fields = fields["translation"]
        require(isinstance(fields, dict), f"{where}: not a JSON object")
        keys = list(fields)
        found = _find(keys, data)
        if found is None:
            raise UserError(
                f"{where}: the keys {keys[:10]} do not give one source and one target for "
                f"{data.columns or data.pair}; name them with --pair or --columns"
            )
        yield _json_text(fields[keys[found[0]]], where), _json_text(fields[keys[found[1]]], where)


def _json_text(value: Any, where: str) -> str:
    if value is None:
        return ""
    require(isinstance(value, str), f"{where}: a sentence must be a JSON string")
    require(not re.search("[\0\ud800-\udfff]", value), f"{where}: a NUL or half a surrogate pair")
    return unicodedata.normalize("NFC", value)


def _tsv_rows(path: Path) -> Iterator[Row]:
    return ((number, line.split("\t")) for number, line in enumerate(read_lines(path), 1))


def _csv_rows(path: Path) -> Iterator[Row]:
    # The csv module takes a lone CR for a line end; NUL, which no line holds, stands in for it.
    lines = (line.replace("\r", "\0") + "\n" for line in read_lines(path))
    sample = list(itertools.islice(lines, _SAMPLE_ROWS))
    stated = re.fullmatch(r"sep=(.)\n", sample[0]) if sample else None
    if stated:
        sample[0] = "\n"
    delimiter = stated[1] if stated else _delimiter(path, sample)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    start = 1
    try:
        reader = csv.reader(
            itertools.chain(sample, lines), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        for cells in reader:
            yield start, [cell.replace("\0", "\r") for cell in cells]
            start = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path}, line {start}: not valid CSV ({error})") from None


def _delimiter(path: Path, sample: list[str]) -> str:
    def even_rows(delimiter: str) -> int:
        try:
            widths = collections.Counter(map(len, csv.reader(sample, delimiter=delimiter)))
        except csv.Error:
            return 0
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    (best, delimiter), (second, rival), *_ = sorted((even_rows(d), d) for d in ",;\t|")[::-1]
    require(
        best == 0 or best > second,
        f"{path}: both {delimiter!r} and {rival!r} could separate the columns; "
        "say which in a first line such as sep=;",
    )
    return delimiter


def _column_pairs(path: Path, rows: Iterator[Row], data: DataConfig) -> Iterator[Pair]:
    rows = (row for row in rows if any(cell.strip() for cell in row[1]))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    width = collections.Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    skipped, named = _header(path, sample, width, data)
    if skipped:
        _say_once(f"{path}: the sentences start after line {sample[skipped - 1][0]}")
    sample = sample[skipped:]
    columns = named or _unnamed_columns(path, sample, width, data)
    to_the_end = (data.columns or "").endswith("-")
    for number, cells in itertools.chain(sample, rows):
        if to_the_end:
            cells = [*cells[: columns[1]], "\t".join(cells[columns[1] :])]
        elif len(cells) <= max(columns) or any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {number}: {len(cells)} columns, where most lines have {width}"
                + ". If the target holds tabs, give --columns 1,2-" * (len(cells) > width)
            )
        require(len(cells) > max(columns), f"{path}, line {number}: too few columns")
        yield cells[columns[0]], cells[columns[1]]


def _header(
    path: Path, sample: list[Row], width: int, data: DataConfig
) -> tuple[int, list[int] | None]:
    """How many rows come before the sentences, and the columns if a header names them."""
    titles = 0
    while titles < len(sample) - 1 and width > 1 and _is_title(sample[titles][1], width):
        titles += 1
    if data.header is False:
        return titles, None
    for index, (_, cells) in enumerate(sample[: titles + 5]):
        above_are_titles = all(sum(map(bool, above)) < 2 for _, above in sample[:index])
        if above_are_titles and not _numbers(data) and (found := _find(cells, data)):
            return index + 1, found
    if data.header:
        return titles + 1, None
    number, cells = sample[titles]
    words = [max(len(cell.split()) for cell in row) for _, row in sample[titles + 1 :]]
    looks_like_names = all(re.fullmatch(r'[\w "/()-]{0,24}', cell) for cell in cells) and all(
        len(cell.split()) <= 2 for cell in cells
    )
    require(
        not (looks_like_names and words and sum(n > 2 for n in words) > 0.8 * len(words)),
        f"{path}, line {number}: {cells[:10]} may be a header, but does not name "
        f"{data.columns or data.pair}. Decide with --header or --no-header, or name two of its "
        "columns with --columns",
    )
    return titles, None


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) == 1 < width


def _numbers(data: DataConfig) -> list[int] | None:
    match = re.fullmatch(r"\s*([1-9]\d{0,5})\s*,\s*([1-9]\d{0,5})-?", data.columns or "")
    return [int(n) - 1 for n in match.groups()] if match else None


def _unnamed_columns(path: Path, sample: list[Row], width: int, data: DataConfig) -> list[int]:
    if data.columns is not None:
        _two_columns(data.columns)
        numbers = _numbers(data)
        if numbers is None:
            raise UserError(f"{path} has no header that names the columns {data.columns}")
        return numbers

    def holds_text(column: int) -> bool:
        cells = (cells[column] for _, cells in sample if len(cells) > column)
        return any(re.search(r"[^\W\d]", cell) for cell in cells)

    columns = [0, 1] if width == 2 else list(filter(holds_text, range(width)))
    require(width > 1, f"{path}: each line must hold a source and a target, in two columns")
    require(len(columns) == 2, f"{path} has {len(columns)} columns of text; {_ADVICE}")
    _say_once(f"{path}: column {columns[0] + 1} is read as {data.languages[0]}")
    return columns
