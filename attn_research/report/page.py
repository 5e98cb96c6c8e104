"""The report as one self-contained HTML page."""

import base64
import html
import itertools
from typing import Any

import jinja2
from matplotlib.figure import Figure

from attn_research.core import figures
from attn_research.report import (
    agreement_plot,
    claims,
    failure_plots,
    findings,
    notes,
    plots,
    questions,
    table,
    wording,
)
from attn_research.report.summary import Summary
from attn_research.text.data.store import read_examples
from attn_research.trial.rows import COLLAPSE

PLOTS = {
    "differences": plots.differences,
    "rates": plots.rates,
    "sizes": plots.sizes,
    "agreement": agreement_plot.forecasts,
    "failures": failure_plots.diagnostics,
}
_SAMPLES = 4
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("attn_research.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def _image(figure: Figure | None) -> str | None:
    return None if figure is None else base64.b64encode(figures.encode(figure, "svg")).decode()


def _samples(report: Summary) -> list[dict[str, Any]]:
    """The first dev sentences, from the run folders that still hold their text."""
    outputs, examples, shown_hash = {}, [], None
    for row in report.trained:
        for run in row.runs:
            path, dev_hash = run.folder / "dev.output.txt", run.record.data.get("dev_hash")
            if path.is_file() and (run.folder / "dev.json").is_file():
                if shown_hash is None:
                    examples, shown_hash = read_examples(run.folder / "dev.json"), dev_hash
                lines = path.read_bytes().decode(errors="replace").split("\n")
                if dev_hash == shown_hash and len(lines) > len(examples):  # else it was cut short
                    outputs[row.name] = lines
                    break
    samples = []
    for index, (source, reference) in enumerate(examples[: _SAMPLES if outputs else 0]):
        rows_by_text: dict[str, list[str]] = {}
        for name, lines in outputs.items():
            rows_by_text.setdefault(lines[index], []).append(name)
        samples.append({"source": source, "reference": reference, "outputs": rows_by_text})
    return samples


def _laid_out(columns: list[table.Column]) -> dict[str, Any] | None:
    if not columns:
        return None
    groups = map(wording.row_group, columns[0].cells)
    return {
        "columns": columns,
        "starts_group": [False, *(a.group != b.group for a, b in itertools.pairwise(columns))],
        "ruled": [True, *(a != b for a, b in itertools.pairwise(groups))],
    }


def render(report: Summary, drawn: dict[str, Figure | None]) -> str:
    """`drawn` holds the figures of PLOTS."""
    return _TEMPLATES.get_template("page.html").render(
        title=report.outline.title,
        main=report.main,
        of_programs=bool(report.outline.programs),
        subtitle=notes.subtitle(report),
        summary=findings.summary(report),
        sentences=findings.sentences(report) if findings.are_many(report) else [],
        extras=_laid_out(table.extras(report)),
        screened=_laid_out(table.screened(report)),
        answers=questions.answers(report),
        recipe=table.recipe(report),
        results=_laid_out(table.results(report)),
        settings=_laid_out(table.settings(report)),
        noise=_laid_out(table.noise(report)),
        lasting=_laid_out(table.lasting(report)),
        ladder=_laid_out(table.sizes(report)),
        tuning=_laid_out(table.tuning(report)),
        collapse=wording.size(report.main, report.main.gap(COLLAPSE)),
        claims=claims.judge(report),
        published=bool(report.outline.published_on),
        notes=notes.notes(report),
        images={name: _image(x) for name, x in (drawn | {"curves": plots.curves(report)}).items()},
        samples=_samples(report),
    )


def in_notebook(report: Summary) -> str:
    """In a frame, so that the page's styles stay its own."""
    page = html.escape(render(report, {name: draw(report) for name, draw in PLOTS.items()}))
    return f'<iframe srcdoc="{page}" style="width:100%;height:900px;border:0"></iframe>'
