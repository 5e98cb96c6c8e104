"""Long names, and names in other scripts, in figures and LaTeX."""

import dataclasses
import itertools
import re
import shutil
import subprocess

import pytest
from matplotlib.text import Text

from attn_research import UserError, write_report
from attn_research.core import figures
from attn_research.report import plots, tex, wording
from attn_research.report.latex import latex
from attn_research.report.summary import read_report
from attn_research.trial.intervals import Difference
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
    table = latex(report_with([GREEK, "ά≤√2", "回転 café Ж", LONG[0]]))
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


def texts_in(figure):
    return " ".join(" ".join(x.get_text() for x in figure.findobj(Text)).split())


def test_figures_and_latex_name_no_file_and_take_the_names_that_are_given():
    report = report_with(["work/idea.py:Fading+rotary", "a.py:Mine", "b.py:Mine", "plain"])
    [data] = {row.record.data["name"] for row in report.rows}
    assert "/" in data
    report.outline = dataclasses.replace(report.outline, scale="work/mine.py:base")
    for text in texts_in(plots.differences(report)), latex(report):
        assert ".py" not in text and data not in text
        assert all(x in text for x in ("Fading+rotary", "Mine (1)", "Mine (2)", "own data"))
    report.names = {"plain": "Ours", "base": "Theirs", data: "Letters"}
    for text in texts_in(plots.curves(report)), latex(report):
        assert all(x in text for x in report.names.values()) and "plain" not in text


@pytest.mark.parametrize(
    ("names", "message"),
    [({"swigle": "x"}, "swiglu"), ({"swiglu": "base"}, "both be named"), ({"base": " "}, "cannot")],
)
def test_a_name_that_would_mislead_is_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        write_report(ROOT / "tests/stored/format-2", out=tmp_path, names=names)
    assert not any(tmp_path.iterdir())


def test_latex_has_a_column_only_for_a_setting_that_differs():
    headings, _, rest = latex(read_report([ROOT / "tests/stored/format-2"])).partition("midrule")
    assert r"$d_{\mathrm{ff}}$" in headings and "$h$" not in headings
    assert "Every row has N 1, d\\_model 16, h 2" in rest


@pytest.mark.parametrize("size", [1e-4, 0.05, 0.19, 0.39, 0.8, 30])
def test_tick_labels_never_overlap(size):
    report = report_with(["a", "b"])
    for row, sign in zip(report.rows[1:], (-1, 1), strict=True):
        row.differences = {"ppl": Difference(sign * size, 3, 2 * size, "no clear difference")}
    figure = plots.differences(report)
    with figures.styled():
        figure.draw_without_rendering()
    boxes = [x.get_window_extent() for x in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 1 and not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_a_wide_table_is_cut_in_two_and_its_caveats_become_footnotes():
    report = read_report([ROOT / "experiments/results/table3-multi30k"])
    source = latex(report)
    settings, scores = re.findall(r"(?m)^C-d1024 .*", source)
    assert "256" in settings and "256" not in scores
    [number] = set(re.findall(r"\$\^\{(\d)\}\$", settings + scores))
    assert f"$^{{{number}}}$with 2.6$\\times$ the compute" in source
    assert latex(report_with(["a", "b"])).count("toprule") == 1
