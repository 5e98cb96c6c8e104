"""The runs that diverged or collapsed, each beside a run of the baseline that did not."""

import math
from dataclasses import dataclass

from attn_research.report.rates import peak_rate
from attn_research.report.summary import Report
from attn_research.runs.record import Record

# Nats a token above the best of its row: a perplexity half as high again. No seed of a sound row
# is so far from another, but a rate that is too low can be, so only higher rates count.
COLLAPSE = math.log(1.5)


@dataclass(frozen=True)
class Failure:
    row: str
    run: str  # which of the row's
    record: Record
    reference: Record | None

    @property
    def fate(self) -> str:
        if self.record.status == "diverged":
            return f"diverged by step {self.record.step:,}"
        return f"collapsed, to a perplexity of {self.record.metrics['dev_ppl']:.4g}"


def _failed(records: list[Record], least_rate: float = 0) -> list[Record]:
    losses = (each.metrics.get("dev_loss", math.inf) for each in records)
    limit = min(losses, default=math.inf) + COLLAPSE
    return [
        each
        for each in records
        if each.status == "diverged"
        or (each.metrics.get("dev_loss", 0) > limit and peak_rate(each.config) > least_rate)
    ]


def collapsed_seeds(records: list[Record]) -> list[Record]:
    return [each for each in _failed(records) if each.status == "done"]


def failures(report: Report) -> list[Failure]:
    """Of each row its first seed that failed, then of each its lowest rate that did.

    Of the rates, those that diverged come first. Only runs that kept their diagnostics count.
    """
    seeds, rates = [], []
    base = report.baseline
    sound = (each for each in (base.done if base else ()) if each.diagnostics)
    reference = min(sound, key=lambda each: each.metrics["dev_loss"], default=None)
    for row in report.rows:
        failed = _failed([run.record for run in row.runs])
        for record in [each for each in failed if each.diagnostics][:1]:
            seeds.append(Failure(row.name, f"seed {record.config['seed']}", record, reference))
    for name, search in report.searches.items():
        best = min(search.losses, key=search.losses.__getitem__, default=0)
        failed = _failed(list(search.records.values()), best)
        for record in [each for each in failed if each.diagnostics][:1]:
            rates.append(Failure(name, f"rate {peak_rate(record.config):.3g}", record, reference))
    return [*seeds, *sorted(rates, key=lambda each: each.record.status != "diverged")]
