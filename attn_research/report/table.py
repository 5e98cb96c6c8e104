"""The tables as cells of plain text, which every format then sets in its own way."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attn_research.core.specs.serialise import TYPE, display
from attn_research.report import agreement, caveats, ladder, screening, speed, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.runs.settings import HOW_IT_RAN, setting, with_settings
from attn_research.text.metrics.measures import BLEU
from attn_research.trial.measures import Measure

# The paper's columns: the config path, the heading, and the heading in LaTeX.
PAPER_COLUMNS = {
    "model.layers": ("N", "$N$"),
    "model.d_model": ("d_model", r"$d_{\mathrm{model}}$"),
    "model.d_ff": ("d_ff", r"$d_{\mathrm{ff}}$"),
    "model.heads": ("h", "$h$"),
    "model.d_k": ("d_k", "$d_k$"),
    "model.d_v": ("d_v", "$d_v$"),
    "model.dropout": ("P_drop", r"$P_{\mathrm{drop}}$"),
    "train.label_smoothing": ("ε_ls", r"$\epsilon_{\mathrm{ls}}$"),
    "train.steps": ("steps", "steps"),
}
_LONGEST_PART = 30  # characters
# A record's fields, with their headings and formats.
_FACTS = {
    "params": ("parameters", "{:,}"),
    "tokens": ("tokens", "{:,}"),
    "flops": ("training FLOPs", "{:.2e}"),
    "peak_rate": ("peak rate", "{:.3g}"),
}


@dataclass(frozen=True)
class Column:
    heading: str
    group: str  # "row", "config", "run", "cost", "published", or the key of a measure
    cells: list[str]
    kind: str = "number"  # or "text", "interval" or "verdict"


def column(
    heading: str,
    values: Iterable[Any],
    show: Callable[[Any], str] = str,
    group: str = "run",
    kind: str = "number",
) -> Column:
    """None leaves a cell blank."""
    return Column(heading, group, ["" if x is None else show(x) for x in values], kind)


def by_line(columns: list[Column]) -> list[tuple[str, ...]]:
    return list(zip(*(each.cells for each in columns), strict=True))


def _table(names: Iterable[str], *columns: Column) -> list[Column]:
    """It leaves out blank columns, and is empty if all are."""
    filled = [each for each in columns if any(each.cells)]
    return [Column("", "row", list(names), "text"), *filled] if filled else []


def _by_row(report: Summary, *columns: Column) -> list[Column]:
    return _table((row.name for row in report.rows), *columns)


def _brief(value: Any, column: list[Any]) -> str:
    """A part with many settings goes by its type, unless another row has that type too."""
    if not isinstance(value, dict) or len(display(value)) <= _LONGEST_PART:
        return display(value)
    alike = [x for x in column if isinstance(x, dict) and x.get(TYPE) == value.get(TYPE)]
    return value[TYPE] if TYPE in value and all(x == value for x in alike) else display(value)


def _config_columns(report: Summary) -> list[Column]:
    """As in the paper, a blank cell has the first row's value."""
    if programs := report.outline.programs:
        texts = (programs[row.name] for row in report.rows)
        return [column("program", texts, wording.without_folders, "run", "text")]
    first, changes = report.rows[0].record, [report.changes(row) for row in report.rows]
    columns = []
    for path, (heading, _) in PAPER_COLUMNS.items():
        rest = [changed.pop(path, None) for changed in changes[1:]]
        columns.append(column(heading, [setting(first.config, path), *rest], group="config"))
    others = []
    for row, changed in zip(report.rows, changes, strict=True):
        shown = [
            f"{path.removeprefix('model.')}={_brief(value, [x.get(path) for x in changes])}"
            for path, value in changed.items()
        ]
        if row.record.data.get("train_hash") != first.data.get("train_hash"):
            shown.append(f"data={row.record.data['name']}")
        others.append(wording.without_folders(", ".join(shown)))
    return [*columns, Column("other", "config", others, "text")]


def _seeds(row: RowSummary) -> str:
    statuses = [run.record.status for run in row.runs if run.record.status != "done"]
    others = [f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)]
    return ", ".join([str(len(row.done)), *others])


def _difference_columns(
    heading: str, measure: Measure, rows: list[tuple[Summary, RowSummary]]
) -> list[Column]:
    key = measure.key
    found = [row.differences.get(key) for _, row in rows]
    verdicts = (x and caveats.verdict(*row, x) for row, x in zip(rows, found, strict=True))
    return [
        column(heading, found, functools.partial(wording.change, measure), key),
        column("interval", found, functools.partial(wording.interval, measure), key, "interval"),
        column("verdict", verdicts, str, key, "verdict"),
    ]


def _measure_columns(report: Summary, *, extra: bool) -> list[Column]:
    def level(row: RowSummary, measure: Measure) -> str:
        if measure.key in row.unscored:
            return "cannot"
        if not (values := row.values(f"{report.split}_{measure.key}")):
            return ""
        mean = measure.level(values)
        # A figure that is judged by ratios can be of any size.
        small = measure.is_log and mean < 1
        return f"{mean:#.3g}" if small else f"{mean:.{measure.digits + measure.is_log}f}"

    columns = []
    for m in (measure for measure in report.measures if measure.extra == extra):
        levels = [level(row, m) for row in report.rows]
        columns.append(Column(f"{report.split} {m.label}", m.key, levels))
        columns += _difference_columns("Δ", m, [(report, row) for row in report.rows])
    return columns


def _noise_columns(report: Summary, measure: Measure) -> list[Column]:
    rows, size = report.rows, functools.partial(wording.size, measure)
    found = [row.differences.get(measure.key) for row in rows]
    undecided = (x if x and x.verdict == "no clear difference" else None for x in found)
    columns: dict[str, tuple[Iterable[Any], Callable[[Any], str]]] = {
        "seed SD": ((row.seed_sd(measure) for row in rows), lambda sd: size(sd, 1)),
        "confidence": ((x and x.level for x in found), wording.confidence),
        "could see": (undecided, functools.partial(wording.detectable, measure)),
        "Δ from brevity": (map(report.brevity_share, rows * (measure is BLEU)), wording.signed),
    }
    return [column(f"{measure.label} {name}", *x, measure.key) for name, x in columns.items()]


def _mean_column(report: Summary, heading: str, metric: str) -> Column:
    means = (row.values(metric) or None for row in report.rows)
    return column(heading, means, lambda values: f"{np.mean(values):.2f}")


def _facts(rows: list[RowSummary], *names: str) -> list[Column]:
    """A workload with no tokens has 0 of them, and so no such column."""
    found = {name: [getattr(row.record, name) or None for row in rows] for name in names}
    on_arrays = any(row.record.is_on_arrays for row in rows)
    facts = _FACTS | ({"tokens": ("examples", "{:,}")} if on_arrays else {})
    return [column(facts[name][0], x, facts[name][1].format) for name, x in found.items()]


def _costs(report: Summary) -> list[Column]:
    """What each row pays in time, and at a rate that is not its best."""
    times, lost = speed.step_times(report).seconds, map(report.sensitivity, report.rows)
    seconds = (times.get(row.runs_of) for row in report.rows)
    return [
        column("ms a step", seconds, lambda x: f"{1000 * x:,.{2 if x < 0.01 else 1}f}", "cost"),
        column("rate sensitivity", lost, functools.partial(wording.size, report.main), "cost"),
    ]


def results(report: Summary) -> list[Column]:
    rows = report.rows
    published = dict.fromkeys(name for row in rows for name in row.published)
    tests = {"test BLEU": "test_bleu", "test F1": "test_f1"} if report.split == "dev" else {}
    tests["test BLEU, paper-style"] = "test_bleu_paper_style"
    solved = rows if any(row.solved for row in rows) else []
    return _by_row(
        report,
        column("params (M)", (row.record.params or None for row in rows), wording.millions),
        column("seeds", rows, _seeds),
        column("solved", solved, lambda row: f"{row.solved or 0} of {len(row.runs)}"),
        column(
            "against",
            ((report.has_other_sides and row.against) or None for row in rows),
            lambda x: x.name,
            kind="text",
        ),
        *_measure_columns(report, extra=False),
        *(_costs(report) if report.searches else ()),
        *(_mean_column(report, heading, metric) for heading, metric in tests.items()),
        *(_figures(name, [row.published.get(name) for row in rows]) for name in published),
    )


def extras(report: Summary) -> list[Column]:
    """The metrics that were asked for beside the task's own."""
    return _by_row(report, *_measure_columns(report, extra=True))


def screened(report: Summary) -> list[Column]:
    """Each idea's difference on the tuning seed, and what became of it."""
    ideas, effect = screening.ideas(report), functools.partial(screening.effect, report)
    return _table(
        (idea.name for idea in ideas),
        column("Δ, untuned", (idea.first for idea in ideas), effect),
        column("Δ, tuned", (idea.tuned for idea in ideas), effect),
        column("fate", (idea.fate for idea in ideas), kind="text"),
    )


def lasting(report: Summary) -> list[Column]:
    """Each effect on a shorter budget, and what large studies found."""
    rows, effect = report.compared, functools.partial(wording.effect, report.main)
    trends, beside = [row.trend for row in rows], {x.row: x for x in agreement.beside(report)}
    published = [beside[row].published if row in beside else None for row in rows]
    whole = (row.differences.get(report.main.key) for row in rows)
    columns = _table(
        (row.name for row in rows),
        column("Δ, short budget", trends, lambda x: effect(x.short)),
        column("Δ", whole, lambda x: effect(x.estimate)),
        column("the effect", trends, lambda x: wording.course(x.course, x.is_clear), kind="text"),
        column("large models", published, agreement.range_text),
        column("their median", published, lambda x: f"{wording.signed(x.median)}%"),
    )
    return columns if any(trends) or beside else []


def settings(report: Summary) -> list[Column]:
    """What each row was: its config, size, cost and learning rate."""
    searches = (report.searches.get(row.runs_of) for row in report.rows)
    return _by_row(
        report,
        *_config_columns(report),
        *_facts(report.rows, "params", "flops", "peak_rate"),
        column("rates tried", (search and len(search.losses) for search in searches)),
        *(() if report.searches else _costs(report)),
    )


def recipe(report: Summary) -> dict[str, str]:
    """The baseline's settings that decide its result, by section. Unset ones are left out."""
    if report.baseline is None:
        return {}
    record, sections = report.baseline.record, dict[str, str]()
    config = with_settings(record.config, dict.fromkeys(HOW_IT_RAN))
    config = with_settings(config, {"data.source": record.data["name"]})
    for name, value in _set_fields(config).items():
        if isinstance(value, dict) and TYPE not in value:
            sections[name] = ", ".join(f"{field}={display(x)}" for field, x in value.items())
        else:
            sections[name] = display(value)
    return {name: wording.without_folders(text) for name, text in sections.items()}


def _set_fields(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_set_fields, value))
    if not isinstance(value, dict):
        return value
    return {name: _set_fields(x) for name, x in value.items() if x is not None and x != []}


def noise(report: Summary) -> list[Column]:
    """What lies behind the intervals."""
    judged = list(filter(report.differences, report.measures)) or report.measures
    found = (each for measure in judged for each in _noise_columns(report, measure))
    ratios = _mean_column(report, "length ratio", f"{report.split}_length_ratio")
    return _by_row(report, *found, ratios)


def tuning(report: Summary) -> list[Column]:
    """How much each row loses at each rate, against its own best."""
    searches = {
        name: search.losses for name, search in report.searches.items() if len(search.losses) > 1
    }
    main = report.main

    def cell(losses: dict[float, float], rate: float) -> str:
        if rate not in losses or losses[rate] == math.inf:
            return "diverged" * (rate in losses)
        lost = losses[rate] - min(losses.values())
        return wording.effect(main, main.sign * lost) if lost else "best"

    rates = sorted({rate for losses in searches.values() for rate in losses})
    found = (column(f"{r:g}", [cell(x, r) for x in searches.values()]) for r in rates)
    return _table(searches, *found)


def sizes(report: Summary) -> list[Column]:
    gains, main = ladder.gains(report), report.main
    rows = [gain.row for gain in gains]
    return _table(
        (row.name for row in rows),
        column("size", (f"{gain.size:g}" for gain in gains)),
        *_facts(rows, *_FACTS),
        column("seeds", (len(row.done) for row in rows)),
        *_difference_columns(f"Δ {main.label}", main, [(x.report, x.row) for x in gains]),
        column("compute saved", (x.saving for x in gains), ladder.saved_text, "saved", "text"),
    )


def _figures(name: str, values: list[float | None]) -> Column:
    """With as many decimals as the most exact of them, so that 5.00 does not become 5."""
    digits = max(len(f"{value:g}".partition(".")[2]) for value in values if value is not None)
    return column(f"paper's {name}", values, lambda x: f"{x:.{digits}f}", "published")
