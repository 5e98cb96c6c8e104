"""A sweep's records and verdicts, row by row, as every format needs them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.errors import UserError, unknown
from attn_research.runs.record import Record
from attn_research.runs.settings import changed_fields
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.runs.sweep_folder.reading import StoredRun, read_sweep
from attn_research.runs.sweep_folder.results import STAND_INS, loss_of, measures_in, result_of
from attn_research.text.metrics.measures import BLEU, bleu_without_brevity
from attn_research.trial import Plan, RunKey, RunResult, judge
from attn_research.trial.flaws import Flaw, flaws
from attn_research.trial.intervals import Difference, Score, without_interval
from attn_research.trial.measures import Measure
from attn_research.trial.plan import RATE
from attn_research.trial.search import RateSearch
from attn_research.trial.verdicts import scores_of


@dataclass(eq=False)
class RowSummary:
    name: str
    runs: list[StoredRun]
    published: dict[str, float]
    undeclared: list[str]  # why it is no part of this sweep
    differences: dict[str, Difference] = field(default_factory=dict)  # by measure
    scores: dict[str, dict[int, Score]] = field(default_factory=dict)  # by measure and seed
    unscored: dict[str, str] = field(default_factory=dict)  # why, by measure
    flaws: list[Flaw] = field(default_factory=list)  # that withhold its verdicts

    @property
    def done(self) -> list[Record]:
        return [run.record for run in self.runs if run.record.status == "done"]

    @property
    def diverged(self) -> list[StoredRun]:
        return [run for run in self.runs if run.record.status == "diverged"]

    @property
    def record(self) -> Record:
        """Any of its runs, for what they share."""
        return (self.done or [self.runs[0].record])[0]

    def values(self, metric: str) -> list[float]:
        return [record.metrics[metric] for record in self.done if metric in record.metrics]

    def seed_sd(self, measure: Measure) -> float | None:
        """The standard deviation over its own seeds that did not diverge."""
        values = [score.value for score in self.scores.get(measure.key, {}).values()]
        return float(np.std(values, ddof=1)) if len(values) > 1 else None


@dataclass
class Summary:
    outline: Outline  # with the baseline that was asked for
    rows: list[RowSummary]
    main: Measure
    measures: list[Measure]  # that any row has
    split: str
    declared_baseline: str
    tuning: dict[str, dict[float, Record]]  # by row and rising rate
    searches: dict[str, RateSearch] = field(default_factory=dict)  # by row
    ladder: dict[float, "Summary"] = field(default_factory=dict)  # the other sizes

    @property
    def baseline(self) -> RowSummary | None:
        return self.row(self.outline.baseline)

    def row(self, name: str) -> RowSummary | None:
        return next((row for row in self.rows if row.name == name), None)

    @property
    def compared(self) -> list[RowSummary]:
        return [row for row in self.rows if row.differences]

    def differences(self, measure: Measure) -> dict[str, Difference]:
        """By row, for those that have one."""
        return {row.name: x for row in self.rows if (x := row.differences.get(measure.key))}

    def changes(self, row: RowSummary) -> dict[str, Any]:
        """From the first row, by config path."""
        configs = self.rows[0].record.config, row.record.config
        return changed_fields(*configs, tuned=bool(self.outline.tuned_from))

    def sensitivity(self, row: RowSummary) -> float | None:
        return self.searches[row.name].sensitivity if row.name in self.searches else None

    def brevity_share(self, row: RowSummary) -> float | None:
        """How much of the row's difference in BLEU goes if there is no brevity penalty."""
        base = self.baseline
        if base is None or BLEU.key not in row.differences or row.diverged or base.diverged:
            return None
        ours, theirs = (
            {
                run.seed: Score(float(bleu_without_brevity(np.sum(counts, axis=0))), None)
                for run in each.runs
                if (counts := run.record.counts(self.split, BLEU.key))
            }
            for each in (row, base)
        )
        if not ours or not theirs:
            return None
        return row.differences[BLEU.key].estimate - without_interval(ours, theirs).estimate


def read_report(
    folders: Sequence[Path], *, baseline: str | None = None, split: str = "dev"
) -> Summary:
    stored = read_sweep(folders)
    if baseline is not None and baseline not in stored.outline.rows:
        raise unknown("baseline row", baseline, stored.runs)
    outline = dataclasses.replace(stored.outline, baseline=baseline or stored.outline.baseline)
    every = (*stored.runs.values(), *stored.tuning.values())
    known = measures_in([run.record for runs in every for run in runs])
    rows, results = [], dict[RunKey, RunResult]()
    for name, runs in stored.runs.items():
        rows.append(row := RowSummary(name, runs, outline.rows[name], stored.undeclared(name)))
        own = {run.seed: result_of(run.record, known, split) for run in runs}
        row.scores = {m.key: found for m in known if (found := scores_of(own, m))}
        row.unscored = {key: why for result in own.values() for key, why in result.unscored.items()}
        if not row.undeclared:
            results |= {RunKey(name, seed): result for seed, result in own.items()}
        elif name == outline.baseline and row.done:
            raise UserError(f"{name} cannot be the baseline: {'; '.join(row.undeclared)}")
    for name, runs in stored.tuning.items():
        for run in runs:
            key = RunKey(name, run.seed, ((RATE, run.record.peak_rate),), tuning=True)
            results[key] = result_of(run.record, ())
    measures = [m for m in known if any(m.key in row.scores | row.unscored for row in rows)]
    plan = Plan(
        rows=(),
        baseline=outline.baseline,
        measures=known,
        in_rounds=outline.in_rounds,
        edited=outline.edited,
        dropped=len(outline.dropped),
        stand_ins=STAND_INS,
    )
    verdicts, broken = judge(plan, results), flaws(plan, results)
    for row in rows:
        row.differences, row.flaws = verdicts.get(row.name, {}), broken.get(row.name, [])
    report = Summary(outline, rows, known[0], measures, split, stored.outline.baseline, {})
    for name, runs in stored.tuning.items():
        records = sorted((run.record for run in runs), key=lambda record: record.peak_rate)
        report.tuning[name] = {record.peak_rate: record for record in records}
        losses = {record.peak_rate: loss_of(record) for record in records if record.finished}
        chosen = stored.runs[name][0].record.peak_rate if name in stored.runs else None
        first, chance = outline.tuned_from[name], records[0].chance
        report.searches[name] = RateSearch(losses, first, chosen, report.main, chance)
    return report
