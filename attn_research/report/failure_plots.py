"""What went on in each run that failed, beside a sound run of the baseline."""

import bisect
import math
import re
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from attn_research.core.figures import GREY, ORANGE, styled
from attn_research.report import display
from attn_research.report.plots import CURVE_COLOURS, caption, inches_high, inches_wide
from attn_research.report.summary import Summary
from attn_research.report.wording import wrapped
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.results import failed, loss_of

_MOST_RUNS = 8
_PARTS = "part/.*"
_PANELS = {  # each title with the columns that it shows
    "training loss": "loss",
    "gradient norm": "gradient_norm",
    "largest attention logit": "attention_logit",
    "update over weight": "update_ratio",
    "activations, by layer": "activation/.*",
    "the parts' own": _PARTS,
}


class Failure(NamedTuple):
    row: str
    run: str  # which of the row's
    record: Record
    reference: Record | None


def failures(report: Summary) -> list[Failure]:
    """Of each row its first seed that failed, then of each its lowest rate that did.

    Of the rates, those that diverged come first. Only runs that kept their diagnostics count.
    """
    seeds, rates = [], []
    base = report.baseline
    sound = (each for each in (base.done if base else ()) if each.diagnostics)
    reference = min(sound, key=loss_of, default=None)
    for row in report.trained:
        found = failed([run.record for run in row.runs], report.main)
        for record in [each for each in found if each.diagnostics][:1]:
            seeds.append(Failure(row.name, f"seed {record.config['seed']}", record, reference))
    for name, search in report.searches.items():
        best = min(search.losses, key=search.losses.__getitem__, default=0)
        found = failed(report.tuning[name], report.main, best)
        for record in [each for each in found if each.diagnostics][:1]:
            rates.append(Failure(name, f"rate {record.peak_rate:.3g}", record, reference))
    return [*seeds, *sorted(rates, key=lambda each: each.record.status != "diverged")]


def _columns(record: Record | None, pattern: str, until: float = math.inf) -> dict[str, np.ndarray]:
    """Each as steps and values, to the first step past `until`. NaN was not finite."""
    columns = record.diagnostics if record else {}
    count = bisect.bisect(columns.get("step", []), until) + 1
    return {
        name: np.array([columns["step"], values], float)[:, :count]
        for name, values in columns.items()
        if re.fullmatch(pattern, name)
    }


def diagnostics(report: Summary) -> Figure | None:
    if not (found := failures(report)):
        return None
    shown = found[:_MOST_RUNS]
    panels = {t: x for t, x in _PANELS.items() if any(_columns(each.record, x) for each in shown)}
    if not panels:
        return None
    with styled():
        titles = [
            f"{wrapped(display.name(report, each.row))}, {each.run}: {_fate(each.record, report)}"
            for each in shown
        ]
        height = 1.6 + max(map(inches_high, titles))
        width = max(6.4, 1.9 * len(panels), 1.15 * inches_wide(titles))  # which are bold
        figure = Figure(figsize=(width, 0.6 + height * len(shown)))
        strips = figure.subfigures(len(shown), squeeze=False)[:, 0]
        for strip, failure, title in zip(strips, shown, titles, strict=True):
            strip.suptitle(title, x=0.005, ha="left", fontsize=9, fontweight="bold")
            every = strip.subplots(1, len(panels), sharex=True, squeeze=False)[0]
            for axes, (name, pattern) in zip(every, panels.items(), strict=True):
                axes.set_title(name, fontsize=8)
                _draw(axes, failure, pattern)
        text = "Against the step. × is the first value that is not finite; darker is deeper."
        if (sound := shown[0].reference) is not None:
            rate, base = sound.peak_rate, report.outline.baseline
            text += f" Grey is a sound run of {base}, at a rate of {rate:.3g}."
        if len(found) > len(shown):
            text += f" These are the first {len(shown)} of {len(found)}."
        caption(figure, report, text)
    return figure


def _fate(record: Record, report: Summary) -> str:
    if record.status == "diverged":
        return f"diverged by step {record.step:,}"
    return f"collapsed, to a {report.main.name} of {record.metrics[f'dev_{report.main.key}']:.4g}"


def _draw(axes: Axes, failure: Failure, pattern: str) -> None:
    # The last steps of a run that diverged matter, and it may have had very few.
    until = failure.record.diagnostics["step"][-1]
    ours, theirs = (_columns(each, pattern, until) for each in (failure.record, failure.reference))
    if not ours:
        axes.set_axis_off()
        axes.set_title("")
        return
    for columns, colour in (theirs, GREY), (ours, ORANGE):
        named = pattern == _PARTS and columns is ours
        for number, (steps, values) in enumerate(columns.values()):
            own = CURVE_COLOURS[number % len(CURVE_COLOURS)] if named else colour
            shade = 1 if named else 0.35 + 0.65 * (number + 1) / len(columns)
            dots = "." * int(np.isfinite(values).sum() < 3)
            axes.plot(steps, values, f"{dots}-", color=own, alpha=shade, linewidth=1.1)
            for step in steps[np.isnan(values)][:1]:
                top = axes.get_xaxis_transform()
                axes.plot(step, 1, "x", color=own, transform=top, clip_on=False)
    if pattern == _PARTS:
        keys = [Line2D([], [], color=colour) for colour in CURVE_COLOURS[: len(ours)]]
        names = [wrapped(name.removeprefix("part/")) for name in ours]
        axes.legend(keys, names[: len(keys)], fontsize=6, handlelength=1)
    values = np.concatenate([each[1] for each in (*ours.values(), *theirs.values())])
    values = values[np.isfinite(values)]
    if values.size and values.max() > 10 * values.min() > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=4))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.tick_params(labelsize=7)
