"""Long names, and names in other scripts, in figures and LaTeX."""

import dataclasses
import itertools
import shutil
import subprocess

import pytest

from attn_research.core import figures
from attn_research.report import formats, plots, tex, wording
from attn_research.report.summary import read_report
from tests.support import ROOT

LONG = [f"model.pre_norm=true+optimizer.weight_decay=0.{n}+model.activation=gelu" for n in (1, 2)]
GREEK = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)]))


def report_with(names):
    report = read_report([ROOT / "tests/stored/format-2"])
    report.rows[1:] = [dataclasses.replace(report.rows[1], name=x, runs_of=x) for x in names]
    return report


@pytest.mark.parametrize("draw", [plots.differences, plots.curves])
def test_many_and_long_names_are_whole_and_cover_nothing(draw):
    names = [*LONG, "W" * 150, *(f"row-{n}" for n in range(32))]
    figure = draw(report_with(names))
    with figures.styled():
        figure.draw_without_rendering()
    legends = [text for axes in figure.axes if axes.legend_ for text in axes.legend_.texts]
    texts = legends or figure.axes[0].get_yticklabels()
    assert {text.get_text().replace("\n", "") for text in texts} - {"base"} == set(names)
    boxes = [each.get_window_extent() for each in (*texts, *figure.axes)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(axes.get_window_extent().width > 2 * figure.dpi for axes in figure.axes)


def test_latex_has_no_character_that_pdflatex_would_stop_at(tmp_path):
    assert tex.escape("β₂ ΩΑ--ή") == r"$\beta$$_2$ $\Omega$A-{}-$\acute{\eta}$"
    assert tex.escape(GREEK).isascii()
    table = formats.latex(report_with([GREEK, "ά≤√2", "回転 café Ж", LONG[0]]))
    assert r"model.pre\_norm=true+\\optimizer" in table
    assert table.index(r"\providecommand{\unicodeorcode}") < table.index("{回}{56DE}")
    if shutil.which("pdflatex"):
        preamble = r"\documentclass{article}\usepackage{amssymb,booktabs,graphicx}\begin{document}"
        (tmp_path / "paper.tex").write_text(preamble + table + r"\end{document}", "utf-8")
        command = ["pdflatex", "-halt-on-error", "paper"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_a_name_in_wide_characters_takes_as_many_lines_as_its_width_needs():
    assert wording.wrapped("回" * 40).split("\n") == ["回" * 18, "回" * 18, "回" * 4]
