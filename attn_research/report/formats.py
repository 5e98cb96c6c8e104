"""The report as terminal text, plain values and Markdown. Names stay text in each."""

import io
import itertools
import math
import re
import shutil
import textwrap
from typing import Any

import numpy as np
import rich.box
import rich.console
import rich.table
from rich.text import Text

from attn_research.report import claims, findings, notes, questions, spreadsheets, table
from attn_research.report.summary import Summary
from attn_research.report.table import Column

_SHARED = ("run", "published")  # groups whose columns go with the measure that they name


def plain_table(columns: list[Column]) -> str:
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1)
    )
    for column in columns:
        heading = Text(
            column.heading.replace(" ", "\n", 1) if column.kind == "number" else column.heading
        )
        grid.add_column(heading, justify="left" if column.kind in ("text", "verdict") else "right")
    for cells in table.by_line(columns):
        grid.add_row(*map(Text, cells))
    text = io.StringIO()
    rich.console.Console(file=text, width=10_000, force_jupyter=False, color_system=None).print(
        grid
    )
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def terminal(report: Summary) -> str:
    """A table for each measure, since they do not fit side by side. The findings come last."""
    width, columns = min(100, shutil.get_terminal_size().columns), table.results(report)
    columns += table.extras(report)[1:]

    def wrapped(text: str, indent: str = "") -> str:
        """A command stays on one line, to be copied."""
        prose, colon, command = text.partition(": attn ")
        filled = textwrap.fill(prose, width, subsequent_indent=indent, break_on_hyphens=False)
        return f"{filled}:\n{indent}attn {command}" if colon else filled

    rates = [c for c in table.settings(report) if c.heading == "peak rate" and report.searches]
    tables = [plain_table(table.screened(report))] if report.outline.batches else []
    leading = [c for c in columns if c.heading in ("params (M)", "seeds", "solved")] + rates
    leading += [column for column in columns if column.heading == "against"]
    groups = [
        [c for c in columns if c.group == m.key or (c.group in _SHARED and m.label in c.heading)]
        for m in report.measures
    ]
    for earlier, group in itertools.pairwise(groups):
        if len(group) == 1:  # a level alone, such as bits per byte, joins the table before it
            earlier.insert(1, group.pop())
    for group in list(filter(None, groups)) or [[]]:
        tables.append(plain_table([columns[0], *leading, *group]))
        leading = []
    if costs := [column for column in columns if column.group == "cost"]:
        tables.append(plain_table([columns[0], *costs]))
    if findings.are_many(report) and (lasting := table.lasting(report)):
        tables.append(plain_table(lasting))
    if report.ladder:
        sizes = table.sizes(report)
        tables.append(plain_table([c for c in sizes if c.heading not in ("tokens", "peak rate")]))
    parts = [
        f"{report.outline.title}\n{wrapped(notes.subtitle(report))}",
        *tables,
        "\n".join(f"{outcome:>9}  {text}" for text, outcome in claims.judge(report)),
        "\n".join(wrapped(f"- {note}", "  ") for note in notes.notes(report)),
        *map(wrapped, findings.summary(report)),
    ]
    return "\n\n".join(filter(None, parts))


def plain_values(report: Summary) -> dict[str, Any]:
    """For JSON, which has no NaN and no NumPy numbers."""

    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, float) and not math.isfinite(value) else value

    sheets = {name: make(report) for name, make in spreadsheets.SHEETS.items() if name != "curves"}
    columns = {name: sheet.columns for name, sheet in sheets.items()}
    return {
        "title": report.outline.title,
        "measured_on": notes.subtitle(report),
        "baseline": report.outline.baseline,
        "split": report.split,
        "summary": findings.summary(report),
        "findings": findings.sentences(report),
        "notes": notes.notes(report),
        "questions": dict(questions.answers(report)),
        "claims": dict(claims.judge(report)),
        **{
            name: [{x: plain(line.get(x)) for x in columns[name]} for line in sheet.lines]
            for name, sheet in sheets.items()
        },
    }


def markdown(report: Summary) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[$&~])", r"\\\1", " ".join(text.split()))

    def grid(columns: list[Column]) -> str:
        rule = ["---" if column.kind in ("text", "verdict") else "--:" for column in columns]
        lines = [
            [escape(c.heading) for c in columns],
            rule,
            *(map(escape, r) for r in table.by_line(columns)),
        ]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    each_row, recipe = findings.sentences(report), table.recipe(report)
    sections = {
        "The screening": table.screened(report),
        "More metrics": table.extras(report),
        "Does it last?": table.lasting(report),
        "With size": table.sizes(report),
        "What was run": table.settings(report),
        "Noise": table.noise(report),
    }
    parts = [
        f"# {escape(report.outline.title)}",
        escape(notes.subtitle(report)),
        *map(escape, findings.summary(report)),
        grid(table.results(report)),
        "\n".join(f"- **{asked}** {escape(answer)}" for asked, answer in questions.answers(report)),
        "\n".join(f"- **{outcome}**: {escape(text)}" for text, outcome in claims.judge(report)),
        *(f"## {title}\n\n{grid(columns)}" for title, columns in sections.items() if columns),
        "## The baseline's recipe\n\n" * bool(recipe)
        + "\n".join(f"- **{name}**: {escape(text)}" for name, text in recipe.items()),
        *(
            ["## Row by row", *map(escape, each_row)]
            if findings.are_many(report) and each_row
            else []
        ),
        "## Notes\n\n" + "\n".join(f"- {escape(note)}" for note in notes.notes(report)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
