"""Names in any script: drawn by an installed font, kept as text, or tagged with a notice."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from attn_research.core import figures

pytestmark = pytest.mark.filterwarnings("error:Glyph")  # Matplotlib's word that it drew a box


@pytest.fixture(autouse=True)
def fonts(tmp_path, monkeypatch):
    """The folder of the machine's fonts, which are none until a test adds some."""
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(str, tmp_path.iterdir())))
    monkeypatch.setattr(font_manager.fontManager, "ttflist", font_manager.fontManager.ttflist[:])
    yield tmp_path
    figures._fonts_for.cache_clear()
    figures._explain.cache_clear()


def install(folder, family, character):
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0)), pen.lineTo((0, 800)), pen.lineTo((800, 0)), pen.closePath()
    glyphs = dict.fromkeys([".notdef", "wedge"], pen.glyph())
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(character): "wedge"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": family, "styleName": "Regular", "psName": family})
    font.setupOS2()
    font.setupPost()
    font.save(folder / f"{family}.ttf")


def drawn(name, kind):
    with figures.styled():
        axes = Figure((2, 1)).subplots()
        axes.set_yticks([0], [name])
    return figures.encode(axes.figure, kind)


@pytest.mark.parametrize("kind", ["svg", "pdf"])
def test_installed_fonts_draw_what_the_usual_one_lacks(kind, fonts, caplog):
    install(fonts, "Wedges", "回")
    install(fonts, "Corners", "한")
    (fonts / "damaged.ttf").write_text("no font")
    content = drawn("a回한", kind)
    assert b"Wedges" in content and b"Corners" in content
    assert "no installed font" not in caplog.text


def test_without_a_font_an_svg_keeps_the_text(caplog):
    assert ">回転</text>".encode() in drawn("回転", "svg")
    assert "no installed font" not in caplog.text


@pytest.mark.parametrize("kind", ["png", "pdf"])
def test_without_a_font_other_kinds_tell_names_apart_with_a_notice(kind, caplog):
    assert drawn("回転", kind) == drawn("回転", kind) != drawn("位置", kind)
    assert "] for 回転. " in caplog.text
