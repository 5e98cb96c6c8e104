"""A series from a CSV file: a line for each time, and a column for each channel."""

import array
import itertools
import re
import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from dateutil import parser
from jaxtyping import Float

from attn_research.core.errors import UserError, require, unknown
from attn_research.text.data.tables import Line, csv_rows

_SAMPLE_ROWS = 200
_NUMBER = r"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+|\d+)(?:{1}\d*)?|{1}\d+)(?:[eE][-+]?\d+)?"
_GROUPS = " '"
# By the decimal mark: what a number looks like, and what turns it into Python's spelling.
_MARKS = {
    mark: (
        re.compile(_NUMBER.format(other + _GROUPS, re.escape(mark))),
        str.maketrans(mark, ".", other + _GROUPS),
    )
    for mark, other in (".,", ",.")
}
_PLAIN = re.compile(r"-?\d+(\.\d*)?")
_TIME_NAMES = {"date", "time", "timestamp", "datetime", "ds", "t", "step", "index", "year", ""}


def read_series(
    path: Path, columns: str | None, header: bool | None
) -> tuple[Float[np.ndarray, "time channels"], list[str]]:
    """The channels, and notices of how the file was read."""
    names, sample, rest = _start(path, header)
    numeric = [n for n in range(len(names)) if _mostly_numbers([x[n] for _, x in sample])]
    times = [n for n in range(len(names)) if _is_time(names[n], [x[n] for _, x in sample])]
    chosen = [n for n in numeric if n not in times]
    if columns is not None:
        chosen = [_column(word.strip(), names) for word in columns.split(",")]
    require(bool(chosen), f"{path} has no column of numbers to forecast")
    times, mark = [n for n in times if n not in chosen], _decimal_mark(path, sample, chosen)
    (number, spelling), values, stamps = _MARKS[mark], array.array("d"), []
    for line, cells in itertools.chain(sample, rest):
        for n in chosen:
            require(
                number.fullmatch(cells[n]) is not None,
                f"{path}, line {line}: {cells[n]!r} in column {names[n] or n + 1} is not a number "
                f"with {mark!r} as its decimal mark. Missing values must be filled in first",
            )
            values.append(float(cells[n].translate(spelling)))
        stamps.append((line, [cells[n] for n in times]))
    unread = [names[n] or str(n + 1) for n in range(len(names)) if n not in (*chosen, *times)]
    notices = [f"the columns {', '.join(unread)} are not read"] if unread and not columns else []
    return np.array(values).reshape(-1, len(chosen)), notices + _order(path, stamps)


def _is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number, _ in _MARKS.values())


def _mostly_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(_is_number, cells)) > sum(map(bool, cells))


def _start(path: Path, header: bool | None) -> tuple[list[str], list[Line], Iterator[Line]]:
    """The columns' names, the first lines of numbers, and the others. Titles are passed over."""
    rows = _filled_rows(path)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    numbers = [list(filter(_is_number, cells)) for _, cells in sample]
    require(any(numbers), f"{path} has no numbers in its first {_SAMPLE_ROWS} lines")
    widths = [len(cells) for (_, cells), found in zip(sample, numbers, strict=True) if found]
    width = max(widths, key=widths.count)
    first = next(n for n, (_, x) in enumerate(sample) if numbers[n] and len(x) == width)
    # Pandas numbers the columns that have no names.
    is_numbered = len(own := numbers[first]) > 1 and own == list(map(str, range(len(own))))
    if (header and not first) or (header is None and is_numbered):
        first += 1
    else:  # a first line of data may be damaged, and must not pass for the header
        while first and _is_damaged(sample[first - 1][1], sample[first][1], sample[: first - 1]):
            first -= 1
    names = sample[first - 1][1] if first and header is not False else []
    names = names if 2 * len(names) > width else []
    require(first < len(sample), f"{path} has a header, and nothing below it")
    width = max(width, len(names))

    def whole(rows: Iterator[Line]) -> Iterator[Line]:
        last = None
        for line, cells in rows:
            require(len(cells) <= width, f"{path}, line {line} has more than {width} cells")
            require(
                width > 1 or last in (None, line - 1),
                f"{path}, line {line - 1} is blank, which in a single column is a missing value",
            )
            yield (last := line), cells + [""] * (width - len(cells))

    rows = whole(itertools.chain(sample[first:], rows))
    titles = [*names, *[""] * (width - len(names))] if names else [f"{n + 1}" for n in range(width)]
    return titles, list(itertools.islice(rows, _SAMPLE_ROWS)), rows


def _is_damaged(cells: list[str], below: list[str], above: list[Line]) -> bool:
    """Whether a line above the data is more like it than like a header or a title."""
    is_dated = any(_is_date(a) and _is_date(b) for a, b in zip(cells, below, strict=False))
    has_header = bool(above) and len(above[-1][1]) >= len(below) > 1 and any(map(_is_number, cells))
    return is_dated or has_header or {*map(str.lower, cells)} <= {"nan", "n/a", "na", "inf"}


def _is_date(cell: str) -> bool:
    has_digits = any(map(str.isdigit, cell)) and not _is_number(cell)
    return has_digits and _moment(cell, False) is not None


def _filled_rows(path: Path) -> Iterator[Line]:
    for line, cells in csv_rows(path):
        cells = [unicodedata.normalize("NFKC", cell).strip().replace("−", "-") for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _is_time(name: str, cells: list[str]) -> bool:
    if _mostly_numbers(cells):
        return name.lower() in _TIME_NAMES
    return any(map(_is_date, cells[:3]))


def _column(word: str, names: list[str]) -> int:
    lower = [name.lower() for name in names]
    if word.lower() in lower:
        return lower.index(word.lower())
    if word.isdecimal() and 1 <= int(word) <= len(names):
        return int(word) - 1
    raise unknown("column", word, names)


def _decimal_mark(path: Path, sample: list[Line], chosen: list[int]) -> str:
    cells = [(line, x[n]) for line, x in sample for n in chosen if _is_number(x[n])]
    fits = {mark: sum(bool(x[0].fullmatch(c)) for _, c in cells) for mark, x in _MARKS.items()}
    if fits["."] == fits[","] == len(cells):
        for line, cell in cells:
            require(
                "," not in cell,
                f"{path}, line {line}: the comma in {cell!r} could mark decimals or thousands; "
                "save the numbers with a decimal point and no separator",
            )
    return max(fits, key=fits.__getitem__)


def _moment(text: str, day_first: bool) -> float | None:
    try:
        found = parser.parse(text, default=datetime(2000, 1, 1), dayfirst=day_first)
        return (found - datetime(2000, 1, 1, tzinfo=found.tzinfo and UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None


def _order(path: Path, stamps: list[Line]) -> list[str]:
    """The split is by time, so lines that are out of order would train on the future."""
    if not stamps[0][1]:
        return ["the file has no column of times, so its lines are taken to be in order"]
    dated = [n for n, cell in enumerate(stamps[0][1]) if not _is_number(cell)]
    faults = []
    for day_first in (False, True):
        if dated:
            found = [_moment(" ".join(x[n] for n in dated), day_first) for _, x in stamps]
        else:
            found = [float(x[0]) if _PLAIN.fullmatch(x[0]) else None for _, x in stamps]
        moments = np.array(found, float)
        steps = np.diff(moments, prepend=-np.inf)
        if (steps > 0).all():
            uneven = (np.abs(steps[1:] / np.median(steps[1:]) - 1) > 0.25).sum()
            return [f"{uneven:,} of the steps between its times are uneven"] if uneven else []
        faults.append(int((steps > 0).argmin()))
    line, cells = stamps[max(faults)]
    raise UserError(
        f"{path}, line {line}: {' '.join(cells)!r} is not a time later than the line before. Give "
        "one line for each time, the earliest first"
    )
