"""A fair trial of some changes, with no sweep file."""

import itertools
import operator
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, require, unknown
from attn_research.core.files import local_path
from attn_research.core.specs import override, parse_settings
from attn_research.parts.catalogue import CATALOGUE
from attn_research.parts.slots import changes_for
from attn_research.report.result import Report
from attn_research.report.write import report_on
from attn_research.runs.config import RunConfig
from attn_research.runs.scales import SCALES
from attn_research.runs.sweep_folder.outline import TITLE
from attn_research.runs.tracking import Track
from attn_research.sweeps import opposed
from attn_research.sweeps.declaration import Row, Sweep
from attn_research.sweeps.executors import Local
from attn_research.sweeps.grids import Changes
from attn_research.sweeps.launch import launch
from attn_research.sweeps.lookup import load_value
from attn_research.sweeps.selection import MAX_PASSES, Selection, Trial
from attn_research.training import hosts
from attn_research.trial.plan import MAX_SEEDS

DEFAULT_SCALE = "proxy"
_JOIN = re.compile(r"(?<![0-9.][eE])\+|\+(?![0-9])")  # any plus but that of 1e+3
_FROM_FILE = re.compile(r"(.+?\.py):\w+(\(.*\))?")


def compare(
    *changes: str | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    scale: str = DEFAULT_SCALE,
    base: str | None = None,
    data: str | os.PathLike[str] | None = None,
    settings: Changes | None = None,
    match: str | None = "auto",
    tune: Sequence[str] = (),
    max_seeds: int = MAX_SEEDS,
    sizes: Sequence[float] = (),
    max_passes: float = MAX_PASSES,
    mesh: str | None = None,
    workers: int | None = None,
    lanes: int | None = None,
    track: Track = None,
) -> Report:
    """Matches, tunes and seeds each change and the base, and returns the report.

    Args:
        *changes: Each is text as `attn compare` takes it, such as "swiglu" or
            "model.pre_norm=true", or a dict of named rows, each a part or its changes.
        out: The folder, or a `gs://` address; by default runs/compare-SCALE.
        scale: A name in `SCALES`, or "FILE.py:NAME" for a `RunConfig` of your own.
        base: A change that makes the base out of the scale's, such as "llama+muon"; or
            "FILE.py:NAME" for a `RunConfig`.
        data: A built-in corpus, a file or a folder; by default the scale's.
        settings: Changes to the base, such as {"train.steps": 500} or those of `start_from`.
        match: "params", "flops", "time" or None: what each row gets as much of as the base.
            "auto" is "params", unless a built-in change says otherwise.
        tune: What to tune besides the rate: config paths, or fields of the changes' own parts.
        max_seeds: The most seeds that a row is judged on.
        sizes: Repeat at these multiples of the size and the tokens.
        max_passes: A trial that would read its training text more often is refused.
        mesh: For each run, such as "data=2,fsdp=2".
        workers: Processes; by default one for each core. 0 trains in this process.
        lanes: The most runs in one program; by default 1 on a CPU, and elsewhere what fits.
        track: "mlflow", "wandb", or a function that is given each `RunUpdate`.

    Examples:
        >>> from attn_research.layers import Window
        >>> local = {"local": {"model.decoder_mask": Window(8)}}
        >>> print(compare("swiglu", local, out="runs/two"))  # doctest: +SKIP
    """
    trial = tuned_trial(tune, sizes, match=match, max_seeds=max_seeds, max_passes=max_passes)
    selection = selection_of(changes, scale, on_data(data, settings), trial, "compare()", base)
    with hosts.output_folder(default_folder(scale, base) if out is None else out) as folder:
        launch(selection, folder, Local(workers, lanes=lanes), mesh=mesh, track=track)
        return report_on(folder)


def tuned_trial(tune: Sequence[str], sizes: Sequence[float], **others: Any) -> Trial:
    also_tune = (tune,) if isinstance(tune, str) else tuple(tune)
    return Trial(tune=True, also_tune=also_tune, sizes=tuple(sizes), **others)


def on_data(data: str | os.PathLike[str] | None, settings: Changes | None) -> Changes:
    return {**({} if data is None else {"data.source": str(data)}), **(settings or {})}


def by_name(changes: Sequence[str | Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    for change in changes:
        require(
            isinstance(change, str | Mapping),
            f'a change is text, or a dict that names it, as in {{"mine": {change!r}}}',
        )
        yield from ({change: change} if isinstance(change, str) else change).items()


def default_folder(scale: str, base: str | None = None, command: str = "compare") -> Path:
    names = [scale, *filter(None, [base])]
    words = (Path(piece).name.replace(".py:", "-") for name in names for piece in _pieces(name))
    return local_path(Path("runs", re.sub(r"[^\w.=-]+", "_", "-".join([command, *words]))))


def _pieces(change: str) -> list[str]:
    return [piece.strip() for piece in _JOIN.split(change)]


def _bases(scale: str, change: str | None) -> dict[str, RunConfig]:
    """FILE.py:NAME is a base of the user's own."""
    if ".py" in scale:
        reference = f"{scale}:base" if scale.endswith(".py") else scale
        require(isinstance(base := load_value(reference), RunConfig), f"{scale} is not a RunConfig")
    elif (base := SCALES.get(scale)) is None:
        raise unknown("scale", scale, SCALES)
    for piece in [] if change is None else _pieces(change):
        value = _look_up(piece)
        is_whole = isinstance(value, RunConfig)
        base = value if is_whole else override(base, _changes_of(value, "--base", base, scale))
    return {scale: base}


def selection_of(
    changes: Sequence[str | Mapping[str, Any]],
    scale: str,
    settings: Changes,
    trial: Trial,
    command: str,
    base_change: str | None = None,
) -> Selection:
    bases = _bases(scale, base_change)
    base = override(bases[scale], settings)
    groups: dict[str, dict[str, Row]] = {}
    for name, value in by_name(changes):
        require(name != "base", "the base is always run; name the changes to compare with it")
        require(name not in groups, f"{name} is given twice")
        pieces = _pieces(value) if isinstance(value, str) else []
        own = _changes_of(value, name, base, scale)
        groups[name] = opposed.with_opposites(name, own, pieces, base)
    require(bool(groups) or trial.screen, "name at least one change to compare")
    title = "Which of these ideas matter?" if trial.screen else TITLE
    sweep = Sweep(title=title, rows=opposed.joined_rows(groups.values()), base=bases)

    def other_row(name: str, folder: Path) -> RunConfig | None:
        pieces = _pieces(name)
        files = [Path(x[1]).expanduser() for x in map(_FROM_FILE.fullmatch, pieces) if x]
        # A folder may come from someone else, so no code that lies inside it is run unasked.
        if not files or any(file.resolve().is_relative_to(folder.resolve()) for file in files):
            return None
        try:
            return override(base, _joined(pieces, name, base, scale))
        except UserError:
            return None

    return Selection(sweep, scale, settings, trial=trial, command=command, other_row=other_row)


def _joined(pieces: list[str], name: str, base: RunConfig, scale: str) -> Changes:
    joined = dict[str, Any]()
    for piece in pieces:
        for path, setting in _changes_of(_look_up(piece), name, base, scale).items():
            earlier = joined.setdefault(path, setting)
            joined[path] = _both(base, path, earlier, setting, name)
    return joined


def _changes_of(value: Any, name: str, base: RunConfig, scale: str) -> Changes:
    if isinstance(value, str):
        return _joined(_pieces(value), name, base, scale)
    if isinstance(value, Row):
        return {**value.changes, **value.at_scale.get(scale, {})}
    if isinstance(value, Mapping):
        return value
    try:
        return changes_for(value, base.model)
    except UserError as error:
        raise UserError(
            f'{name}: {error}, nor a row of changes such as {{"model.heads": 4}}'
        ) from None


def _both(base: RunConfig, path: str, first: Any, second: Any, name: str) -> Any:
    """One value for a path that two changes set. They conflict if their order would matter."""
    if first == second:
        return first
    value_in = operator.attrgetter(path)
    alone = [override(base, {path: setting}) for setting in (first, second)]
    if path == "model.attention" and all(map(value_in, alone)):  # such changes stack
        return tuple(dict.fromkeys(itertools.chain(*map(value_in, alone))))
    together = override(alone[0], {path: second})
    require(together == override(alone[1], {path: first}), f"{name} sets {path} twice")
    return value_in(together)


def _look_up(part: str) -> Any:
    require(bool(part), "a change is empty: write A+B, with something on each side of the +")
    if _FROM_FILE.fullmatch(part):
        value = load_value(part)
        require(not isinstance(value, str), f"{part} is text, not a part or a row of changes")
        return value
    if "=" in part:
        return parse_settings([part])
    require(".py" not in part, f"name what to take from the file, as in {part.split(':')[0]}:NAME")
    require("." not in part, f"{part} needs a value, as in {part}=VALUE")
    if part not in CATALOGUE:
        raise unknown("change", part, [*CATALOGUE, "path=value", "FILE.py:NAME"])
    return CATALOGUE[part]
