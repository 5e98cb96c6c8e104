"""The report's numbers in lines and columns, for CSV files and data frames."""

import csv
import functools
import io
import math
from typing import Any, NamedTuple

from attn_research.core.specs.serialise import display
from attn_research.report import agreement as agreements
from attn_research.report import caveats, ladder, speed
from attn_research.report import screening as screens
from attn_research.report.summary import RowSummary, Summary
from attn_research.runs.record import Record
from attn_research.runs.settings import setting
from attn_research.text.metrics.measures import BLEU, PPL
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

Line = dict[str, Any]


class Sheet(NamedTuple):
    lines: list[Line]
    leading: str  # the columns that it has even with no lines

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.leading.split(), *(x for y in self.lines for x in y)]))

    def csv(self) -> str:
        def inert(value: object) -> object:
            """A spreadsheet would run a cell that starts like a formula."""
            is_formula = isinstance(value, str) and value[:1] in tuple("=+-@\t\r")
            return f"'{value}" if is_formula else value

        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: inert(x) for name, x in line.items()} for line in self.lines)
        return text.getvalue()


def results(report: Summary) -> Sheet:
    """One line for each run that judges."""
    changed = dict.fromkeys(path for row in report.rows for path in report.changes(row))
    lines = []
    for row in report.rows:
        values = {path: setting(row.record.config, path) for path in changed}
        shared: Line = _facts(row, "peak_rate flops")
        shared |= {
            path: display(x) if isinstance(x, dict | list) else x for path, x in values.items()
        }
        lines += [
            {
                "row": row.name,
                "seed": run.seed,
                "status": run.record.status,
                "params": run.record.params or None,
                **run.record.metrics,
                "steps": None if run.record.is_program else run.record.step,
                "train_seconds": round(run.record.train_seconds, 1),
                "data": run.record.data["name"],
                **shared,
            }
            for run in row.runs
        ]
    scores = "dev_ppl dev_bleu" if report.main is PPL else f"dev_{report.main.key}"
    return Sheet(lines, f"row seed status {scores} params")


def _facts(row: RowSummary, names: str) -> Line:
    """Of a program, what is 0 is not known."""
    found = {name: getattr(row.record, name) for name in names.split()}
    return {name: x or None for name, x in found.items()} if row.record.is_program else found


def _difference(measure: Measure, found: Difference) -> Line:
    low, high = map(measure.shown, found.ends) if found.ends else (None, None)
    return {
        "difference": measure.shown(found.estimate) if found.seeds else None,
        "low": low,
        "high": high,
        "unit": measure.unit,
        "verdict": found.verdict,
    }


def differences(report: Summary) -> Sheet:
    """One line for each row and metric."""
    lines = [
        {
            "row": row.name,
            "metric": measure.key,
            "seeds": found.seeds,
            **_difference(measure, found),
            "data": row.record.data["name"],
            "confidence": found.level,
            "detectable": found.detectable and measure.shown(found.detectable),
            "diverged": len(row.diverged),
            "from_brevity": report.brevity_share(row) if measure is BLEU else None,
            "baseline": row.against and row.against.name,
            "split": report.split,
            "short_difference": trend and measure.shown(trend.short),
            "trend": trend and trend.course,
            "caveat": caveats.of(report, row, found),
        }
        for row in report.rows
        for measure in report.measures
        if (found := row.differences.get(measure.key)) is not None
        for trend in [row.trend if measure is report.main else None]
    ]
    lines += [
        {
            "row": idea.name,
            "metric": report.main.key,
            "seeds": 0,
            "caveat": f"{idea.fate} in the screening",
        }
        for idea in screens.ideas(report)
        if not ((row := report.row(idea.name)) and row.differences)
    ]
    names = "row metric seeds difference low high unit verdict data confidence detectable diverged"
    return Sheet(lines, f"{names} from_brevity baseline split short_difference trend caveat")


def agreement(report: Summary) -> Sheet:
    """One line for each built-in change that large studies have measured."""
    lines = [
        {
            "change": x.row.name,
            "against": x.row.against and x.row.against.name,
            "forecast": x.forecast,
            "verdict": x.difference.verdict,
            "seeds": x.difference.seeds,
            **{f"published_{end}": getattr(x.published, end) for end in ("low", "median", "high")},
            "half": x.published.half,
            "reversed": x.is_reversed,
        }
        for x in agreements.beside(report)
    ]
    return Sheet(lines, "change against forecast verdict")


def rows(report: Summary) -> Sheet:
    """One line for each row: what it is, and what it costs."""
    times = speed.step_times(report).seconds
    lines = [
        {
            "row": row.name,
            **_facts(row, "params flops peak_rate"),
            "seeds": len(row.done),
            "diverged": len(row.diverged),
            **({} if row.solved is None else {"solved": row.solved}),
            "step_seconds": times.get(row.runs_of),
            "rate_sensitivity": (lost := report.sensitivity(row)) and report.main.shown(lost),
        }
        for row in report.rows
    ]
    return Sheet(lines, "")


def tuning(report: Summary) -> Sheet:
    score = "dev_loss" if report.main is PPL else f"dev_{report.main.key}"
    lines = [
        {
            "row": name,
            "peak_rate": record.peak_rate,
            "seed": record.config["seed"],
            "status": record.status,
            score: record.metrics.get(score),
            "chosen": record is _nearest_to_chosen(report, name),
            **dict(report.outline.tuned_settings(name, record)[1:]),
        }
        for name, records in report.tuning.items()
        for record in records
    ]
    return Sheet(lines, f"row peak_rate seed status {score} chosen")


def _nearest_to_chosen(report: Summary, name: str) -> Record | None:
    """The chosen rate may lie between two that were tried."""
    if (row := report.row(name)) is None:
        return None
    settings = functools.partial(report.outline.tuned_settings, name)
    alike = (x for x in report.tuning[name] if settings(x)[1:] == settings(row.record)[1:])
    return min(alike, key=lambda x: abs(math.log(x.peak_rate / row.record.peak_rate)), default=None)


def sizes(report: Summary) -> Sheet:
    lines = []
    for size, row, score, found, saving, sized in ladder.gains(report):
        saved, bounds, extrapolated = saving or (None, None, None)
        lines.append(
            {
                "row": row.name,
                "size": size,
                **_facts(row, "params tokens flops peak_rate"),
                "seeds": len(row.done),
                "loss": None if score is None else report.main.sign * score,
                **(_difference(report.main, found) if found else {}),
                "compute_saved": saved,
                "compute_saved_low": bounds and bounds[0],
                "compute_saved_high": bounds and bounds[1],
                "extrapolated": extrapolated,
                "caveat": caveats.of(sized, row, found) if found else "",
            }
        )
    names = "row size params tokens flops peak_rate seeds loss difference low high unit verdict"
    savings = "compute_saved compute_saved_low compute_saved_high extrapolated"
    return Sheet(lines, f"{names} {savings} caveat")


def curves(report: Summary) -> Sheet:
    """One line for each evaluation of each run that judges."""
    lines = [
        {"row": row.name, "seed": run.seed, "step": int(step), "loss": loss, "dev_loss": dev_loss}
        for row in report.rows
        for run in row.runs
        for step, loss, dev_loss in run.record.curve
    ]
    return Sheet(lines, "row seed step loss dev_loss")


def screening(report: Summary) -> Sheet:
    """One line for each idea of a screen."""

    def shown(amount: float | None) -> float | None:
        return None if amount is None or math.isinf(amount) else report.main.shown(amount)

    lines = [
        {"row": name, "fate": fate, "untuned": shown(first), "tuned": shown(tuned), "error": error}
        for name, fate, first, tuned, error in screens.ideas(report)
    ]
    return Sheet(lines, "row fate untuned tuned error")


def failures(report: Summary) -> Sheet:
    """One line for each run that failed, with all of its error."""
    runs = [(row.name, run.record) for row in report.trained for run in row.runs]
    runs += [(name, record) for name, records in report.tuning.items() for record in records]
    lines = [
        {"row": name, "seed": x.config["seed"], "peak_rate": x.peak_rate or None, "error": x.error}
        for name, x in runs
        if x.status == "failed"
    ]
    return Sheet(lines, "row seed peak_rate error")


SHEETS = {
    "runs": results,
    "differences": differences,
    "curves": curves,
    "agreement": agreement,
    "rows": rows,
    "tuning": tuning,
    "sizes": sizes,
    "screening": screening,
    "failures": failures,
}
