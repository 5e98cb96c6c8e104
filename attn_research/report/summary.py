"""A sweep's records, summed up row by row."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.errors import UserError, unknown
from attn_research.report import basis
from attn_research.report.rates import RateSearch, peak_rate
from attn_research.report.scores import diverged_score, measures_in, score, why_unscored
from attn_research.report.statistics import Difference, Score, compare, without_interval
from attn_research.runs.cost import training_flops
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.runs.sweep_folder.reading import Run, read_sweep
from attn_research.text.metrics.measures import BITS, BLEU, PPL, bleu_without_brevity
from attn_research.trial.measures import Measure


@dataclass(eq=False)
class RowSummary:
    name: str
    runs: list[Run]
    published: dict[str, float]
    differences: dict[str, Difference] = field(default_factory=dict)  # by measure
    scores: dict[str, dict[int, Score]] = field(default_factory=dict)  # by measure and seed
    unscored: dict[str, str] = field(default_factory=dict)  # why, by measure
    undeclared: list[str] = field(default_factory=list)  # why it is no part of this experiment
    repeats_baseline: bool = False  # to the last bit, so its change does nothing

    @property
    def done(self) -> list[Record]:
        return [run.record for run in self.runs if run.record.status == "done"]

    @property
    def diverged(self) -> list[Run]:
        return [run for run in self.runs if run.record.status == "diverged"]

    @property
    def record(self) -> Record:
        """Any of its runs, for what they share."""
        return (self.done or [self.runs[0].record])[0]

    @property
    def flops(self) -> float:
        return training_flops(
            self.record.config, self.record.data.get("vocab_size"), self.record.flops_per_token
        )

    @property
    def peak_rate(self) -> float:
        return peak_rate(self.record.config)

    def values(self, metric: str) -> list[float]:
        return [record.metrics[metric] for record in self.done if metric in record.metrics]

    def seed_sd(self, measure: Measure) -> float | None:
        """The standard deviation over its own seeds that did not diverge."""
        values = [x.value for x in self.scores.get(measure.key, {}).values() if not x.diverged]
        return float(np.std(values, ddof=1)) if len(values) > 1 else None


@dataclass(frozen=True)
class Noise:
    """A variance between seeds, and its degrees of freedom."""

    variance: float
    freedom: int


@dataclass
class Report:
    outline: Outline
    rows: list[RowSummary]
    measures: list[Measure]
    split: str = "dev"
    declared_baseline: str = ""  # where `outline` has the one that was asked for
    searches: dict[str, RateSearch] = field(default_factory=dict)  # by row
    ladder: dict[float, "Report"] = field(default_factory=dict)  # the other sizes

    @property
    def baseline(self) -> RowSummary | None:
        return self.row(self.outline.baseline)

    def row(self, name: str) -> RowSummary | None:
        return next((row for row in self.rows if row.name == name), None)

    @property
    def undecided(self) -> list[RowSummary]:
        """The rows that more seeds could settle in one of the task's own metrics."""
        own = [measure.key for measure in self.measures if not measure.extra]
        return [
            row
            for row in self.rows
            if any(x.verdict and not x.decided for key in own if (x := row.differences.get(key)))
        ]

    @property
    def comparisons(self) -> int:
        return sum(len(row.differences) for row in self.rows)

    @property
    def noise(self) -> dict[str, Noise | None]:
        """For each measure, pooled over the rows. No interval rests on it."""
        pooled = {}
        for measure in self.measures:
            own = [(len(row.done) - 1, row.seed_sd(measure)) for row in self.rows]
            known = [(freedom, sd) for freedom, sd in own if sd is not None]
            total = sum(freedom for freedom, _ in known)
            squares = sum(freedom * sd**2 for freedom, sd in known)
            pooled[measure.key] = Noise(squares / total, total) if total else None
        return pooled

    def changes(self, row: RowSummary) -> dict[str, Any]:
        """From the first row, by config path."""
        configs = self.rows[0].record.config, row.record.config
        return basis.changed_fields(*configs, tuned=bool(self.outline.tuned_from))


def read_report(
    folders: Sequence[Path], *, baseline: str | None = None, split: str = "dev"
) -> Report:
    stored = read_sweep(folders)
    outline, runs = stored.outline, stored.runs
    rows = [RowSummary(name, found, outline.rows[name]) for name, found in runs.items()]
    known = measures_in(record for row in rows for record in row.done)
    for row in rows:
        reasons = ((m.key, why_unscored(m, record, split)) for m in known for record in row.done)
        row.unscored = {key: reason for key, reason in reasons if reason}
        row.scores = {m.key: found for m in known if (found := _scores(row, m, split))}
        if outline.baseline in runs:
            row.undeclared = basis.undeclared(outline, row.name, row.record, rows[0].record)
    if baseline is not None and baseline not in outline.rows:
        raise unknown("baseline row", baseline, runs)
    measures = [m for m in known if any(m.key in row.scores | row.unscored for row in rows)]
    asked = dataclasses.replace(outline, baseline=baseline or outline.baseline)
    report = Report(asked, rows, measures, split, outline.baseline)
    rates = {row.name: row.peak_rate for row in rows}
    report.searches = {
        name: RateSearch.of(found, outline.tuned_from[name], rates.get(name))
        for name, found in stored.tuning.items()
    }
    if (base := report.baseline) is not None and base.done:
        if base.undeclared:
            raise UserError(f"{base.name} cannot be the baseline: {'; '.join(base.undeclared)}")
        _judge(report, base)
    return report


def _scores(row: RowSummary, measure: Measure, split: str) -> dict[int, Score]:
    """None at all if one seed cannot be scored, since the rest would flatter the row."""
    done = (x for x in row.runs if x.record.status == "done" and measure.key not in row.unscored)
    scores = {run.seed: score(measure, run.record, split) for run in done}
    return {seed: found for seed, found in scores.items() if found is not None}


def _judge(report: Report, base: RowSummary) -> None:
    others = [row for row in report.rows if row is not base and not row.undeclared]
    for row in others:
        row.repeats_baseline = _same_runs(row, base)
    in_rounds = set(report.outline.in_rounds)
    for measure in (m for m in report.measures if m.key in base.scores):
        alike = [row for row in others if _comparable(row, base, measure, report.split)]
        worst = base.scores[measure.key]
        scores = {row.name: _with_divergences(row, measure, worst) for row in alike}
        found = compare(
            scores,
            _with_divergences(base, measure, {}),
            higher_is_better=measure.higher_is_better,
            tie=measure.tie,
            in_rounds=scores.keys() if base.name in in_rounds else in_rounds,
        )
        for row in alike:
            row.differences[measure.key] = found[row.name]


def _comparable(row: RowSummary, base: RowSummary, measure: Measure, split: str) -> bool:
    if measure is BITS and PPL.key in row.differences:
        return False  # on the same tokens it is the same comparison
    if measure.key not in row.scores and (row.done or not row.diverged):
        return False
    records = [run.record for each in (row, base) for run in each.runs if run.record.finished]
    return basis.scored_alike(records, measure, split)


def _with_divergences(
    row: RowSummary, measure: Measure, more: dict[int, Score]
) -> dict[int, Score]:
    """A diverged seed counts against its row, as leaving it out would reward instability."""
    own = row.scores.get(measure.key, {})
    others = [*own.values(), *more.values()]
    return own | {run.seed: diverged_score(measure, run.record, others) for run in row.diverged}


def brevity_share(report: Report, row: RowSummary) -> float | None:
    """How much of the row's difference in BLEU goes if there is no brevity penalty."""
    base = report.baseline
    if base is None or BLEU.key not in row.differences or row.diverged or base.diverged:
        return None
    ours, theirs = (
        {
            run.seed: Score(float(bleu_without_brevity(np.sum(counts, axis=0))), None)
            for run in each.runs
            if (counts := run.record.counts(report.split, BLEU.key))
        }
        for each in (row, base)
    )
    if not ours or not theirs:
        return None
    return row.differences[BLEU.key].estimate - without_interval(ours, theirs).estimate


def _same_runs(row: RowSummary, base: RowSummary) -> bool:
    theirs = {run.seed: run.record.metrics for run in base.runs if run.record.metrics}
    same = [run.record.metrics == theirs[run.seed] for run in row.runs if run.seed in theirs]
    return bool(same) and all(same)
