"""The table as cells of plain text, which every format then sets in its own way."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attn_research.report.measures import Measure
from attn_research.report.summary import Report, RowSummary
from attn_research.specs.serialise import TYPE, differences, display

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
BORROWED = "†"
_LONGEST_VARIANT = 30  # characters
_HOW_IT_RAN = (
    "seed",
    "data.source",
    "data.columns",
    "data.header",
    "decode.batch_size",
    "train.microbatches",
    "train.remat",
    "train.profile",
    "train.log_every",
    "train.checkpoint_every",
    "train.evaluate_every",
)


@dataclass(frozen=True)
class Column:
    heading: str
    group: str  # "row", "config", "run", "published", or the key of a measure
    cells: list[str]
    kind: str = "number"  # or "text", "interval" or "verdict"


def signed(value: float, digits: int = 1) -> str:
    text = f"{value:+.{digits}f}" if abs(value) < 1e4 else f"{value:+.0e}"
    return text.replace("-", "−")


def _lookup(config: dict[str, Any], path: str) -> Any:
    section, name = path.split(".")
    return config[section][name]


def _brief(value: Any, column: list[Any]) -> str:
    """A variant with many settings goes by its type, unless another row has that type too."""
    if not isinstance(value, dict) or len(display(value)) <= _LONGEST_VARIANT:
        return display(value)
    alike = [x for x in column if isinstance(x, dict) and x.get(TYPE) == value.get(TYPE)]
    return value[TYPE] if TYPE in value and all(x == value for x in alike) else display(value)


def _config_columns(report: Report) -> list[Column]:
    """As in the paper, a blank cell has the first row's value."""
    first = report.rows[0].record
    changes = [
        {path: new for path, _, new in differences(first.config, row.record.config)}
        for row in report.rows
    ]
    columns = []
    for path, (heading, _) in PAPER_COLUMNS.items():
        rest = [str(changed.pop(path, "")) for changed in changes[1:]]
        columns.append(Column(heading, "config", [str(_lookup(first.config, path)), *rest]))
    others = []
    for row, changed in zip(report.rows, changes, strict=True):
        shown = [
            f"{path.removeprefix('model.')}={_brief(value, [x.get(path) for x in changes])}"
            for path, value in changed.items()
            if path not in _HOW_IT_RAN
        ]
        if row.record.data["train_hash"] != first.data["train_hash"]:
            shown.append(f"data={row.record.data['name']}")
        others.append(", ".join(shown))
    return [*columns, Column("other", "config", others, "text")]


def _seeds(row: RowSummary) -> str:
    statuses = [run.record.status for run in row.runs if run.record.status != "done"]
    others = [f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)]
    borrowed = any(difference.borrowed for difference in row.differences.values())
    return ", ".join([f"{len(row.done)}{BORROWED * borrowed}", *others])


def _measure_columns(report: Report, measure: Measure) -> list[Column]:
    levels, changes, intervals = [], [], []
    verdicts: list[str] = []
    unit, digits = ("%", 1) if measure.is_log else ("", 1)
    for row in report.rows:
        values, found = row.values(f"dev_{measure.key}"), row.differences.get(measure.key)
        bounds = found and measure.bounds(found)
        levels.append(f"{measure.level(values):.{2 if measure.is_log else 1}f}" if values else "")
        changes.append(signed(measure.shown(found.estimate), digits) + unit if found else "")
        intervals.append(f"[{signed(bounds[0])}, {signed(bounds[1])}]" if bounds else "")
        verdicts.append((found and found.verdict) or "")
    return [
        Column(f"dev {measure.label}", measure.key, levels),
        Column("Δ", measure.key, changes),
        Column("95% interval", measure.key, intervals, "interval"),
        Column("verdict", measure.key, verdicts, "verdict"),
    ]


def _mean_column(report: Report, heading: str, metric: str, digits: int) -> Column:
    means = (row.values(metric) for row in report.rows)
    return Column(heading, "run", [f"{np.mean(x):.{digits}f}" if x else "" for x in means])


def columns(report: Report) -> list[Column]:
    """Those that have anything to show."""
    rows = report.rows
    published = dict.fromkeys(name for row in rows for name in row.published)
    found = [
        Column("", "row", [row.name for row in rows], "text"),
        *_config_columns(report),
        Column("params (M)", "run", [_millions(row.record.params) for row in rows]),
        Column("seeds", "run", [_seeds(row) for row in rows]),
        *(column for measure in report.measures for column in _measure_columns(report, measure)),
        _mean_column(report, "length ratio", "dev_length_ratio", 2),
        _mean_column(report, "test BLEU", "test_bleu", 2),
        _mean_column(report, "test BLEU, paper-style", "test_bleu_paper_style", 2),
        _mean_column(report, "test F1", "test_f1", 2),
        *(
            Column(f"paper's {name}", "published", _figures([r.published.get(name) for r in rows]))
            for name in published
        ),
    ]
    return [column for column in found if any(column.cells)]


def _millions(count: int) -> str:
    return f"{count / 1e6:.{1 if count >= 1e7 else 2 if count >= 1e6 else 3}f}"


def _figures(values: list[float | None]) -> list[str]:
    """With as many decimals as the most exact of them, so that 5.00 does not become 5."""
    digits = max(len(f"{value:g}".partition(".")[2]) for value in values if value is not None)
    return ["" if value is None else f"{value:.{digits}f}" for value in values]
