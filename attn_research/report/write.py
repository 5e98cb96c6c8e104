"""Writing a report's files."""

import os

from attn_research import figures
from attn_research.files import local_path, write_atomically
from attn_research.report import formats, page, plots
from attn_research.report.folder import read_runs
from attn_research.report.summary import Report, summarise

Folder = str | os.PathLike[str]
_TEXTS = {
    "results.csv": formats.results_csv,
    "differences.csv": formats.differences_csv,
    "report.md": formats.markdown,
    "table.tex": formats.latex,
}
REPORT_FILES = (*_TEXTS, "report.html", "differences.svg", "differences.pdf")


def write_report(folder: Folder, *more: Folder, out: Folder | None = None) -> Report:
    """From the records of one sweep, perhaps in several folders, into `out` or the first."""
    report = summarise(*read_runs([local_path(each) for each in (folder, *more)]))
    target = local_path(folder if out is None else out)
    target.mkdir(parents=True, exist_ok=True)
    for name, render in _TEXTS.items():
        write_atomically(target / name, render(report))
    plot = plots.differences(report)
    for kind in ("svg", "pdf"):
        if plot is None:
            (target / f"differences.{kind}").unlink(missing_ok=True)
        else:
            write_atomically(target / f"differences.{kind}", figures.encode(plot, kind))
    write_atomically(target / "report.html", page.render(report, plot))
    return report
