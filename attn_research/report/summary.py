"""A sweep's records and verdicts, row by row, as every format needs them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.errors import UserError, require, unknown
from attn_research.report.rates import RateSearch
from attn_research.runs.record import Record
from attn_research.runs.settings import changed_fields
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.runs.sweep_folder.reading import StoredRun, StoredSweep, read_sweep
from attn_research.runs.sweep_folder.results import loss_of, measures_in, result_of
from attn_research.text.metrics.measures import BLEU, bleu_without_brevity
from attn_research.trial.budget import Trend, trend
from attn_research.trial.intervals import Difference, Score, without_interval
from attn_research.trial.measures import Measure
from attn_research.trial.rows import Flaw, rows_in, scores_of
from attn_research.trial.screening import Screen, Screened
from attn_research.trial.verdicts import flaws, noise_in, verdicts_on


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
    runs_of: str = ""  # the row whose runs it has: itself, unless an earlier one is the same
    against: "RowSummary | None" = None  # the other side of its verdicts
    unsound: list[int] = field(default_factory=list)  # its seeds that diverged, collapsed or failed
    is_untuned: bool = False  # whether it was judged before any search
    trend: Trend | None = None
    solved: int | None = None  # how many of its seeds did, if its task is a probe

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
        """Of its sound seeds."""
        records = (x for x in self.done if x.config["seed"] not in self.unsound)
        return [record.metrics[metric] for record in records if metric in record.metrics]

    def seed_sd(self, measure: Measure) -> float | None:
        """The standard deviation over its own sound seeds."""
        values = [score.value for score in self.scores.get(measure.key, {}).values()]
        return float(np.std(values, ddof=1)) if len(values) > 1 else None


@dataclass
class Summary:
    outline: Outline  # with the baseline that was asked for
    rows: list[RowSummary]
    main: Measure
    measures: list[Measure]  # that any row has
    split: str
    declared: Outline  # as it is stored
    tuning: dict[str, list[Record]]  # by row, and by rising rate
    set_aside: dict[str, list[StoredRun]] = field(default_factory=dict)
    usual_noise: dict[str, float] = field(default_factory=dict)  # by measure, where it is known
    searches: dict[str, RateSearch] = field(default_factory=dict)  # by row
    ladder: dict[float, "Summary"] = field(default_factory=dict)  # the other sizes
    screened: dict[str, Screened] = field(default_factory=dict)  # by idea
    named: dict[str, RowSummary] = field(default_factory=dict)  # the rows
    names: dict[str, str] = field(default_factory=dict)  # asked for in figures; see display.py

    @property
    def baseline(self) -> RowSummary | None:
        return self.row(self.outline.baseline)

    def row(self, name: str) -> RowSummary | None:
        return self.named.get(name)

    @property
    def trained(self) -> list[RowSummary]:
        """Each run is in one of these."""
        return [row for row in self.rows if row.runs_of == row.name]

    @property
    def has_other_sides(self) -> bool:
        """Whether any row is set against another than the baseline."""
        return any(row.against is not self.baseline for row in self.compared)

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
        return self.searches[row.runs_of].sensitivity if row.runs_of in self.searches else None

    def brevity_share(self, row: RowSummary) -> float | None:
        """How much of the row's difference in BLEU goes if there is no brevity penalty."""
        base = row.against
        if base is None or BLEU.key not in row.differences or row.unsound or base.unsound:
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
    folders: Sequence[Path], *, baseline: str | None = None, split: str | None = None
) -> Summary:
    stored = read_sweep(folders)
    outline, split = stored.outline, split or stored.outline.split
    if baseline is not None and baseline not in outline.rows:
        raise unknown("baseline row", baseline, stored.runs)
    if baseline not in (None, outline.baseline):
        own = outline.pairs.get(baseline or "", [baseline])[0]
        require(
            not outline.batches, "a screen chose its rows against its own baseline, and no other"
        )
        outline = dataclasses.replace(outline, baseline=own, pairs={}, references=[], built_in=[])
    if (reasons := stored.undeclared(outline.baseline)) and stored.runs.get(outline.baseline):
        raise UserError(f"{outline.baseline} cannot be the baseline: {'; '.join(reasons)}")
    every = (*stored.runs.values(), *stored.tuning.values())
    known = measures_in([run.record for runs in every for run in runs])
    rows = _rows(stored, outline, known, split)
    measures = [m for m in known if any(m.key in row.scores | row.unscored for row in rows)]
    report = Summary(outline, rows, known[0], measures, split, stored.outline, {})
    report.set_aside, report.named = stored.set_aside, {row.name: row for row in rows}
    _add_verdicts(report, stored, known)
    for name, runs in stored.tuning.items():
        records = sorted((run.record for run in runs), key=lambda record: record.peak_rate)
        chosen = stored.runs[name][0].record if name in stored.runs else None
        others = outline.tuned_settings(name, chosen or records[0])[1:]
        alike = (x for x in records if outline.tuned_settings(name, x)[1:] == others)
        losses = {record.peak_rate: loss_of(record) for record in alike if record.finished}
        rate = chosen.peak_rate if chosen else None
        report.tuning[name] = records
        report.searches[name] = RateSearch(losses, rate, report.main, records[0].chance)
    return report


def _rows(
    stored: StoredSweep, outline: Outline, measures: list[Measure], split: str
) -> list[RowSummary]:
    rows = []
    for name, published in outline.rows.items():
        if runs := stored.runs.get(own := outline.pairs.get(name, [name])[0]):
            rows.append(
                row := RowSummary(name, runs, published, stored.undeclared(own), runs_of=own)
            )
            found = {run.seed: result_of(run.record, measures, split) for run in runs}
            row.scores = {m.key: x for m in measures if (x := scores_of(found, m))}
            row.unscored = {key: why for x in found.values() for key, why in x.unscored.items()}
    return rows


def _add_verdicts(report: Summary, stored: StoredSweep, measures: list[Measure]) -> None:
    plan, main = dataclasses.replace(report.outline.plan(), measures=measures), report.main
    results = {
        run: result_of(record, () if run.tuning else measures, report.split)
        for run, record in stored.declared_runs().items()
    }
    verdicts = verdicts_on(plan, judging := rows_in(plan, results))
    report.screened = Screen(plan, results).ideas if plan.batches else {}
    found = {measure.key: noise_in(plan, judging, measure) for measure in report.measures}
    report.usual_noise = {key: sd for key, sd in found.items() if sd is not None}
    for each in (row for row in report.rows if row.runs_of in judging):
        own = judging[each.runs_of]
        each.unsound, each.is_untuned = sorted(own.ended.keys() - own.sound), own.is_untuned
        each.scores = {m.key: x for m in measures if (x := own.scores(m))}
        if known := [x.solved for x in own.sound.values() if x.solved is not None]:
            each.solved = sum(known)
    for name, pair in plan.pairs_among(judging).items():
        if (row := report.row(name)) is None:
            continue
        row.differences, row.flaws = verdicts[name], flaws(plan, judging, pair)
        row.against = report.row(pair.against)
        if report.split == report.outline.split and main.key in row.differences and not row.flaws:
            sides = (judging[side].sound for side in pair)
            row.trend = trend(next(sides), next(sides), main, found.get(main.key))
