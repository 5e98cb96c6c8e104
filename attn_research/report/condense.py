"""Records with only what a report reads, in one small file."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.errors import require
from attn_research.report.failure_plots import failures
from attn_research.report.summary import Summary
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder import archive, layout
from attn_research.text.metrics.measures import BITS
from attn_research.trial.measures import in_blocks


def condensed(report: Summary, target: Path) -> dict[Path, Record]:
    """By their places in `target`, which must not hold a run that they would hide or lose."""
    shown = [each for found in failures(report) for each in (found.record, found.reference)]
    one_tokenizer = len({row.record.data.get("tokenizer_hash") for row in report.rows}) == 1
    records = {}

    def keep(place: Path, record: Record, **changes: Any) -> None:
        diagnostics = record.diagnostics if any(record is each for each in shown) else {}
        records[place] = dataclasses.replace(record, diagnostics=diagnostics, **changes)

    for row in report.trained:
        for run in (*report.set_aside.get(row.name, ()), *row.runs):
            counts = {
                name: in_blocks(np.array(counts)).round(10).tolist()
                for name, counts in run.record.sentences.items()
                if not (one_tokenizer and name.endswith(BITS.key))  # perplexity is judged instead
            }
            keep(layout.run_folder(target, row.name, run.seed), run.record, sentences=counts)
    for name, tuned in report.tuning.items():
        for record in tuned:
            main = {key: x for key, x in record.measured.items() if key == f"dev_{report.main.key}"}
            place = layout.tuning_folder(target, name, report.outline.tuned_settings(name, record))
            keep(place, record, sentences={}, measured=main)
    require(
        not any((target / name).exists() for name in ("runs", "tuning")),
        f"{target} has run folders; give --records an --out without any",
    )
    lost = sorted(archive.read(target).keys() - records.keys())
    require(
        not lost,
        f"{target} holds records that these do not, such as {lost and lost[0]}; name it among the "
        "folders to report on, or choose another --out",
    )
    return records


def write_records(report: Summary, target: Path, records: dict[Path, Record]) -> None:
    target.mkdir(parents=True, exist_ok=True)
    archive.write(target, records)
    report.declared.write(target)
