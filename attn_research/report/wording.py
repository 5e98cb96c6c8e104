"""Numbers and names as a report writes them."""

import math
import re
import textwrap
from collections.abc import Iterable

from rich.cells import cell_len

from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

_LINE = 36  # columns, of which a CJK character takes two
_USUAL_LINES = 4  # past which it is the lines that grow


class _NameWrapper(textwrap.TextWrapper):
    """It also breaks a line where changes are joined."""

    wordsep_simple_re = re.compile(r"( |(?<=[+,])(?![0-9]))")


def wrapped(name: str) -> str:
    """A long name takes several lines, and is never cut."""
    columns = max(1, cell_len(name))
    width = max(_LINE, columns // _USUAL_LINES) * len(name) // columns
    return _NameWrapper(max(1, width), break_on_hyphens=False).fill(name)


def row_group(name: str) -> str:
    """Rows named like A-h1 and A-h4 are ruled off together, as in the paper."""
    return name[0] if re.match(r"[A-Z]-", name) else ""


def signed(value: float, digits: int = 1) -> str:
    text = f"{value:+.{digits}f}" if abs(value) < 1e4 else f"{value:+.0e}"
    return text.replace("-", "−")


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def passes(count: float) -> str:
    return f"{count:,.{2 if count < 1.1 else 1 if count < 10 else 0}f} passes".replace(".0 ", " ")


def without_folders(text: str) -> str:
    """A report is published, so of each absolute path it keeps the last name."""
    return re.sub(r"(?<![\w.:/~])(?:/[^\s/]+)+/(?=[^\s/])", "", text)


def error(text: str) -> str:
    """Its first line, or of a traceback inside it the last, which is the error itself."""
    _, traceback, frames = text.partition("Traceback (most recent call last)")
    lines = [x for x in (frames if traceback else text).splitlines() if re.match(r"[\w/.~]", x)]
    return without_folders((lines or ["no message"])[-1 if traceback else 0]).rstrip(". ")


def millions(count: int) -> str:
    return f"{count / 1e6:.{1 if count >= 1e7 else 2 if count >= 1e6 else 3}f}"


def size(measure: Measure, amount: float, more_digits: int = 0) -> str:
    """A standard deviation, a margin or an effect, without a sign."""
    shown = measure.shown(amount)
    text = f"{shown:.{measure.digits + more_digits}f}" if shown < 1e4 else f"{shown:.0e}"
    return text + "%" * measure.is_log


def effect(measure: Measure, amount: float) -> str:
    if math.isnan(amount):
        return ""
    return signed(measure.shown(amount), measure.digits) + "%" * measure.is_log


def change(measure: Measure, difference: Difference) -> str:
    return effect(measure, difference.estimate)


def course(word: str, is_clear: bool) -> str:
    return word if is_clear else f"seems to {word.removesuffix('s')}"


def is_too_wide(measure: Measure, difference: Difference) -> bool:
    """Two seeds that disagree can give an interval from a tenth to ten times, or far wider."""
    is_open = difference.verdict == "no clear difference"
    return measure.is_log and is_open and (difference.margin or 0) > math.log(10)


def detectable(measure: Measure, difference: Difference) -> str:
    """The smallest effect that an undecided row would probably have shown."""
    if difference.detectable is None or is_too_wide(measure, difference):
        return "none"
    return size(measure, difference.detectable)


def interval(measure: Measure, difference: Difference) -> str:
    """With enough digits to show on which side of zero each end lies."""
    if difference.ends is None:
        return ""
    if is_too_wide(measure, difference):
        return "too wide"
    (low, high), digits = map(measure.shown, difference.ends), measure.digits
    while digits < 6 and any(end and not round(end, digits) for end in (low, high)):
        digits += 1
    return f"[{signed(low, digits)}, {signed(high, digits)}]"


def confidence(level: float) -> str:
    decimals = max(1, 1 - math.floor(math.log10(alpha := 100 * (1 - level))))
    return f"{100 - alpha:.{decimals}f}".rstrip("0").rstrip(".") + "%"
