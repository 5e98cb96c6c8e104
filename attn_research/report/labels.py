"""Row names in figures and LaTeX. A long one takes several lines, and is never cut."""

import re
from collections.abc import Iterable

from rich.cells import cell_len

_LINE = 36  # columns, of which a CJK character takes two
_USUAL_LINES = 4  # past which it is the lines that grow
_INCHES_A_COLUMN, INCHES_A_LINE = 0.075, 0.15  # at 9 points


def wrapped(name: str) -> str:
    """Broken where changes are joined if it can be, and else between words."""
    width, lines = max(_LINE, cell_len(name) // _USUAL_LINES), [""]
    for change in re.split(r"(?<=[+,])(?![0-9])", name):
        words = [change] if cell_len(change) <= width else re.split(r"(?<=[ =:/_-])", change)
        for piece in (x for word in words for x in ([word] if cell_len(word) <= width else word)):
            if cell_len(lines[-1] + piece) > width:
                lines.append("")
            lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


def inches_wide(labels: Iterable[str]) -> float:
    lines = (line for label in labels for line in label.split("\n"))
    return _INCHES_A_COLUMN * max(map(cell_len, lines), default=0)


def line_count(label: str) -> int:
    return label.count("\n") + 1
