"""A screen of many ideas, of which a broken one stops no other."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, describe, log, require
from attn_research.report.result import Report
from attn_research.report.write import report_on
from attn_research.runs.tracking import Track
from attn_research.sweeps.comparison import (
    DEFAULT_SCALE,
    by_name,
    default_folder,
    on_data,
    selection_of,
    tuned_trial,
)
from attn_research.sweeps.executors import Executor, Local
from attn_research.sweeps.folder import Datasets
from attn_research.sweeps.grids import Changes
from attn_research.sweeps.launch import launch, prepared
from attn_research.sweeps.selection import MAX_PASSES, SCREEN_SEEDS, Selection
from attn_research.training import hosts

Ideas = Sequence[str | Mapping[str, Any]]


def screen(
    *ideas: str | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    scale: str = DEFAULT_SCALE,
    base: str | None = None,
    data: str | os.PathLike[str] | None = None,
    settings: Changes | None = None,
    match: str | None = "auto",
    tune: Sequence[str] = (),
    max_seeds: int = SCREEN_SEEDS,
    sizes: Sequence[float] = (),
    max_passes: float = MAX_PASSES,
    mesh: str | None = None,
    workers: int | None = None,
    lanes: int | None = None,
    track: Track = None,
) -> Report:
    """Drops weak ideas early, confirms the rest on fresh seeds and text, and returns the report.

    Args:
        *ideas: Each is a change as `compare` takes it.
        out: The folder, or a `gs://` address; by default runs/screen-SCALE.
        scale: As in `compare`.
        base: As in `compare`.
        data: As in `compare`.
        settings: As in `compare`.
        match: As in `compare`.
        tune: As in `compare`.
        max_seeds: The most seeds that an idea is confirmed on.
        sizes: Repeat the whole screen at these multiples of the size and the tokens.
        max_passes: As in `compare`.
        mesh: As in `compare`.
        workers: As in `compare`.
        lanes: As in `compare`.
        track: As in `compare`.

    Examples:
        >>> deep = {f"{n} layers": {"model.layers": n} for n in (5, 6)}
        >>> print(screen("qk-norm", "gqa", deep, out="runs/ideas"))  # doctest: +SKIP
    """
    limits = {"max_seeds": max_seeds, "max_passes": max_passes}
    trial = tuned_trial(tune, sizes, match=match, screen=True, **limits)
    select = functools.partial(
        selection_of,
        scale=scale,
        settings=on_data(data, settings),
        trial=trial,
        command="screen()",
        base_change=base,
    )
    executor = Local(workers, lanes=lanes)
    with hosts.output_folder(
        default_folder(scale, base, "screen") if out is None else out
    ) as folder:
        selection = without_broken(ideas, select, folder, executor, mesh)
        launch(selection, folder, executor, mesh=mesh, track=track)
        return report_on(folder)


def without_broken(
    ideas: Ideas,
    select: Callable[[Ideas], Selection],
    out: Path,
    executor: Executor,
    mesh: str | None,
) -> Selection:
    """Of the ideas that pass every check. A fault of the base or of the folder is raised."""
    named: dict[str, Any] = {}
    for name, value in by_name(ideas):
        require(named.setdefault(name, value) == value, f"{name} is given twice")
    require(bool(named), "name at least one idea to screen")
    errors: dict[str, str] = {}
    datasets: Datasets = {}

    def check(names: list[str]) -> None:
        selection = select([{name: named[name] for name in names}])
        paths = tuple(
            x for x in selection.trial.also_tune if "." in x
        )  # a field is some idea's own
        trial = dataclasses.replace(selection.trial, also_tune=paths)
        prepared(
            dataclasses.replace(selection, trial=trial), out, executor, mesh, datasets=datasets
        )

    def passes(names: list[str]) -> bool:
        """A failure is put down to the last of them."""
        try:
            check(names)
        except Exception as error:  # a user's file can raise anything
            errors[names[-1]] = describe(error)
            return False
        return True

    def agreeing(names: list[str], earlier: list[str]) -> list[str]:
        """Two ideas may be the same. Halving finds the later one."""
        if not names or passes([*earlier, *names]):
            return names
        if not (half := len(names) // 2):
            return []
        first = agreeing(names[:half], earlier)
        return first + agreeing(names[half:], [*earlier, *first])

    log.addFilter(_is_no_warning)  # the launcher checks again, and warns then
    try:
        check([])
        if not passes(sound := list(named)):
            sound = agreeing([name for name in named if passes([name])], [])
    finally:
        log.removeFilter(_is_no_warning)
    errors = {name: errors[name] for name in named if name not in sound}
    if not sound:
        raise UserError(next(iter(errors.values())))
    for name, error in errors.items():
        log.warning("%s is broken, and is left out: %s", name, error)
    return dataclasses.replace(select([{name: named[name] for name in sound}]), broken=errors)


def _is_no_warning(record: logging.LogRecord) -> bool:
    return record.levelno < logging.WARNING
