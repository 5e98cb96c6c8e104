"""The tables as cells of plain text, which every format then sets in its own way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from attn_research.core.specs.serialise import TYPE, display
from attn_research.report import speed, wording
from attn_research.report.summary import Report, RowSummary, brevity_share
from attn_research.text.metrics.measures import BLEU, PPL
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
_LONGEST_VARIANT = 30  # characters


@dataclass(frozen=True)
class Column:
    heading: str
    group: str  # "row", "config", "run", "cost", "published", or the key of a measure
    cells: list[str]
    kind: str = "number"  # or "text", "interval" or "verdict"


def setting(config: dict[str, Any], path: str) -> Any:
    """None where the config has no such field."""
    value: Any = config
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _brief(value: Any, column: list[Any]) -> str:
    """A variant with many settings goes by its type, unless another row has that type too."""
    if not isinstance(value, dict) or len(display(value)) <= _LONGEST_VARIANT:
        return display(value)
    alike = [x for x in column if isinstance(x, dict) and x.get(TYPE) == value.get(TYPE)]
    return value[TYPE] if TYPE in value and all(x == value for x in alike) else display(value)


def _config_columns(report: Report) -> list[Column]:
    """As in the paper, a blank cell has the first row's value."""
    first, changes = report.rows[0].record, [report.changes(row) for row in report.rows]
    columns = []
    for path, (heading, _) in PAPER_COLUMNS.items():
        rest = [str(changed.pop(path, "")) for changed in changes[1:]]
        columns.append(Column(heading, "config", [str(setting(first.config, path)), *rest]))
    others = []
    for row, changed in zip(report.rows, changes, strict=True):
        shown = [
            f"{path.removeprefix('model.')}={_brief(value, [x.get(path) for x in changes])}"
            for path, value in changed.items()
        ]
        if row.record.data["train_hash"] != first.data["train_hash"]:
            shown.append(f"data={row.record.data['name']}")
        others.append(", ".join(shown))
    return [*columns, Column("other", "config", others, "text")]


def _seeds(row: RowSummary) -> str:
    statuses = [run.record.status for run in row.runs if run.record.status != "done"]
    others = [f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)]
    return ", ".join([str(len(row.done)), *others])


def _measure_columns(report: Report, measure: Measure) -> list[Column]:
    digits, key = measure.digits + measure.is_log, measure.key
    means = (row.values(f"{report.split}_{key}") for row in report.rows)
    levels = [f"{measure.level(values):.{digits}f}" if values else "" for values in means]
    found = [row.differences.get(key) for row in report.rows]
    return [
        Column(
            f"{report.split} {measure.label}",
            key,
            [
                "cannot" if key in r.unscored else x
                for r, x in zip(report.rows, levels, strict=True)
            ],
        ),
        Column("Δ", key, [wording.change(measure, x) if x else "" for x in found]),
        Column(
            "interval", key, [wording.interval(measure, x) if x else "" for x in found], "interval"
        ),
        Column("verdict", key, [wording.verdict(x) if x else "" for x in found], "verdict"),
    ]


def _noise_columns(report: Report, measure: Measure) -> list[Column]:
    deviations = (row.seed_sd(measure) for row in report.rows)
    found = [row.differences.get(measure.key) for row in report.rows]
    unseen = (x.detectable if x and not x.decided else None for x in found)
    columns = {
        "seed SD": ["" if x is None else wording.size(measure, x, 1) for x in deviations],
        "confidence": [wording.confidence(x.level) if x and x.level else "" for x in found],
        "could see": ["" if x is None else wording.size(measure, x) for x in unseen],
    }
    if measure is BLEU:
        shares = (brevity_share(report, row) for row in report.rows)
        columns["Δ from brevity"] = ["" if x is None else wording.signed(x) for x in shares]
    return [Column(f"{measure.label} {name}", measure.key, x) for name, x in columns.items()]


def _mean_column(report: Report, heading: str, metric: str) -> Column:
    means = (row.values(metric) for row in report.rows)
    return Column(heading, "run", [f"{np.mean(x):.2f}" if x else "" for x in means])


def _names(report: Report) -> Column:
    return Column("", "row", [row.name for row in report.rows], "text")


def _not_empty(columns: list[Column]) -> list[Column]:
    return [column for column in columns if any(column.cells)]


def results(report: Report) -> list[Column]:
    rows = report.rows
    published = dict.fromkeys(name for row in rows for name in row.published)
    tests = {"test BLEU": "test_bleu", "test F1": "test_f1"} if report.split == "dev" else {}
    tests["test BLEU, paper-style"] = "test_bleu_paper_style"
    return _not_empty(
        [
            _names(report),
            Column("params (M)", "run", [millions(row.record.params) for row in rows]),
            Column("seeds", "run", [_seeds(row) for row in rows]),
            *(
                x
                for each in report.measures
                if not each.extra
                for x in _measure_columns(report, each)
            ),
            *(costs(report) if report.searches else ()),
            *(_mean_column(report, heading, metric) for heading, metric in tests.items()),
            *(
                Column(f"paper's {x}", "published", _figures([r.published.get(x) for r in rows]))
                for x in published
            ),
        ]
    )


def extras(report: Report) -> list[Column]:
    """The metrics that were asked for beside the task's own. Empty without any."""
    found = [x for each in report.measures if each.extra for x in _measure_columns(report, each)]
    return _not_empty([_names(report), *found]) if found else []


def costs(report: Report) -> list[Column]:
    """What each row pays in time, and at a rate that is not its best."""
    times, searches = speed.step_times(report).seconds, report.searches
    seconds = [times.get(row.name) for row in report.rows]
    lost = [searches[x.name].sensitivity if x.name in searches else None for x in report.rows]
    columns = {
        "ms a step": [
            "" if x is None else f"{1000 * x:,.{2 if x < 0.01 else 1}f}" for x in seconds
        ],
        "rate sensitivity": ["" if x is None else wording.size(PPL, x) for x in lost],
    }
    return _not_empty([Column(heading, "cost", cells) for heading, cells in columns.items()])


def settings(report: Report) -> list[Column]:
    """What each row was: its config, size, cost and learning rate."""
    rows = report.rows
    searches = [report.searches.get(row.name) for row in rows]
    return _not_empty(
        [
            _names(report),
            *_config_columns(report),
            Column("parameters", "run", [f"{row.record.params:,}" for row in rows]),
            Column("training FLOPs", "run", [f"{row.flops:.2e}" for row in rows]),
            Column("peak rate", "run", [f"{row.peak_rate:.3g}" for row in rows]),
            Column("rates tried", "run", [str(len(x.losses)) if x else "" for x in searches]),
            *(() if report.searches else costs(report)),
        ]
    )


def noise(report: Report) -> list[Column]:
    """What lies behind the intervals. Empty if nothing does."""
    judged = [m for m in report.measures if any(m.key in row.differences for row in report.rows)]
    found = [c for each in judged or report.measures for c in _noise_columns(report, each)]
    found = _not_empty(
        [*found, _mean_column(report, "length ratio", f"{report.split}_length_ratio")]
    )
    return [_names(report), *found] if found else []


def tuning(report: Report) -> list[Column]:
    """How much perplexity each row loses at each rate, against its own best."""
    searches = {name: search.losses for name, search in report.searches.items() if search.losses}

    def cell(losses: dict[float, float], rate: float) -> str:
        if rate not in losses or losses[rate] == math.inf:
            return "diverged" * (rate in losses)
        lost = losses[rate] - min(losses.values())
        return f"+{wording.size(PPL, lost)}" if lost else "best"

    rates = sorted({rate for losses in searches.values() for rate in losses})
    found = [Column(f"{r:g}", "run", [cell(x, r) for x in searches.values()]) for r in rates]
    return [Column("", "row", list(searches), "text"), *found] if found else []


def millions(count: int) -> str:
    return f"{count / 1e6:.{1 if count >= 1e7 else 2 if count >= 1e6 else 3}f}"


def _figures(values: list[float | None]) -> list[str]:
    """With as many decimals as the most exact of them, so that 5.00 does not become 5."""
    digits = max(len(f"{value:g}".partition(".")[2]) for value in values if value is not None)
    return ["" if value is None else f"{value:.{digits}f}" for value in values]
