"""What figures and LaTeX call the rows and the data. They are published, so they name no file."""

import collections
import re

from attn_research.core.errors import require, unknown
from attn_research.report.summary import Summary

_FILE = re.compile(r"[^+]*?\.py:")
_OWN_DATA = "own data"


def _data_names(report: Summary) -> list[str]:
    return list(dict.fromkeys(row.record.data["name"] for row in report.rows))


def _rows(report: Summary) -> list[str]:
    return list(dict.fromkeys([*report.outline.rows, *(row.name for row in report.rows)]))


def check_names(report: Summary) -> None:
    known = [*_rows(report), *_data_names(report)]
    for name, text in report.names.items():
        if name not in known:
            raise unknown("row or data to name", name, known)
        require(text.isprintable() and bool(text.strip()), f"{name} cannot be named {text!r}")
    shown = collections.Counter(map(_names(report).get, known, known))
    for text, count in shown.items():
        require(count == 1, f"two rows would both be named {text}")


def _names(report: Summary) -> dict[str, str]:
    """For each that is shown under another name than its own."""
    short = {row: _FILE.sub("", row) for row in _rows(report)}
    paths = [x for x in _data_names(report) if "/" in x and not x.startswith("tfds:")]
    short |= dict.fromkeys(paths, _OWN_DATA)
    counts, seen, found = collections.Counter(short.values()), collections.Counter[str](), {}
    for name, text in short.items():
        if text != name:
            seen[text] += 1
            found[name] = f"{text} ({seen[text]})" if counts[text] > 1 else text
    return found | dict(report.names)


def name(report: Summary, row: str) -> str:
    return _names(report).get(row, row)


def within(report: Summary, text: str) -> str:
    """A sentence, with each whole name in it as it is shown."""
    if not (names := _names(report)):
        return text
    every = sorted({*names, *_rows(report)}, key=len, reverse=True)
    pattern = rf"(?<![\w.:/=+-])(?:{'|'.join(map(re.escape, every))})(?![\w/=+-])"
    return re.sub(pattern, lambda found: names.get(found[0], found[0]), text)
