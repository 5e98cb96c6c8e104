"""What a folder's `sweep.json` keeps of earlier commands, when a new one writes its own."""

import dataclasses
from pathlib import Path
from typing import Any

from attn_research.runs.record import Record
from attn_research.runs.sweep_folder import layout
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps.selection import Selection


def continued(new: Outline, old: Outline, folder: Path, selection: Selection) -> Outline:
    """`new` speaks for the rows in its `changes`. The others may be a running command's."""
    agree = bool(old.tuned_from) == bool(new.tuned_from)  # if not, the folder has no runs
    others = {row for row in new.rows if agree and row not in new.changes}
    stored = {row: layout.run_folders(folder, row) for row in old.rows}
    # Those that have begun, or that only another command knows of.
    kept = others | {row for row, seeds in stored.items() if seeds}

    def of_others(by_row: dict[str, Any]) -> dict[str, Any]:
        return {row: value for row, value in by_row.items() if row in others}

    # A row that has been judged stays so, though this command sets another against it.
    was_judged = {row for row in old.rows if row in kept and row not in old.references}
    if selection.other_row:
        new = dataclasses.replace(
            new, references=[x for x in new.references if x not in was_judged]
        )
    unnamed = new.rows.keys() - selection.pairs.keys()

    if new.batches and old.batches:  # the ideas that are new to a screen are its next batch
        known = {name for batch in old.batches for name in batch}
        added = [name for name in selection.pairs if name not in known]
        broken = {name: why for name, why in old.broken.items() if name not in selection.pairs}
        batches = [*old.batches, *[added] * bool(added)]
        new = dataclasses.replace(new, batches=batches, broken=broken | new.broken)

    unrecorded = {row: runs for row, runs in stored.items() if row not in old.seeds}
    before = _seeds_unrecorded(unrecorded, folder) | old.seeds
    before = {row: seeds for row, seeds in before.items() if row in kept}
    now = before | {row: sorted({*x, *before.get(row, ())}) for row, x in new.seeds.items()}

    def pairs(seeds: dict[str, list[int]], row: str) -> int:
        return len(set(seeds.get(row, ())) & set(seeds.get(new.baseline, ())))

    # More seeds for a row that may have shown an interval are a further round.
    raised = [x for x in before if x != new.baseline and 2 <= pairs(before, x) < pairs(now, x)]
    return dataclasses.replace(new, seeds=now).over(
        dataclasses.replace(
            old,
            changes=of_others(old.changes),
            tuned_from=of_others(old.tuned_from),
            dials=of_others(old.dials),
            known_rates=of_others(old.known_rates),
            pairs={name: pair for name, pair in old.pairs.items() if name in unnamed},
            references=[row for row in old.references if row in others & unnamed],
            built_in=[row for row in old.built_in if row in unnamed],
            matched_on=of_others(old.matched_on),
            matched_from=of_others(old.matched_from),
            steps_from=of_others(old.steps_from),
            step_times=of_others(old.step_times),
            seeds={},
            in_rounds=[row for row in old.in_rounds if row in kept | {*old.dropped, *old.pairs}]
            + raised,
            dropped=old.dropped + [row for row in was_judged if len(stored[row]) > 1],
            edited=[],
            unchecked=[],
        )
    )


def _seeds_unrecorded(runs: dict[str, dict[int, Path]], folder: Path) -> dict[str, list[int]]:
    """An earlier release did not say what it had asked for. Unless it was cut off, it has it."""
    records = (Record.read(place) for by_seed in runs.values() for place in by_seed.values())
    has_ended = (folder / "report.md").exists() or all(record.finished for record in records)
    return {row: list(by_seed) for row, by_seed in runs.items() if by_seed and has_ended}
