"""The lines of a TSV or CSV file, as rows of cells."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from attn_research.core.errors import UserError, require
from attn_research.text.data.columns import Reading, find_columns
from attn_research.text.data.text import MAX_LINE_LENGTH, read_lines

Row = tuple[int, list[str]]  # a line number and its cells

SAMPLE_ROWS = 200
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_DOUBLED_OPENING = re.compile(r'^"""|\s""\w')  # which dialogue such as "Yes.""No." lacks


def tsv_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """Quotes are text, unless every cell is quoted."""
    rows: Iterator[Row] = enumerate((line.split("\t") for line in read_lines(path)), 1)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    if sample and all(len(cells) == 1 for _, cells in sample):
        names = tuple(re.split("[,;|]", sample[0][1][0]))
        if len(names) > 1 and find_columns(names, reading.languages, reading.chosen):
            return csv_rows(path)  # its header shows that it is CSV under another name
    rows = itertools.chain(sample, rows)
    filled = [cell for _, cells in sample for cell in cells if cell]
    if len(filled) < 6 or not all(map(_QUOTED.fullmatch, filled)):
        return _noting_quotes(path, rows, reading)
    reading.notice(f"{path.name} has every cell in quotes, as a spreadsheet saves it; they go")
    return ((number, list(map(_unquoted, cells))) for number, cells in rows)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def _noting_quotes(path: Path, rows: Iterable[Row], reading: Reading) -> Iterator[Row]:
    count = first = 0
    telltale = bare = False
    for number, cells in rows:
        if with_quotes := [cell for cell in cells if '"' in cell]:
            doubled = [x for x in with_quotes if _QUOTED.fullmatch(x) and '""' in x[1:-1]]
            bare = bare or not all(map(_QUOTED.fullmatch, with_quotes))
            telltale = telltale or any(map(_DOUBLED_OPENING.search, doubled))
            if doubled:
                count, first = count + 1, first or number
        yield number, cells
    if count:
        advice = ". If a spreadsheet did add them, rename the file to .csv"
        reading.notice(
            f"{path.name}: {count:,} line(s), from line {first}, have doubled quotes such as a "
            "spreadsheet adds. They may be text, and are kept" + advice * (telltale and not bare)
        )


def csv_rows(path: Path) -> Iterator[Row]:
    # The csv module takes a lone CR for a line end; NUL, which no line holds, stands in for it.
    lines = (line.replace("\r", "\0") + "\n" for line in read_lines(path))
    sample = list(itertools.islice(lines, SAMPLE_ROWS))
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
