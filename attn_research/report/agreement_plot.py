"""The plot of our forecasts against the ranges that large studies found."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from attn_research.core.figures import styled
from attn_research.report import agreement, display, notes, plots, wording
from attn_research.report.summary import Summary
from attn_research.text.metrics.measures import PPL

_RANGE: dict[str, Any] = {"color": "#D1D5DB", "linewidth": 7, "solid_capstyle": "butt"}
_MEDIAN: dict[str, Any] = {"color": "black", "marker": "|"}


def forecasts(report: Summary) -> Figure | None:
    rows = sorted(agreement.scored(report), key=lambda x: x.published.median)
    if len(rows) < 2:  # one row's sentence says as much
        return None
    names = [wording.wrapped(display.name(report, x.row.name)) for x in rows]
    with styled():
        pitch = 0.08 + max(map(plots.inches_high, names))
        figure = Figure(figsize=(5.6 + plots.inches_wide(names), 1.8 + pitch * len(rows)))
        axes = figure.add_subplot()
        axes.axvline(0, color="black", linewidth=0.7)
        for place, each in enumerate(rows):
            low, median, high = each.published[:3]
            colour = plots.COLOURS[each.difference.verdict]
            axes.plot((low, high), (place, place), **_RANGE)
            axes.plot(median, place, markersize=8, **_MEDIAN)
            axes.plot(each.forecast, place, "o", color=colour, markersize=4, zorder=3)
        shown = axes.get_xlim()  # an interval from two seeds could hide all else
        for place, each in enumerate(rows):
            if ends := each.difference.ends:
                colour = plots.COLOURS[each.difference.verdict]
                axes.plot(list(map(PPL.shown, ends)), (place, place), color=colour, linewidth=1)
        axes.set(xlim=shown, ylim=(len(rows) - 0.4, -0.6), xlabel="perplexity (lower is better)")
        axes.set_yticks(range(len(rows)), names)
        axes.xaxis.set_major_locator(MaxNLocator(7))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: f"{x:+g}%".replace("-", "−") if x else "0")
        )
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        keys = [
            Line2D([], [], label="large studies", **_RANGE),
            Line2D([], [], label="their median", linewidth=0, **_MEDIAN),
            *plots.verdict_keys({x.difference.verdict for x in rows}),
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=4)
        bars = "Each change is set against what its studies set it against. Lines are intervals."
        plots.caption(figure, report, f"{notes.measured_on(report)} {bars}")
    return figure
