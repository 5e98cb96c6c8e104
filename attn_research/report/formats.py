"""The report as terminal text, Markdown, LaTeX and CSV. Names stay text in each."""

import csv
import io
import re
import shutil
import textwrap

import rich.box
import rich.console
import rich.table
from rich.text import Text

from attn_research.report import claims, notes, table
from attn_research.report.summary import Report
from attn_research.report.table import BORROWED, PAPER_COLUMNS, Column

_MARKS = {"better": "▲", "worse": "▼", "no clear difference": ""}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "Δ": r"$\Delta$",
    BORROWED: r"$^\dagger$",
    "▲": r"$\blacktriangle$",
    "▼": r"$\blacktriangledown$",
}


def _rows(columns: list[Column]) -> list[tuple[str, ...]]:
    return list(zip(*(column.cells for column in columns), strict=True))


def plain_table(columns: list[Column]) -> str:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1)
    )
    for column in columns:
        heading = Text(
            column.heading.replace(" ", "\n", 1) if column.kind == "number" else column.heading
        )
        grid.add_column(heading, justify="left" if column.kind in ("text", "verdict") else "right")
    for cells in _rows(columns):
        grid.add_row(*map(Text, cells))
    text = io.StringIO()
    rich.console.Console(file=text, width=10_000, force_jupyter=False, color_system=None).print(
        grid
    )
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def terminal(report: Report) -> str:
    """A table for each measure, since they do not fit side by side."""
    width, columns = min(100, shutil.get_terminal_size().columns), table.columns(report)
    tables: list[str] = []
    for measure in report.measures:
        own = (c for c in columns if c.group in ("row", measure.key) or measure.label in c.heading)
        names, *figures = own
        extras = ("params (M)", "seeds") if not tables else ("length ratio",)
        tables.append(plain_table([names, *(c for c in columns if c.heading in extras), *figures]))
    outcomes = [f"{outcome:>9}  {text}" for text, outcome in claims.judge(report)]
    remarks = [textwrap.fill(f"- {n}", width, subsequent_indent="  ") for n in notes.notes(report)]
    heading = f"{report.outline.title}\n{textwrap.fill(notes.subtitle(report), width)}"
    return "\n\n".join(filter(None, [heading, *tables, "\n".join(outcomes), "\n".join(remarks)]))


def markdown(report: Report) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[$&~])", r"\\\1", " ".join(text.split()))

    columns = table.columns(report)
    rule = ["---" if column.kind in ("text", "verdict") else "--:" for column in columns]
    rows = [[escape(c.heading) for c in columns], rule, *(map(escape, r) for r in _rows(columns))]
    parts = [
        f"# {escape(report.outline.title)}",
        escape(notes.subtitle(report)),
        "\n".join(f"| {' | '.join(cells)} |" for cells in rows),
        "\n".join(f"- **{outcome}**: {escape(text)}" for text, outcome in claims.judge(report)),
        "## Notes\n\n" + "\n".join(f"- {escape(note)}" for note in notes.notes(report)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(report: Report) -> str:
    """Verdicts become marks beside the intervals, so that the table fits a page."""

    def escape(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))

    def heading(column: Column) -> str:
        if column.heading in (symbols := dict(PAPER_COLUMNS.values())):
            return symbols[column.heading]
        lines = "" if column.kind == "verdict" else escape(column.heading).replace(" ", r"\\", 1)
        return rf"\shortstack{{{lines}}}"

    def cell(column: Column, text: str) -> str:
        return escape(_MARKS.get(text, "") if column.kind == "verdict" else text)

    columns = table.columns(report)
    aligned = "".join({"text": "l", "verdict": r"@{\,}l"}.get(c.kind, "r") for c in columns)
    body, previous = [], None
    for cells in _rows(columns):
        if (group := row_group(cells[0])) != previous:
            body.append(r"\midrule")
        body.append(" & ".join(map(cell, columns, cells)) + r" \\")
        previous = group
    marks = ["▲ better, ▼ worse; no mark: no clear difference."] * any(
        c.kind == "verdict" for c in columns
    )
    caption = [f"{report.outline.title}.", notes.subtitle(report), *marks, *notes.notes(report)]
    lines = [
        r"% Needs \usepackage{amssymb,booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        r"\setlength{\tabcolsep}{3pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{aligned}}}",
        r"\toprule",
        " & ".join(map(heading, columns)) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{escape(' '.join(caption))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def row_group(name: str) -> str:
    """Rows named like A-h1 and A-h4 are ruled off together, as in the paper."""
    return name[0] if re.match(r"[A-Z]-", name) else ""


def _csv(rows: list[dict[str, object]], leading: list[str]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value[:1] in tuple("=+-@\t\r") else value

    text = io.StringIO()
    names = dict.fromkeys([*leading, *(name for row in rows for name in row)])
    writer = csv.DictWriter(text, list(names), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def results_csv(report: Report) -> str:
    """One line a run."""
    rows: list[dict[str, object]] = [
        {
            "row": row.name,
            "seed": run.seed,
            "status": run.record.status,
            "params": run.record.params,
            **run.record.metrics,
            "steps": run.record.step,
            "train_seconds": round(run.record.train_seconds, 1),
            "data": run.record.data["name"],
        }
        for row in report.rows
        for run in row.runs
    ]
    return _csv(rows, ["row", "seed", "status", "dev_ppl", "dev_bleu", "params"])


def differences_csv(report: Report) -> str:
    """One line for each row and metric."""
    rows: list[dict[str, object]] = []
    for row in report.rows:
        for measure in report.measures:
            if (found := row.differences.get(measure.key)) is not None:
                low, high = measure.bounds(found) or (None, None)
                rows.append(
                    {
                        "row": row.name,
                        "metric": measure.key,
                        "seeds": len(row.done),
                        "difference": measure.shown(found.estimate),
                        "low": low,
                        "high": high,
                        "unit": "percent" if measure.is_log else "points",
                        "verdict": found.verdict,
                        "borrowed_noise": found.borrowed,
                        "data": row.record.data["name"],
                    }
                )
    return _csv(rows, ["row", "metric", "seeds", "difference", "low", "high", "unit", "verdict"])
