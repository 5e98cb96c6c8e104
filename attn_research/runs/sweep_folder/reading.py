"""Reading a sweep's records, from one folder or several."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attn_research.core.errors import require
from attn_research.core.specs.serialise import display
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.settings import HOW_IT_RAN, changed_fields, setting, with_settings
from attn_research.runs.sweep_folder import archive, layout
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.trial.plan import RunKey


@dataclass(frozen=True)
class StoredRun:
    seed: int
    folder: Path
    record: Record


@dataclass(frozen=True)
class StoredSweep:
    """By row, for those that have any. A run that is in several folders counts once."""

    outline: Outline
    runs: dict[str, list[StoredRun]]  # that judge
    tuning: dict[str, list[StoredRun]]
    set_aside: dict[str, list[StoredRun]]  # that judged, until a search moved their row

    def declared_runs(self) -> dict[RunKey, Record]:
        """The runs that a trial may go by."""
        found = {}
        for tuning, rows in (False, self.runs), (False, self.set_aside), (True, self.tuning):
            for row, runs in rows.items():
                for run in [] if self.undeclared(row) else runs:
                    settings = self.outline.tuned_settings(row, run.record)
                    found[RunKey(row, run.seed, settings, tuning)] = run.record
        return found

    def undeclared(self, row: str) -> list[str]:
        """How a row differs from the baseline other than as declared, as one copied in may."""
        name, declared = self.outline.baseline, self.outline.changes.get(row)
        if declared is None or not self.runs.keys() >= {row, name}:
            return []
        ours, base = self.runs[row][0].record, self.runs[name][0].record
        untuned = self._untuned(name, base), self._untuned(row, ours)
        found = changed_fields(*untuned, tuned=bool(self.outline.tuned_from))
        reasons = [
            f"{path} is {display(value)} where {name} has {display(setting(base.config, path))}"
            for path, value in found.items()
            if path not in declared or _wherever(path, value) != _wherever(path, declared[path])
        ]
        unchanged = (path for path in declared if path not in found and path not in HOW_IT_RAN)
        reasons += [f"{path} does not differ from {name}'s" for path in unchanged]
        if not any(path.startswith(("data.", "task", "start")) for path in declared):
            reasons += [f"its {what} is not {name}'s" for what in _other_data(ours, base)]
        return reasons

    def _untuned(self, row: str, record: Record) -> dict[str, Any]:
        dials = self.outline.dials_of(row)[1:]
        return (
            with_settings(record.config, {x.name: x.first for x in dials})
            if dials
            else record.config
        )


def _wherever(path: str, value: Any) -> Any:
    """The weights that a run starts from count by their digest, as they may move."""
    return value | {"source": None} if path == "start" and isinstance(value, dict) else value


def _other_data(one: Record, other: Record) -> list[str]:
    return [what for key, what in DATA_HASHES.items() if one.data.get(key) != other.data.get(key)]


def read_sweep(folders: Sequence[Path]) -> StoredSweep:
    outline = _merged_outline(folders)
    packed = collections.defaultdict[Path, dict[Path, Record]](dict)  # by the row's own folder
    for folder in folders:
        for place, record in archive.read(folder).items():
            packed[place.parent][place] = record
    stored = StoredSweep(outline, {}, {}, {})
    for row in outline.rows:
        judging, tuned = [], []
        for folder in folders:
            found = packed[layout.run_folder(folder, row, 0).parent]
            found |= {x: Record.read(x) for x in layout.run_folders(folder, row).values()}
            judging += [StoredRun(seed, x, found[x]) for seed, x in layout.by_seed(found).items()]
            found = packed[layout.tuning_parent(folder, row)]
            found |= {x: Record.read(x) for x in layout.tuning_folders(folder, row)}
            tuned += [StoredRun(record.config["seed"], x, record) for x, record in found.items()]
        if len(tuned) > 1 and (early := _before_a_move(outline, row, judging)):
            stored.set_aside[row] = _once_each(early)
            judging = [run for run in judging if run not in early]
        for run in judging:
            _check_belongs(run, judging[0])
        if judging:
            stored.runs[row] = _once_each(judging)
        if tuned and row in outline.tuned_from:
            stored.tuning[row] = _once_each(tuned)
    return stored


def _before_a_move(outline: Outline, row: str, runs: list[StoredRun]) -> list[StoredRun]:
    """The runs at a row's first rate, if all its later seeds have another."""
    first = tuple((dial.name, dial.at(0)) for dial in outline.dials_of(row))
    ordered = sorted(runs, key=lambda run: run.seed)
    if outline.batches and runs:  # a screen begins at the baseline's best
        first = outline.tuned_settings(row, ordered[0].record)
    early = [
        *itertools.takewhile(lambda x: outline.tuned_settings(row, x.record) == first, ordered)
    ]
    return early if len(early) < len(runs) else []


def _once_each(runs: list[StoredRun]) -> list[StoredRun]:
    finished_last = sorted(runs, key=lambda run: (run.seed, run.folder.name, run.record.finished))
    return list({run.folder.name: run for run in finished_last}.values())


def _merged_outline(folders: Sequence[Path]) -> Outline:
    outline, *others = map(Outline.read, folders)
    for folder, other in zip(folders[1:], others, strict=True):
        require(
            (other.title, other.scale, other.baseline, other.size)
            == (outline.title, outline.scale, outline.baseline, outline.size),
            f"{folder} and {folders[0]} hold different sweeps",
        )
        require(
            bool(other.tuned_from) == bool(outline.tuned_from),
            f"of {folder} and {folders[0]}, one has tuned rates and the other has not",
        )
        outline = dataclasses.replace(outline, rows=outline.rows | other.rows).over(other)
    return outline


def _check_belongs(run: StoredRun, first: StoredRun) -> None:
    """A folder copied by hand must not pass for a further seed."""
    seed = run.record.config.get("seed")
    require(seed == run.seed, f"{run.folder} holds the run of seed {seed}")
    require(
        run.record.fingerprint == first.record.fingerprint
        and not _other_data(run.record, first.record),
        f"{run.folder} and {first.folder} differ in config or data, so they are not one row",
    )
