"""Reading a sweep's records, from one folder or several."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attn_research.core.errors import require
from attn_research.runs.record import DATA_HASHES, Record
from attn_research.runs.sweep_folder import archive, layout
from attn_research.runs.sweep_folder.outline import Outline


@dataclass(frozen=True)
class Run:
    seed: int
    folder: Path
    record: Record


@dataclass(frozen=True)
class Stored:
    """By row, for those that have any. A run that is in several folders counts once."""

    outline: Outline
    runs: dict[str, list[Run]]  # that judge
    tuning: dict[str, list[Run]]


def read_sweep(folders: Sequence[Path]) -> Stored:
    outline, archives = _merged_outline(folders), {each: archive.read(each) for each in folders}
    by_parent: dict[Path, list[Path]] = {}
    for place in (place for each in archives.values() for place in each):
        by_parent.setdefault(place.parent, []).append(place)

    def records(folder: Path, parent: Path, unpacked: list[Path]) -> dict[Path, Record]:
        packed = {place: archives[folder][place] for place in by_parent.get(parent, [])}
        return packed | {place: Record.read(place) for place in unpacked}

    runs, tuning = {}, {}
    for row in outline.rows:
        judging, tuned = [], []
        for folder in folders:
            parent = layout.run_folder(folder, row, 0).parent
            found = records(folder, parent, list(layout.run_folders(folder, row).values()))
            judging += [Run(seed, x, found[x]) for seed, x in layout.by_seed(found).items()]
            if row in outline.tuned_from:
                parent = layout.tuning_folder(folder, row, 1).parent
                found = records(folder, parent, layout.tuning_folders(folder, row))
                tuned += [Run(record.config["seed"], x, record) for x, record in found.items()]
        for run in judging:
            _check_belongs(run, judging[0])
        runs[row], tuning[row] = _once_each(judging), _once_each(tuned)
    return Stored(outline, *({row: x for row, x in each.items() if x} for each in (runs, tuning)))


def _once_each(runs: list[Run]) -> list[Run]:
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
        outline = dataclasses.replace(outline.over(other), rows=outline.rows | other.rows)
    return outline


def _check_belongs(run: Run, first: Run) -> None:
    """A folder copied by hand must not pass for a further seed."""
    seed = run.record.config.get("seed")
    require(seed == run.seed, f"{run.folder} holds the run of seed {seed}")
    require(
        run.record.fingerprint == first.record.fingerprint
        and all(run.record.data[key] == first.record.data[key] for key in DATA_HASHES),
        f"{run.folder} and {first.folder} differ in config or data, so they are not one row",
    )
    sources = [each.record.code.get("sources") for each in (run, first)]
    require(
        None in sources or sources[0] == sources[1],
        f"{run.folder} and {first.folder} were trained with different versions of your code",
    )
