"""The runs that diverged or collapsed, each beside a run of the baseline that did not."""

import math
from typing import NamedTuple

from attn_research.report.summary import Summary
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.results import loss_of
from attn_research.trial.measures import Measure
from attn_research.trial.verdicts import COLLAPSE


class Failure(NamedTuple):
    row: str
    run: str  # which of the row's
    record: Record
    reference: Record | None


def failed(records: list[Record], main: Measure, least_rate: float = -1) -> list[Record]:
    """A rate that is too low can be far from the best too, so only higher ones have collapsed."""
    limit = min(map(loss_of, records), default=math.inf) + main.gap(COLLAPSE)
    return [
        each
        for each in records
        if each.status == "diverged"
        or (limit < loss_of(each) < math.inf and each.peak_rate > least_rate)
    ]


def failures(report: Summary) -> list[Failure]:
    """Of each row its first seed that failed, then of each its lowest rate that did.

    Of the rates, those that diverged come first. Only runs that kept their diagnostics count.
    """
    seeds, rates = [], []
    base = report.baseline
    sound = (each for each in (base.done if base else ()) if each.diagnostics)
    reference = min(sound, key=loss_of, default=None)
    for row in report.rows:
        found = failed([run.record for run in row.runs], report.main)
        for record in [each for each in found if each.diagnostics][:1]:
            seeds.append(Failure(row.name, f"seed {record.config['seed']}", record, reference))
    for name, search in report.searches.items():
        best = min(search.losses, key=search.losses.__getitem__, default=0)
        found = failed(list(report.tuning[name].values()), report.main, best)
        for record in [each for each in found if each.diagnostics][:1]:
            rates.append(Failure(name, f"rate {record.peak_rate:.3g}", record, reference))
    return [*seeds, *sorted(rates, key=lambda each: each.record.status != "diverged")]
