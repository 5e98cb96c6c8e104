"""Writing a report's files."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from attn_research.core import figures
from attn_research.core.errors import log, require, unknown
from attn_research.core.files import opened, resolved, write_atomically
from attn_research.core.locks import locked
from attn_research.report import condense, display, formats, latex, page, spreadsheets
from attn_research.report.result import Report
from attn_research.report.summary import Summary, read_report
from attn_research.runs.sweep_folder.layout import size_folder
from attn_research.runs.sweep_folder.outline import FILE
from attn_research.runs.sweep_folder.reading import read_sweep

Folder = str | os.PathLike[str]
_SHEETS = {
    f"{sheet.__name__}.csv": sheet
    for name, sheet in spreadsheets.SHEETS.items()
    if name not in ("curves", "failures")
}
_ONLY_WITH_LINES = ("tuning.csv", "sizes.csv", "agreement.csv", "screening.csv")
_TEXTS = {"report.md": formats.markdown, "table.tex": latex.latex}
_KINDS = ("svg", "pdf")
REPORT_FILES = (
    *_SHEETS,
    *_TEXTS,
    "report.html",
    *(f"{x}.{kind}" for x in page.PLOTS for kind in _KINDS),
)


def write_report(
    folder: Folder,
    *more: Folder,
    out: Folder | None = None,
    baseline: str | None = None,
    split: str | None = None,
    variants: Iterable[type] = (),
    records: bool = False,
    names: Mapping[str, str] | None = None,
) -> Report:
    """Judges a sweep from its records, writes the report's files, and returns the report.

    Args:
        folder: A folder that `compare` or `run_sweep` wrote.
        *more: Other folders of the same sweep, such as its shards.
        out: Where the files go. By default, `folder`.
        baseline: The row to judge against. By default, the sweep's own.
        split: "dev" or "test"; by default dev, but test for a screen. "test" first scores the
            finished runs that still have weights.
        variants: Your own classes that those runs use.
        records: Whether to copy the records into `out` too, condensed into one small file that
            gives the same report.
        names: What the figures and `table.tex` call some rows, or the data, by their own names.

    Examples:
        >>> write_report("runs/sweep", out="paper").split
        'dev'
    """
    if split not in (None, "dev", "test"):
        raise unknown("split", str(split), ("dev", "test"))
    sources, target = list(map(resolved, (folder, *more))), resolved(folder if out is None else out)
    with contextlib.ExitStack() as stack:
        paths = {
            place: stack.enter_context(opened(place, write=place == target or split == "test"))
            for place in dict.fromkeys([*sources, target])
        }
        folders = [paths[place] for place in sources]
        options = baseline, split, list(variants), records, dict(names or {})
        return _judge_and_write(folders, paths[target], *options)


def report_on(folder: Path) -> Report:
    """One command at a time, so that the last report has all that the others trained."""
    with locked(folder / ".report.lock", wait=True):
        return write_report(folder)


def _judge_and_write(
    folders: list[Path],
    target: Path,
    baseline: str | None,
    split: str | None,
    variants: list[type],
    records: bool,
    names: dict[str, str],
) -> Report:
    def read(places: list[Path]) -> Report:
        report = read_report(places, baseline=baseline, split=split)
        if split == "test" and _score_test_set(places, variants):
            report = read_report(places, baseline=baseline, split=split)
        report.names = names
        return Report(**vars(report))

    report = read(folders)
    require(bool(report.rows), f"{folders[0]} has no runs to judge by yet")
    display.check_names(report)
    require(baseline is None or bool(report.baseline), f"the row {baseline} has no runs")
    require(
        split != "test" or bool(report.measures),
        f"no run in {folders[0]} has test scores, or both its weights and a test set to get them",
    )
    for size in report.outline.sizes:
        places = [size_folder(each, size) for each in folders]
        if (places := [x for x in places if (x / FILE).exists()]) and (rung := read(places)).rows:
            report.ladder[size] = rung
    sizes = {size_folder(target, size): x for size, x in (report.ladder | {1.0: report}).items()}
    if records:
        copies = {place: condense.condensed(each, place) for place, each in sizes.items()}
        for place, each in sizes.items():
            condense.write_records(each, place, copies[place])
    elif target not in folders and (target / FILE).exists():
        _check_same_sweep(report, target)
    for place in set(size_folder(target, 2).parent.glob("*/")) - sizes.keys():
        _remove_report(place)
    for place, each in sizes.items():
        _write(each, place)
    return report


def _check_same_sweep(report: Summary, target: Path) -> None:
    """Records are not ours to delete, and would pass for those of this report."""
    ours = {run.record.fingerprint for row in report.rows for run in row.runs}
    theirs = {run.record.fingerprint for runs in read_sweep([target]).runs.values() for run in runs}
    require(theirs <= ours, f"{target} holds the records of another sweep; choose another --out")


def _remove_report(folder: Path) -> None:
    """That of a size which this sweep does not have."""
    if (folder / "report.html").exists():
        for name in REPORT_FILES:
            (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # they stay if they hold anything else
            folder.rmdir()
            folder.parent.rmdir()


def _score_test_set(folders: list[Path], variants: list[type]) -> int:
    from attn_research.runs.scoring import score_test_set

    waiting = [
        (row, run)
        for row, runs in read_sweep(folders).runs.items()
        for run in runs
        if run.record.status == "done"
        and run.record.counts("test", run.record.main_metric) is None
        and f"test_{run.record.main_metric}" not in run.record.measured
        and (run.folder / "weights").exists()
        and any((run.folder / name).exists() for name in ("test.json", "test.npz"))
    ]
    for number, (row, run) in enumerate(waiting, 1):
        log.info("[%d/%d] scoring %s seed %d on the test set", number, len(waiting), row, run.seed)
        score_test_set(run.folder, variants)
    return len(waiting)


def _write(report: Summary, target: Path) -> None:
    files: dict[str, str | bytes | None] = {name: text(report) for name, text in _TEXTS.items()}
    for name, sheet in ((name, make(report)) for name, make in _SHEETS.items()):
        files[name] = sheet.csv() if sheet.lines or name not in _ONLY_WITH_LINES else None
    plots = {name: draw(report) for name, draw in page.PLOTS.items()}
    for name, plot in plots.items():
        files |= {f"{name}.{kind}": figures.encode(plot, kind) if plot else None for kind in _KINDS}
    files["report.html"] = page.render(report, plots)
    target.mkdir(parents=True, exist_ok=True)
    had_report = (target / "report.html").exists()  # if not, a sizes.csv there is the user's own
    for name, content in files.items():
        if content is not None:
            write_atomically(target / name, content)
        elif had_report:
            (target / name).unlink(missing_ok=True)
