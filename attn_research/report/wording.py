"""Numbers as a report writes them."""

import math
from collections.abc import Iterable

from attn_research.report import scores
from attn_research.report.statistics import Difference
from attn_research.runs.record import Record
from attn_research.text.metrics.measures import BITS, CHRF
from attn_research.trial.measures import Measure


def signed(value: float, digits: int = 1) -> str:
    text = f"{value:+.{digits}f}" if abs(value) < 1e4 else f"{value:+.0e}"
    return text.replace("-", "−")


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def size(measure: Measure, amount: float, more_digits: int = 0) -> str:
    """A standard deviation, a margin or an effect, without a sign."""
    shown = measure.shown(amount)
    text = f"{shown:.{measure.digits + more_digits}f}" if shown < 1e4 else f"{shown:.0e}"
    return text + "%" * measure.is_log


def change(measure: Measure, difference: Difference) -> str:
    return signed(measure.shown(difference.estimate), measure.digits) + "%" * measure.is_log


def interval(measure: Measure, difference: Difference) -> str:
    """With enough digits to show on which side of zero each end lies."""
    if (bounds := scores.bounds(measure, difference)) is None:
        return ""
    digits = measure.digits
    while digits < 6 and any(end and not round(end, digits) for end in bounds):
        digits += 1
    return f"[{signed(bounds[0], digits)}, {signed(bounds[1], digits)}]"


def confidence(level: float) -> str:
    miss = 100 * (1 - level)
    return (
        f"{100 - miss:.{max(1, 1 - math.floor(math.log10(miss)))}f}".rstrip("0").rstrip(".") + "%"
    )


def headline(record: Record) -> str:
    """A finished run's main dev scores."""
    measures = (m for m in scores.measures_in([record]) if m not in (BITS, CHRF) and not m.extra)
    found = {m.name: record.metrics.get(f"dev_{m.key}") for m in measures}
    return ", ".join(f"{name} {figure:.2f}" for name, figure in found.items() if figure is not None)


def verdict(difference: Difference) -> str:
    tied = difference.within_margin and difference.verdict == "no clear difference"
    return "equal" if tied else difference.verdict or ""
