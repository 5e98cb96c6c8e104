"""Each row's difference from the baseline, and the learning curves."""

import collections
import itertools
import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from attn_research.core.figures import BLUE, GREY, ORANGE, styled
from attn_research.report import findings, labels, notes, wording
from attn_research.report.formats import row_group
from attn_research.report.statistics import Difference
from attn_research.report.summary import Report, RowSummary
from attn_research.trial.measures import Measure

_COLOURS = {
    "better": BLUE,
    "worse": ORANGE,
    "equal": "#009E73",
    "no clear difference": GREY,
    "": "black",
}
CURVE_COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6D31")
_BARS = "Bars are the intervals that decide the verdicts; a dot alone has none. Shaded: equal."
_ROUND_RATIOS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)
_WIDEST = 14  # inches, of panels side by side
MOST_ROWS = 200  # that a figure can show legibly


def caption(figure: Figure, text: str) -> None:
    width = round(16 * figure.get_figwidth())
    figure.suptitle(textwrap.fill(text, width), fontsize=8, color="#374151")


def differences(report: Report) -> Figure | None:
    rows = [row for row in report.rows if row.differences]
    measures = [m for m in report.measures if any(m.key in row.differences for row in rows)]
    if not 0 < len(rows) <= MOST_ROWS:
        return None
    if findings.are_many(report) and not any(row_group(row.name) for row in rows):
        rows.sort(key=lambda row: _rank(row, measures[0]))
    with styled():
        leads = any(measure.extra for measure in measures)
        widths = [2.4 if measure.extra else 4.6 if leads else 2.9 for measure in measures]
        names = [labels.wrapped(row.name) for row in rows]
        against = labels.wrapped(f"against {report.outline.baseline}")
        widths = [max(width, 0.3 + labels.inches_wide([against])) for width in widths]
        pitch = 0.06 + labels.INCHES_A_LINE * max(map(labels.line_count, names))
        height = 1.55 + labels.INCHES_A_LINE * labels.line_count(against) + pitch * len(rows)
        figure = Figure(figsize=(max(5.4, sum(widths)) + max(1, labels.inches_wide(names)), height))
        [panels] = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)
        for axes, measure in zip(panels, measures, strict=True):
            _draw_differences(axes, rows, measure, against)
        panels[0].set_yticks(range(len(rows)), names)
        panels[0].set_ylim(len(rows) - 0.4, -0.6)
        verdicts = {wording.verdict(found) for row in rows for found in row.differences.values()}
        keys = [
            Line2D([], [], color=colour, marker="o", markersize=4, label=verdict or "no verdict")
            for verdict, colour in _COLOURS.items()
            if verdict in verdicts
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
        caption(figure, f"{notes.measured_on(report)} {_BARS}")
    return figure


def _rank(row: RowSummary, measure: Measure) -> float:
    """The best first."""
    found = row.differences.get(measure.key)
    return math.inf if found is None else found.estimate * (-1 if measure.higher_is_better else 1)


def _draw_differences(axes: Axes, rows: list[RowSummary], measure: Measure, against: str) -> None:
    axes.axvline(0, color="black", linewidth=0.7)
    axes.axvspan(-measure.tie, measure.tie, color="#E9EBEF", zorder=0)
    for place, row in enumerate(rows):
        if place and row_group(row.name) != row_group(rows[place - 1].name):
            axes.axhline(place - 0.5, color="#E5E7EB", linewidth=0.7, zorder=0)
        if len(rows) > 12 and place % 2:  # to lead the eye from a name to its bar
            axes.axhspan(place - 0.5, place + 0.5, color="black", alpha=0.025, linewidth=0)
        if (found := row.differences.get(measure.key)) is not None:
            colour = _COLOURS[wording.verdict(found)]
            axes.plot(found.estimate, place, "o", color=colour, markersize=4)
            if found.margin is not None:
                ends = found.estimate - found.margin, found.estimate + found.margin
                axes.plot(ends, (place, place), color=colour, linewidth=1.4)
    _limit_to_estimates(axes, [row.differences.get(measure.key) for row in rows], measure)
    if measure.is_log:  # drawn as a logarithm, where intervals are symmetric
        low, high = axes.get_xlim()
        if high - low < 1.2:
            percents = MaxNLocator(4 if measure.extra else 6).tick_values(
                measure.shown(low), measure.shown(high)
            )
            ticks = {
                math.log1p(p / 100): f"{p:+g}%".replace("-", "−") for p in percents if p > -100
            }
        elif high - low < 2.5:
            ticks = {math.log(ratio): f"×{ratio:g}" for ratio in _ROUND_RATIOS}
        else:
            powers = MaxNLocator(5, integer=True).tick_values(low / math.log(2), high / math.log(2))
            ticks = {
                p * math.log(2): f"{'×÷'[int(p < 0)]}{2.0 ** min(abs(p), 1000):.3g}" for p in powers
            }
        ticks = {x: text.replace("+0%", "0") for x, text in ticks.items() if low <= x <= high}
        axes.set_xticks(list(ticks), list(ticks.values()))
    better = "higher" if measure.higher_is_better else "lower"
    axes.set_xlabel(f"{measure.label} ({better} is better)\n{against}")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)


def _limit_to_estimates(axes: Axes, found: list[Difference | None], measure: Measure) -> None:
    """An interval from two seeds, or one row in ten, can be so far out as to hide all else.

    It runs off the plot, and such a row's figure is written at the edge.
    """
    sizes = sorted(abs(each.estimate) for each in found if each)
    reach = 3 * max(measure.tie, sizes[-1 - len(sizes) // 10])
    if len(sizes) >= 10:
        reach = 1.5 * max(2 * measure.tie, *(size for size in sizes if size <= reach))
    low, high = axes.get_xlim()
    axes.set_xlim(max(low, -reach), min(high, reach))
    for place, each in enumerate(found):
        if each and abs(each.estimate) > reach:
            right, text = each.estimate > 0, wording.change(measure, each)
            axes.text(
                math.copysign(reach, each.estimate),
                place,
                f"{text} →" if right else f"← {text}",
                ha="right" if right else "left",
                va="center",
                fontsize=7.5,
                color=_COLOURS[wording.verdict(each)],
                bbox={"color": "white", "pad": 0.5},
            )


def legend_panels(
    report: Report, groups: list[list[str]], *, width: float, across: int
) -> tuple[Figure, list[tuple[Axes, dict[str, str]]]]:
    """A panel for each group of rows, and their colours in it. Its legend covers none of it."""
    keys = [{name: labels.wrapped(name) for name in group} for group in groups]
    beside = 0.5 + labels.inches_wide(label for key in keys for label in key.values())
    lines = max(sum(map(labels.line_count, key.values())) for key in keys)
    across = max(1, min(across, len(groups), int(_WIDEST / (width + beside))))
    down = math.ceil(len(groups) / across)
    height = max(2.8, 0.9 + labels.INCHES_A_LINE * lines)
    figure, panels = Figure(figsize=(across * (width + beside), 0.5 + down * height)), []
    for number, key in enumerate(keys, 1):
        axes, others = figure.add_subplot(down, across, number), iter(CURVE_COLOURS)
        colours = {x: "black" if x == report.outline.baseline else next(others) for x in key}
        axes.legend(
            [Line2D([], [], color=colour) for colour in colours.values()],
            key.values(),
            fontsize=8,
            handlelength=1.2,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
        panels.append((axes, colours))
    return figure, panels


def with_baseline(report: Report, names: list[str]) -> list[list[str]]:
    """In groups that have a colour for each row, and the baseline in every one."""
    base, size = report.outline.baseline, len(CURVE_COLOURS)
    others = (name for name in names if name != base)
    kinds = [list(kind) for _, kind in itertools.groupby(others, row_group)]
    groups = [kind[n : n + size] for kind in kinds for n in range(0, len(kind), size)] or [[]]
    return [[base] * (base in names) + group for group in groups]


def curves(report: Report) -> Figure | None:
    rows = {row.name: row for row in report.rows}
    if len(rows) > MOST_ROWS + 1 or not any(x.record.curve for r in report.rows for x in r.runs):
        return None
    with styled():
        groups = with_baseline(report, list(rows))
        figure, panels = legend_panels(report, groups, width=3.0 if groups[1:] else 4.6, across=3)
        for axes, colours in panels:
            for name, colour in colours.items():
                _draw_curves(axes, rows[name], colour)
            axes.set(xlabel="update", ylabel="dev loss (nats a token)")
        data = " and ".join(dict.fromkeys(row.record.data["name"] for row in report.rows))
        caption(
            figure, f"On {data}. A line is the mean of a row's seeds, and its band their range."
        )
    return figure


def _draw_curves(axes: Axes, row: RowSummary, colour: str) -> None:
    """Seeds that stopped early have a line of their own."""
    by_steps = collections.defaultdict(list)
    for curve in (np.array(run.record.curve, float) for run in row.runs if run.record.curve):
        by_steps[tuple(curve[:, 0])].append(curve[:, 2])
    for steps, losses in by_steps.items():
        style = ".-" if len(steps) < 5 else "-"
        axes.plot(steps, np.mean(losses, 0), style, color=colour, linewidth=1.1, markersize=4)
        ends = np.min(losses, 0), np.max(losses, 0)
        axes.fill_between(steps, *ends, color=colour, alpha=0.15, linewidth=0)
