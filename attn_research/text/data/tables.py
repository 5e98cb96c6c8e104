"""Text from the columns of one TSV or CSV file."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from attn_research.core.errors import UserError, counted, log, require, unknown
from attn_research.text.data.columns import Reading, find_columns
from attn_research.text.data.languages import closest
from attn_research.text.data.text import MAX_LINE_LENGTH, read_lines

Line = tuple[int, list[str]]  # a line number and its cells

_SAMPLE_ROWS = 200
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_DOUBLED_OPENING = re.compile(r'^"""|\s""\w')  # which dialogue such as "Yes.""No." lacks
_ADVICE = "name the source and target with --columns, such as --columns 1,2"
_TATOEBA_CREDIT = re.compile(r"CC-BY [\d.]+ .*Attribution: ")
_say_once = functools.lru_cache(16)(log.info)  # a file is read in several passes


def read_table(path: Path, kind: str, reading: Reading) -> Iterator[tuple[str, ...]]:
    """A text for each language. `kind` is "tsv" or "csv"."""
    rows = csv_rows(path) if kind == "csv" else _tsv_rows(path, reading)
    rows = (row for row in rows if any(cell.strip() for cell in row[1]))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    width = collections.Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
    skipped, named = _header(path, sample, width, reading)
    if skipped:
        _say_once(f"{path}: the sentences start after line {sample[skipped - 1][0]}")
    columns = _columns(path, sample, skipped, named, width, reading)
    last, to_the_end = columns[-1], (reading.data.columns or "").endswith("-")
    for number, cells in itertools.chain(sample[skipped:], rows):
        if to_the_end:
            cells = [*cells[:last], "\t".join(cells[last:])]
        elif len(cells) <= max(columns) or any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {number}: {counted(len(cells), 'column')}, "
                f"where most lines have {width}"
                + ". If the target holds tabs, give --columns 1,2-"
                * (len(cells) > width)
            )
        require(len(cells) > max(columns), f"{path}, line {number}: too few columns")
        yield tuple(cells[column] for column in columns)


def _header(
    path: Path, sample: list[Line], width: int, reading: Reading
) -> tuple[int, list[int] | None]:
    """How many rows come before the sentences, and the columns if a header names them."""
    data, titles = reading.data, 0
    while titles < len(sample) - 1 and len(sample[titles][1]) == 1 < width:
        titles += 1
    if data.header is False:
        return titles, None
    chosen = None if reading.numbers else reading.chosen
    for index, (_, cells) in enumerate(sample[: titles + 5]):
        above_are_titles = all(sum(map(bool, above)) < 2 for _, above in sample[:index])
        if above_are_titles and (found := find_columns(tuple(cells), reading.languages, chosen)):
            return index + 1, found
    if data.header or chosen:
        return titles + 1, None
    (number, cells), *others = _full_rows(sample[titles:])
    words = [max(len(cell.split()) for cell in row) for _, row in others]
    looks_like_names = all(re.fullmatch(r'[\w "/()-]{0,24}', cell) for cell in cells) and all(
        len(cell.split()) <= 2 for cell in cells
    )
    require(
        not (looks_like_names and words and sum(n > 2 for n in words) > 0.8 * len(words)),
        f"{path}, line {number}: {cells[:10]} may be a header, but does not name "
        f"{data.columns or '-'.join(reading.languages)}. Decide with --header or --no-header, "
        "or name the text's columns with --columns",
    )
    return titles, None


def _full_rows(rows: list[Line]) -> list[Line]:
    """Without titles that a spreadsheet padded to the table's width, which go as blank pairs."""
    return [row for row in rows if sum(map(bool, row[1])) > 1] or rows


def _columns(
    path: Path,
    sample: list[Line],
    skipped: int,
    named: list[int] | None,
    width: int,
    reading: Reading,
) -> list[int]:
    if numbers := reading.numbers:
        if named and named != numbers:
            reading.notice(
                f"{path.name} is read by --columns {reading.data.columns}, though its header "
                f"suggests {','.join(str(column + 1) for column in named)}"
            )
        return numbers
    if named:
        if named[0] > named[-1]:
            reading.target_first = path
            reading.check_one_direction()
        return named
    if reading.chosen:
        names = [cell.strip() for cell in sample[skipped - 1][1]] if skipped else []
        missing = [x for x in reading.chosen if x.casefold() not in map(str.casefold, names)]
        hint = f": {unknown('column', missing[0], names)}" if names and missing else ""
        raise UserError(f"{path} has no header that names the columns {reading.data.columns}{hint}")
    return _unnamed_columns(path, sample[skipped:], width, reading)


def _unnamed_columns(path: Path, sample: list[Line], width: int, reading: Reading) -> list[int]:
    def cells_of(column: int) -> list[str]:
        return [cells[column] for _, cells in _full_rows(sample) if len(cells) > column]

    with_text = [n for n in range(width) if any(re.search(r"[^\W\d]", x) for x in cells_of(n))]
    if len(reading.languages) == 1:
        require(len(with_text) == 1, f"{path} has no column `text`; name one with --columns")
        return with_text
    require(
        width > 1,
        f"{path}: each line must hold a source and a target, in two columns. "
        "Tabs part them, or in a file named .csv commas or semicolons",
    )
    if with_text == [0, 1, 2] and all(map(_TATOEBA_CREDIT.match, cells_of(2))):
        english_is_target = closest("en", [[x] for x in reading.languages]) == [1]
        columns = [1, 0] if english_is_target else [0, 1]  # these files put English first
    else:
        columns, reading.unnamed = [0, 1] if width == 2 else with_text, path
        require(len(columns) == 2, f"{path} has {len(columns)} columns of text; {_ADVICE}")
        reading.check_one_direction()
        source, target = reading.languages
        if re.search(rf"(?i)(?<![a-z]){target}[-_]{source}(?![a-z])", path.name):
            reading.notice(
                f"{path.name} has no header, and its first column is read as {source} in spite "
                "of its name; --columns 2,1 reads it the other way"
            )
    _say_once(f"{path}: column {columns[0] + 1} is read as {reading.languages[0]}")
    return columns


def _tsv_rows(path: Path, reading: Reading) -> Iterator[Line]:
    """Quotes are text, unless every cell is quoted."""
    rows: Iterator[Line] = enumerate((line.split("\t") for line in read_lines(path)), 1)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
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


def _noting_quotes(path: Path, rows: Iterable[Line], reading: Reading) -> Iterator[Line]:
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


def csv_rows(path: Path) -> Iterator[Line]:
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
    except UserError:
        raise
    except (csv.Error, ValueError) as error:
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
