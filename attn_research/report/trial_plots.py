"""Loss against the learning rate, and against compute."""

import itertools
import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from attn_research.core.figures import styled
from attn_research.report import ladder, notes
from attn_research.report.plots import MOST_ROWS, caption, legend_panels, with_baseline
from attn_research.report.rates import RateSearch
from attn_research.report.summary import Report

_SHOWN_ABOVE_BEST = 0.5  # nats; a loss beyond it would flatten the part that matters


def _panels(report: Report, names: list[str]) -> tuple[Figure, list[tuple[Axes, dict[str, str]]]]:
    figure, panels = legend_panels(report, with_baseline(report, names), width=4.8, across=2)
    for axes, _ in panels:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    return figure, panels


def _label_ticks(axes: Axes, places: list[float], form: str) -> None:
    """At the values that were run, where they are far enough apart to read."""
    room, ticks = (places[-1] / places[0]) ** 0.14, places[:1]
    for place in places[1:]:
        ticks += [place] * (place > room * ticks[-1])
    axes.set_xticks(ticks, [format(tick, form) for tick in ticks])


def rates(report: Report) -> Figure | None:
    searches = {name: search for name, search in report.searches.items() if search.losses}
    if not 0 < len(searches) <= MOST_ROWS:
        return None
    with styled():
        figure, panels = _panels(report, list(searches))
        for axes, colours in panels:
            _draw_rates(axes, {colour: searches[name] for name, colour in colours.items()})
        data = report.rows[0].record.data["name"]
        caption(figure, f"Tuning on {data}. ○ is the chosen rate, ▲ off the scale, × diverged.")
    return figure


def _draw_rates(axes: Axes, searches: dict[str, RateSearch]) -> None:
    bests = [best for each in searches.values() if (best := min(each.losses.values())) < math.inf]
    top = max(bests, default=0) + _SHOWN_ABOVE_BEST
    for colour, search in searches.items():
        shown = {rate: min(loss, top) for rate, loss in search.losses.items()}
        for (left, low), (right, high) in itertools.pairwise(shown.items()):
            style = ":" if top in (low, high) else "-"
            axes.plot((left, right), (low, high), style, color=colour, linewidth=1.2)
        for rate, loss in search.losses.items():
            marker = "x" if loss == math.inf else "^" if loss > top else "."
            axes.plot(rate, shown[rate], marker, color=colour)
        if search.chosen in shown:
            place = search.chosen, shown[search.chosen]
            axes.plot(*place, "o", color=colour, markersize=10, fillstyle="none")
    _label_ticks(axes, sorted({rate for each in searches.values() for rate in each.losses}), ".3g")
    axes.set(xlabel="peak learning rate", ylabel="dev loss (nats a token)")


def sizes(report: Report) -> Figure | None:
    gains = [gain for gain in ladder.gains(report) if gain.loss is not None]
    names = list(dict.fromkeys(gain.row.name for gain in gains))
    if not 0 < len(names) <= MOST_ROWS:
        return None
    with styled():
        figure, panels = _panels(report, names)
        for axes, colours in panels:
            for name, colour in colours.items():
                own = [gain for gain in gains if gain.row.name == name]
                axes.errorbar(
                    [gain.row.flops for gain in own],
                    [gain.loss or 0 for gain in own],
                    [(gain.difference and gain.difference.margin) or 0 for gain in own],
                    color=colour,
                    marker=".",
                    linewidth=1.2,
                )
            _label_ticks(axes, sorted(g.row.flops for g in gains if g.row.name in colours), ".1e")
            losses = [gain.loss or 0 for gain in gains]
            room = max(0.05, 0.25 * (max(losses) - min(losses)))  # a wider interval runs off
            axes.set_ylim(min(losses) - room, max(losses) + room)
            axes.set(xlabel="training FLOPs", ylabel=f"{report.split} loss (nats a token)")
        caption(figure, f"{notes.measured_on(report)} Bars are the intervals of the differences.")
    return figure
