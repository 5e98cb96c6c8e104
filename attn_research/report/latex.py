"""The results as one table for a paper."""

import itertools

from attn_research.report import display, notes, table, tex, wording
from attn_research.report.summary import Summary
from attn_research.report.table import PAPER_COLUMNS, Column

_MARKS = {"better": "▲", "worse": "▼", "equal": "≈", "unstable": "unstable"}
_WIDEST = 100  # characters, that can be read when they are shrunk to a page's width
_MOST_ROWS_TWICE = 22  # that fit on a page in two panels, with the notes


def latex(report: Summary) -> str:
    """Verdicts become marks and caveats become footnotes, so that the table fits a page."""
    names, *figures = table.results(report)
    settings = [
        c for c in table.settings(report) if c.group == "config" or c.heading == "peak rate"
    ]
    # The first row has every setting, and the others only those in which they differ.
    shared = [c for c in settings if not {*c.cells[1:]} - {"", c.cells[0]} and report.rows[1:]]
    columns = [*(c for c in settings if c not in shared), *figures, *table.extras(report)[1:]]
    verdicts = [text for c in columns if c.kind == "verdict" for text in c.cells]
    caveats = list(dict.fromkeys(filter(None, (_mark_and_caveat(x)[1] for x in verdicts))))
    panels = [_tabular(report, [names, *x], caveats) for x in _panels(columns)]
    same = [f"{c.heading} {c.cells[0]}" for c in shared if c.cells[0]]
    marks = "▲ better, ▼ worse, ≈ equal; no mark: no clear difference or no verdict."
    title = report.outline.title + "." * (not report.outline.title.endswith(tuple(".?!")))

    def prose(*texts: str) -> str:
        return tex.escape(display.within(report, " ".join(texts)))

    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{prose(title, notes.subtitle(report))}}}",
        r"\medskip",
        r"\setlength{\tabcolsep}{3pt}",
        r"\resizebox*{!}{\ifdim\totalheight>.6\textheight.6\textheight\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{@{}l@{}}",
        "\\\\\n\\addlinespace\n".join(panels),
        r"\end{tabular}}}",
        r"\par\medskip\parbox{\linewidth}{\scriptsize",
        prose(*[marks] * bool(verdicts)),
        *(f"$^{{{n}}}${prose(text)}." for n, text in enumerate(caveats, 1)),
        prose(*([f"Every row has {wording.listed(same)}."] if same else [])),
        prose(*notes.for_paper(report)) + "}",
        r"\end{table*}",
    ]
    source = tex.with_definitions("\n".join(filter(None, lines)))
    return f"% Needs \\usepackage{{amssymb,booktabs,graphicx}}\n{source}\n"


def _mark_and_caveat(cell: str) -> tuple[str, str]:
    if cell.startswith("none: "):
        return "none", cell.removeprefix("none: ")
    verdict, _, caveat = cell.partition(", ")
    return _MARKS.get(verdict, ""), caveat


def _panels(columns: list[Column]) -> list[list[Column]]:
    """A table that is too wide is cut between two groups of columns, as evenly as it can be."""

    def width(some: list[Column]) -> int:
        shown = (c for c in some if c.kind != "verdict")
        texts = ("\n".join([*map(wording.wrapped, c.cells), *c.heading.split()]) for c in shown)
        return sum(1 + max(map(len, text.split("\n"))) for text in texts)

    cuts = [n for n, (a, b) in enumerate(itertools.pairwise(columns), 1) if a.group != b.group]
    if not cuts or width(columns) <= _WIDEST or len(columns[0].cells) > _MOST_ROWS_TWICE:
        return [columns]
    return min(([columns[:n], columns[n:]] for n in cuts), key=lambda x: max(map(width, x)))


def _tabular(report: Summary, columns: list[Column], caveats: list[str]) -> str:
    def cell(column: Column, text: str) -> str:
        if column.kind == "verdict":
            mark, caveat = _mark_and_caveat(text)
            return tex.escape(mark) + (f"$^{{{caveats.index(caveat) + 1}}}$" if caveat else "")
        text = (display.name if column.group == "row" else display.within)(report, text)
        if column.kind == "text" and "\n" in (lines := wording.wrapped(text)):
            stacked = r"\\".join(map(tex.escape, lines.split("\n")))
            return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{stacked}\end{{tabular}}"
        return tex.escape(text)

    aligned = "".join({"text": "l", "verdict": r"@{\,}l"}.get(c.kind, "r") for c in columns)
    lines = [rf"\begin{{tabular}}{{{aligned}}}", r"\toprule"]
    lines.append(" & ".join(map(_heading, columns)) + r" \\")
    rows = table.by_line(columns)
    for _, group in itertools.groupby(rows, lambda cells: wording.row_group(cells[0])):
        lines += [r"\midrule", *(" & ".join(map(cell, columns, x)) + r" \\" for x in group)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _heading(column: Column) -> str:
    if column.heading in (symbols := dict(PAPER_COLUMNS.values())):
        return symbols[column.heading]
    lines = "" if column.kind == "verdict" else tex.escape(column.heading).replace(" ", r"\\", 1)
    return rf"\shortstack{{{lines}}}"
