"""A sweep's records, summed up row by row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attn_research.report.folder import Outline, Run
from attn_research.report.measures import MEASURES, Measure
from attn_research.report.statistics import Difference, Noise, compare
from attn_research.runs.record import Record


@dataclass
class RowSummary:
    name: str
    runs: list[Run]
    published: dict[str, float]
    differences: dict[str, Difference] = field(default_factory=dict)  # by measure

    @property
    def done(self) -> list[Record]:
        return [run.record for run in self.runs if run.record.status == "done"]

    @property
    def record(self) -> Record:
        """Any of its runs, for what they share."""
        return (self.done or [self.runs[0].record])[0]

    def values(self, metric: str) -> list[float]:
        return [record.metrics[metric] for record in self.done if metric in record.metrics]


@dataclass
class Report:
    """`print` gives the table; a notebook shows the whole page."""

    outline: Outline
    rows: list[RowSummary]
    measures: list[Measure]
    noise: dict[str, Noise | None] = field(default_factory=dict)
    comparisons: int = 0

    @property
    def baseline(self) -> RowSummary | None:
        return next((row for row in self.rows if row.name == self.outline.baseline), None)

    def __str__(self) -> str:
        from attn_research.report import formats

        return formats.terminal(self)

    def _repr_html_(self) -> str:
        from attn_research.report import page

        return page.in_notebook(self)


def comparable(row: RowSummary, baseline: RowSummary, measure: Measure) -> bool:
    """Perplexities need the same tokens, and any score the same sentences and scorer."""

    def basis(record: Record) -> list[Any]:
        signature = record.signatures.get(measure.key, "").partition("|version")[0]
        tokens = record.data["tokenizer_hash"] if measure.key == "ppl" else None
        return [record.data["dev_hash"], len(record.sentences[measure.key]), signature, tokens]

    both = (row, baseline)
    scored = all(each.done and measure.key in each.record.sentences for each in both)
    return scored and basis(row.record) == basis(baseline.record)


def summarise(outline: Outline, runs: dict[str, list[Run]]) -> Report:
    rows = [RowSummary(name, found, outline.rows[name]) for name, found in runs.items()]
    measures = [m for m in MEASURES if any(m.key in row.record.sentences for row in rows)]
    report = Report(outline, rows, measures)
    if (baseline := report.baseline) is None or not baseline.done:
        return report
    alike = {m: [row for row in rows if comparable(row, baseline, m)] for m in measures}
    report.comparisons = sum(len(group) - 1 for group in alike.values() if group)
    for measure, group in alike.items():
        if not group:
            continue
        counts = {
            row.name: np.array([record.sentences[measure.key] for record in row.done], float)
            for row in group
        }
        differences, report.noise[measure.key] = compare(
            counts,
            baseline.name,
            measure.statistic,
            higher_is_better=not measure.is_log,
            comparisons=report.comparisons,
        )
        for row in group:
            if row is not baseline:
                row.differences[measure.key] = differences[row.name]
    return report
