"""Plots of each row's difference, and of its loss against steps, rate and compute."""

import collections
import itertools
import math
import textwrap
from collections.abc import Collection, Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from rich.cells import cell_len

from attn_research.core.figures import BLUE, GREY, ORANGE, styled
from attn_research.report import caveats, display, findings, ladder, notes, wording
from attn_research.report.rates import RateSearch
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import row_group, wrapped
from attn_research.text.metrics.measures import PPL
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

COLOURS = {
    "better": BLUE,
    "worse": ORANGE,
    "equal": "#009E73",
    "no clear difference": GREY,
    "unstable": "#CC79A7",
    None: "black",
}
CURVE_COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6D31")
_BARS = "Bars are the intervals that decide the verdicts; a dot alone has none. Shaded: equal."
_ROUND_RATIOS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)
_WIDEST = 14  # inches, of panels side by side
_MOST_ROWS = 200  # that a figure can show legibly
_SHOWN_ABOVE_BEST = 0.5  # see Measure.gap; a loss beyond it would flatten the part that matters
_INCHES_A_COLUMN, _INCHES_A_LINE = 0.075, 0.15  # at 9 points
_BETWEEN_TICKS = 0.12  # inches


def inches_wide(labels: Iterable[str]) -> float:
    lines = (line for label in labels for line in label.split("\n"))
    return _INCHES_A_COLUMN * max(map(cell_len, lines), default=0)


def inches_high(*labels: str) -> float:
    return _INCHES_A_LINE * sum(label.count("\n") + 1 for label in labels)


def caption(figure: Figure, report: Summary, text: str) -> None:
    width = round(16 * figure.get_figwidth())
    figure.suptitle(textwrap.fill(display.within(report, text), width), fontsize=8, color="#374151")


def verdict_keys(verdicts: Collection[str | None]) -> list[Line2D]:
    return [
        Line2D([], [], color=colour, marker="o", markersize=4, label=verdict or "no verdict")
        for verdict, colour in COLOURS.items()
        if verdict in verdicts
    ]


def differences(report: Summary) -> Figure | None:
    rows, measures = report.compared, list(filter(report.differences, report.measures))
    if not 0 < len(rows) <= _MOST_ROWS:
        return None
    if findings.are_many(report) and not any(row_group(row.name) for row in rows):
        rows.sort(key=lambda row: _rank(row, measures[0]))
    with styled():
        leads = any(measure.extra for measure in measures)
        widths = [2.4 if measure.extra else 4.6 if leads else 2.9 for measure in measures]
        names = [_label(report, row) for row in rows]
        baseline = display.name(report, report.outline.baseline)
        against = wrapped(f"against {baseline}{', or as named' * report.has_other_sides}")
        widths = [max(width, 0.3 + inches_wide([against])) for width in widths]
        pitch = 0.06 + max(map(inches_high, names))
        height = 1.55 + inches_high(against) + pitch * len(rows)
        figure = Figure(figsize=(max(5.4, sum(widths)) + max(1, inches_wide(names)), height))
        [panels] = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)
        for axes, measure, width in zip(panels, measures, widths, strict=True):
            _draw_differences(axes, rows, measure, against)
            _thin_ticks(axes, width)
        panels[0].set_yticks(range(len(rows)), names)
        panels[0].set_ylim(len(rows) - 0.4, -0.6)
        verdicts = {found.verdict for row in rows for found in row.differences.values()}
        keys = verdict_keys(verdicts)
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
        caption(figure, report, f"{notes.measured_on(report)} {_BARS}")
    return figure


def _label(report: Summary, row: RowSummary) -> str:
    said = [caveats.no_verdict(report, row)] if row.flaws else caveats.qualifiers(report, row)
    other = row.against if row.against is not report.baseline else None
    name = " against ".join(display.name(report, x.name) for x in (row, other) if x)
    return "\n".join([wrapped(name), *(wrapped(f"({display.within(report, x)})") for x in said)])


def _rank(row: RowSummary, measure: Measure) -> float:
    """The best first."""
    found = row.differences.get(measure.key)
    return math.inf if found is None or not found.seeds else measure.sign * found.estimate


def _draw_differences(axes: Axes, rows: list[RowSummary], measure: Measure, against: str) -> None:
    axes.axvline(0, color="black", linewidth=0.7)
    axes.axvspan(-measure.tie, measure.tie, color="#E9EBEF", zorder=0)
    for place, row in enumerate(rows):
        if place and row_group(row.name) != row_group(rows[place - 1].name):
            axes.axhline(place - 0.5, color="#E5E7EB", linewidth=0.7, zorder=0)
        if len(rows) > 12 and place % 2:  # to lead the eye from a name to its bar
            axes.axhspan(place - 0.5, place + 0.5, color="black", alpha=0.025, linewidth=0)
        if (found := row.differences.get(measure.key)) is not None:
            colour = COLOURS[found.verdict]
            axes.plot(found.estimate, place, "o", color=colour, markersize=4)
            if found.ends is not None:
                axes.plot(found.ends, (place, place), color=colour, linewidth=1.4)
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


def _thin_ticks(axes: Axes, inches: float) -> None:
    """Going out from 0, it keeps each label that has room beside those before it."""
    low, high = axes.get_xlim()
    every = zip(axes.get_xticks(), (x.get_text() for x in axes.get_xticklabels()), strict=True)
    kept: dict[float, str] = {}
    for place, text in sorted((x for x in every if low <= x[0] <= high), key=lambda x: abs(x[0])):
        gaps = (
            abs(place - x) / (high - low) * inches - inches_wide([text + y]) / 2
            for x, y in kept.items()
        )
        if min(gaps, default=math.inf) > _BETWEEN_TICKS:
            kept[place] = text
    axes.set_xticks(sorted(kept), [kept[x] for x in sorted(kept)])


def _limit_to_estimates(axes: Axes, found: list[Difference | None], measure: Measure) -> None:
    """An interval from two seeds, or one row in ten, can be so far out as to hide all else.

    It runs off the plot, and such a row's figure is written at the edge.
    """
    sizes = sorted(abs(each.estimate) for each in found if each and each.seeds) or [0]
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
                color=COLOURS[each.verdict],
                bbox={"color": "white", "pad": 0.5},
            )


def _legend_panels(
    report: Summary, groups: list[list[str]], *, width: float, across: int
) -> tuple[Figure, list[tuple[Axes, dict[str, str]]]]:
    """A panel for each group of rows, and their colours in it. Its legend covers none of it."""
    keys = [{name: wrapped(display.name(report, name)) for name in group} for group in groups]
    beside = 0.5 + inches_wide(label for key in keys for label in key.values())
    across = max(1, min(across, len(groups), int(_WIDEST / (width + beside))))
    down = math.ceil(len(groups) / across)
    height = max(2.8, 0.9 + max(inches_high(*key.values()) for key in keys))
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


def _with_baseline(report: Summary, names: list[str]) -> list[list[str]]:
    """In groups that have a colour for each row, and the baseline in every one."""
    base, size = report.outline.baseline, len(CURVE_COLOURS)
    others = (name for name in names if name != base)
    kinds = [list(kind) for _, kind in itertools.groupby(others, row_group)]
    groups = [kind[n : n + size] for kind in kinds for n in range(0, len(kind), size)] or [[]]
    return [[base] * (base in names) + group for group in groups]


def curves(report: Summary) -> Figure | None:
    rows = {row.name: row for row in report.trained}
    if len(rows) > _MOST_ROWS + 1 or not any(x.record.curve for r in report.rows for x in r.runs):
        return None
    with styled():
        groups = _with_baseline(report, list(rows))
        figure, panels = _legend_panels(report, groups, width=3.0 if groups[1:] else 4.6, across=3)
        for axes, colours in panels:
            for name, colour in colours.items():
                _draw_curves(axes, rows[name], colour)
            axes.set(xlabel="update", ylabel="dev loss" + " (nats a token)" * (report.main is PPL))
        data = " and ".join(dict.fromkeys(row.record.data["name"] for row in report.rows))
        caption(
            figure,
            report,
            f"On {data}. A line is the mean of a row's seeds, and its band their range.",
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


def _log_panels(
    report: Summary, names: list[str]
) -> tuple[Figure, list[tuple[Axes, dict[str, str]]]]:
    figure, panels = _legend_panels(report, _with_baseline(report, names), width=4.8, across=2)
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


def _loss_label(main: Measure, split: str) -> str:
    """The main measure as a trial sees it, of which less is better."""
    if main is PPL:
        return f"{split} loss (nats a token)"
    return f"{'−' * main.higher_is_better}{'log ' * main.is_log}{split} {main.label}"


def rates(report: Summary) -> Figure | None:
    searches = {name: search for name, search in report.searches.items() if len(search.losses) > 1}
    if not 0 < len(searches) <= _MOST_ROWS:
        return None
    with styled():
        figure, panels = _log_panels(report, list(searches))
        for axes, colours in panels:
            _draw_rates(axes, report.main, {x: searches[name] for name, x in colours.items()})
            if report.outline.programs:
                axes.set(xlabel="rate", ylabel="loss (nats)")
        data = report.rows[0].record.data["name"]
        caption(
            figure, report, f"Tuning on {data}. ○ is the chosen rate, ▲ off the scale, × diverged."
        )
    return figure


def _draw_rates(axes: Axes, main: Measure, searches: dict[str, RateSearch]) -> None:
    bests = [best for each in searches.values() if (best := min(each.losses.values())) < math.inf]
    top = max(bests, default=0) + main.gap(_SHOWN_ABOVE_BEST)
    for colour, search in searches.items():
        shown = {rate: min(loss, top) for rate, loss in search.losses.items()}
        for (left, low), (right, high) in itertools.pairwise(shown.items()):
            style = ":" if top in (low, high) else "-"
            axes.plot((left, right), (low, high), style, color=colour, linewidth=1.2)
        for rate, loss in search.losses.items():
            marker = "x" if loss == math.inf else "^" if loss > top else "."
            axes.plot(rate, shown[rate], marker, color=colour)
        if search.chosen is not None:
            height = np.interp(math.log(search.chosen), np.log(list(shown)), list(shown.values()))
            axes.plot(search.chosen, height, "o", color=colour, markersize=10, fillstyle="none")
    _label_ticks(axes, sorted({rate for each in searches.values() for rate in each.losses}), ".3g")
    axes.set(xlabel="peak learning rate", ylabel=_loss_label(main, "dev"))


def sizes(report: Summary) -> Figure | None:
    gains, main = [x for x in ladder.gains(report) if x.score is not None], report.main
    gains = [gain for gain in gains if gain.row.record.flops]
    names = list(dict.fromkeys(gain.row.name for gain in gains))
    if not 0 < len(names) <= _MOST_ROWS:
        return None
    with styled():
        figure, panels = _log_panels(report, names)
        for axes, colours in panels:
            for name, colour in colours.items():
                own = [gain for gain in gains if gain.row.name == name]
                axes.errorbar(
                    [gain.row.record.flops for gain in own],
                    [main.sign * (gain.score or 0) for gain in own],
                    [(gain.difference and gain.difference.margin) or 0 for gain in own],
                    color=colour,
                    marker=".",
                    linewidth=1.2,
                )
            flops = sorted(gain.row.record.flops for gain in gains if gain.row.name in colours)
            _label_ticks(axes, flops, ".1e")
            losses = [main.sign * (gain.score or 0) for gain in gains]
            room = max(
                main.gap(0.05), 0.25 * (max(losses) - min(losses))
            )  # a wider interval runs off
            axes.set_ylim(min(losses) - room, max(losses) + room)
            axes.set(xlabel="training FLOPs", ylabel=_loss_label(main, report.split))
        caption(
            figure,
            report,
            f"{notes.measured_on(report)} Bars are the intervals of the differences.",
        )
    return figure
