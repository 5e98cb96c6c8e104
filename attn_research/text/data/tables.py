"""Text from the columns of one TSV or CSV file."""

import collections
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from attn_research.core.errors import UserError, counted, log, require, unknown
from attn_research.text.data.cells import SAMPLE_ROWS, Row, csv_rows, tsv_rows
from attn_research.text.data.columns import Reading, find_columns
from attn_research.text.data.languages import closest

_ADVICE = "name the source and target with --columns, such as --columns 1,2"
_TATOEBA_CREDIT = re.compile(r"CC-BY [\d.]+ .*Attribution: ")
_say_once = functools.lru_cache(16)(log.info)  # a file is read in several passes


def read_table(path: Path, kind: str, reading: Reading) -> Iterator[tuple[str, ...]]:
    """A text for each language. `kind` is "tsv" or "csv"."""
    rows = csv_rows(path) if kind == "csv" else tsv_rows(path, reading)
    rows = (row for row in rows if any(cell.strip() for cell in row[1]))
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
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
    path: Path, sample: list[Row], width: int, reading: Reading
) -> tuple[int, list[int] | None]:
    """How many rows come before the sentences, and the columns if a header names them."""
    data, titles = reading.data, 0
    while titles < len(sample) - 1 and width > 1 and _is_title(sample[titles][1], width):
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


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) == 1 < width


def _full_rows(rows: list[Row]) -> list[Row]:
    """Without titles that a spreadsheet padded to the table's width, which go as blank pairs."""
    return [row for row in rows if sum(map(bool, row[1])) > 1] or rows


def _columns(
    path: Path,
    sample: list[Row],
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


def _unnamed_columns(path: Path, sample: list[Row], width: int, reading: Reading) -> list[int]:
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
