"""The report's numbers in lines and columns, for CSV files and data frames."""

import csv
import io
from typing import Any, NamedTuple

from attn_research.core.specs.serialise import display
from attn_research.report import ladder, scores, speed
from attn_research.report.statistics import Difference
from attn_research.report.summary import Report, brevity_share
from attn_research.report.table import setting
from attn_research.runs.cost import training_tokens
from attn_research.text.metrics.measures import BLEU, PPL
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


def results(report: Report) -> Sheet:
    """One line for each run that judges."""
    changed = dict.fromkeys(path for row in report.rows for path in report.changes(row))
    lines = []
    for row in report.rows:
        values = {path: setting(row.record.config, path) for path in changed}
        shared: Line = {"peak_rate": row.peak_rate, "flops": row.flops}
        shared |= {
            path: display(x) if isinstance(x, dict | list) else x for path, x in values.items()
        }
        lines += [
            {
                "row": row.name,
                "seed": run.seed,
                "status": run.record.status,
                "params": run.record.params,
                **run.record.metrics,
                "steps": run.record.step,
                "train_seconds": round(run.record.train_seconds, 1),
                "data": run.record.data["name"],
                **shared,
            }
            for run in row.runs
        ]
    return Sheet(lines, "row seed status dev_ppl dev_bleu params")


def _difference(measure: Measure, found: Difference) -> Line:
    low, high = scores.bounds(measure, found) or (None, None)
    return {
        "difference": measure.shown(found.estimate),
        "low": low,
        "high": high,
        "unit": measure.unit,
        "verdict": found.verdict,
        "within_margin": found.within_margin,
    }


def differences(report: Report) -> Sheet:
    """One line for each row and metric."""
    lines = [
        {
            "row": row.name,
            "metric": measure.key,
            "seeds": found.seeds,
            **_difference(measure, found),
            "borrowed_noise": found.borrowed,
            "data": row.record.data["name"],
            "confidence": found.level,
            "detectable": found.detectable and measure.shown(found.detectable),
            "diverged": len(row.diverged),
            "from_brevity": brevity_share(report, row) if measure is BLEU else None,
            "baseline": report.outline.baseline,
            "split": report.split,
        }
        for row in report.rows
        for measure in report.measures
        if (found := row.differences.get(measure.key)) is not None
    ]
    names = "row metric seeds difference low high unit verdict borrowed_noise data within_margin"
    return Sheet(lines, names)


def rows(report: Report) -> Sheet:
    """One line for each row: what it is, and what it costs."""
    times = speed.step_times(report).seconds
    lines = []
    for row in report.rows:
        search = report.searches.get(row.name)
        lost = search.sensitivity if search else None
        lines.append(
            {
                "row": row.name,
                "params": row.record.params,
                "flops": row.flops,
                "peak_rate": row.peak_rate,
                "seeds": len(row.done),
                "diverged": len(row.diverged),
                "step_seconds": times.get(row.name),
                "rate_sensitivity": None if lost is None else PPL.shown(lost),
            }
        )
    return Sheet(lines, "")


def tuning(report: Report) -> Sheet:
    lines = [
        {
            "row": name,
            "peak_rate": rate,
            "seed": record.config["seed"],
            "status": record.status,
            "dev_loss": record.metrics.get("dev_loss"),
            "chosen": rate == search.chosen,
        }
        for name, search in report.searches.items()
        for rate, record in search.records.items()
    ]
    return Sheet(lines, "row peak_rate seed status dev_loss chosen")


def sizes(report: Report) -> Sheet:
    lines = [
        {
            "row": gain.row.name,
            "size": gain.size,
            "params": gain.row.record.params,
            "tokens": training_tokens(gain.row.record.config),
            "flops": gain.row.flops,
            "peak_rate": gain.row.peak_rate,
            "seeds": len(gain.row.done),
            "loss": gain.loss,
            **(_difference(PPL, gain.difference) if gain.difference else {}),
            "compute_saved": gain.saved,
            "compute_saved_low": gain.bounds and gain.bounds[0],
            "compute_saved_high": gain.bounds and gain.bounds[1],
            "extrapolated": None if gain.saved is None else gain.extrapolated,
        }
        for gain in ladder.gains(report)
    ]
    names = "row size params tokens flops peak_rate seeds loss difference low high unit verdict"
    return Sheet(lines, f"{names} within_margin")


def curves(report: Report) -> Sheet:
    """One line for each evaluation of each run that judges."""
    lines = [
        {"row": row.name, "seed": run.seed, "step": int(step), "loss": loss, "dev_loss": dev_loss}
        for row in report.rows
        for run in row.runs
        for step, loss, dev_loss in run.record.curve
    ]
    return Sheet(lines, "row seed step loss dev_loss")


SHEETS = {
    "runs": results,
    "differences": differences,
    "curves": curves,
    "rows": rows,
    "tuning": tuning,
    "sizes": sizes,
}
