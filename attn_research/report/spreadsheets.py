"""The report's CSV files."""

import csv
import io
from typing import Any

from attn_research.metrics.measures import BLEU, PPL, Measure
from attn_research.report import ladder, scores, speed
from attn_research.report.statistics import Difference
from attn_research.report.summary import Report, brevity_share
from attn_research.report.table import setting
from attn_research.runs.cost import training_tokens
from attn_research.specs.serialise import display

Line = dict[str, Any]


def _csv(lines: list[Line], leading: str) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value[:1] in tuple("=+-@\t\r") else value

    text = io.StringIO()
    names = dict.fromkeys([*leading.split(), *(name for line in lines for name in line)])
    writer = csv.DictWriter(text, list(names), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in line.items()} for line in lines)
    return text.getvalue()


def results(report: Report) -> str:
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
    return _csv(lines, "row seed status dev_ppl dev_bleu params")


def _difference(measure: Measure, found: Difference) -> Line:
    low, high = scores.bounds(measure, found) or (None, None)
    return {
        "difference": measure.shown(found.estimate),
        "low": low,
        "high": high,
        "unit": measure.unit,
        "verdict": found.verdict,
    }


def differences(report: Report) -> str:
    """One line for each row and metric."""
    lines = [
        {
            "row": row.name,
            "metric": measure.key,
            "seeds": found.seeds,
            **_difference(measure, found),
            "borrowed_noise": found.borrowed,
            "data": row.record.data["name"],
            "within_margin": found.within_margin,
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
    return _csv(lines, names)


def rows(report: Report) -> str:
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
    return _csv(lines, "")


def tuning(report: Report) -> str | None:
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
    return _csv(lines, "") if lines else None


def sizes(report: Report) -> str | None:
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
    return _csv(lines, names) if lines else None
