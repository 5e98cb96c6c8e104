"""The folder of a trial of programs, which keeps the rows of earlier commands."""

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path

from attn_research.core.errors import require
from attn_research.core.locks import locked
from attn_research.programs.program import Program
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder import archive, layout
from attn_research.runs.sweep_folder.outline import FILE, TITLE, Outline
from attn_research.trial.dials import Dial

BASE = "base"


def declare(
    folder: Path, programs: Mapping[str, Program], dials: Mapping[str, list[Dial]]
) -> Outline:
    """Writes `sweep.json`. A row may change only for as long as none of its runs has a loss."""
    require(not folder.is_file(), f"{folder} is a file, not a folder")
    outline = Outline(
        title=TITLE,
        scale="",
        baseline=BASE,
        rows={row: {} for row in programs},
        published_on="",
        claims=[],
        programs={row: program.text for row, program in programs.items()},
        tuned_from={row: own[0].first for row, own in dials.items()},
        dials={row: list(map(dataclasses.asdict, own[1:])) for row, own in dials.items()},
        in_rounds=[row for row in programs if row != BASE],
    )
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".sweep.lock", wait=True):
        if (folder / FILE).exists():
            outline = _continued(outline, Outline.read(folder), folder)
        else:
            others = sorted(path.name for path in folder.glob("[!.]*"))
            require(not others, f"{folder} holds {', '.join(others[:3])}; give --out a new folder")
        outline.write(folder)
    return outline


def _continued(new: Outline, old: Outline, folder: Path) -> Outline:
    require(bool(old.programs), f"{folder} holds a sweep of another kind; choose another --out")
    archive.unpack(folder)
    runs = {
        row: [*layout.run_folders(folder, row).values(), *layout.tuning_folders(folder, row)]
        for row in old.rows
    }
    begun = [row for row in old.rows if any(Record.read(x).status == "done" for x in runs[row])]
    changed = []
    for row in (row for row in old.rows if row in new.rows):
        then, now = _described(old, row), _described(new, row)
        require(
            then == now or row not in begun,
            f"{folder} holds runs of {row} as {then}, and it is now {now}. Nothing was changed. "
            f"Choose another --out{' or another name' * (row != BASE)}",
        )
        changed += [row] * (then != now)
    others = [row for row in begun if row not in new.rows]
    require(
        not others or bool(old.tuned_from) == bool(new.tuned_from),
        f"the rows in {folder} took {'a' if old.tuned_from else 'no'} rate; choose another --out",
    )
    for place in (place for row in changed for place in runs[row]):
        shutil.rmtree(place)  # it holds only a failure of what was mistyped
    old = dataclasses.replace(old, tuned_from=old.tuned_from if new.tuned_from else {})
    rows = old.rows | new.rows
    return dataclasses.replace(new, rows=rows, programs=old.programs | new.programs).over(old)


def _described(outline: Outline, row: str) -> str:
    firsts = ", ".join(f"{dial.name}={dial.first!r}" for dial in outline.dials_of(row))
    return f"`{outline.programs[row]}`" + f" tuned from {firsts}" * bool(firsts)
