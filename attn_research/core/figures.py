"""One look for all figures, in any script, without touching Matplotlib's settings."""

import contextlib
import copy
import functools
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from attn_research.core.errors import log

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#6B7280"  # distinct to colour-blind readers
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a $ in a row's name or a sentence is text
    "svg.hashsalt": "attn-research",
    "pdf.fonttype": 42,
}
_UNDATED: dict[str, Any] = {
    "svg": {"Date": None, "Creator": None, "Type": None, "Format": None},
    "pdf": {"CreationDate": None},
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("once", "Glyph")
        yield


def encode(figure: Figure, kind: str) -> bytes:
    """`kind` is "png", "svg" or "pdf". The same figure gives the same bytes.

    Characters that the usual font lacks come from any installed font. If none has them, an SVG
    leaves them to its viewer's fonts, and the other kinds get tags, which a notice explains.
    """
    content, texts = io.BytesIO(), figure.findobj(Text)
    with styled():
        usual = font_manager.findfont(font_manager.FontProperties())
        wanted = frozenset("".join(text.get_text() for text in texts)) - {"\n"}
        fonts = _fonts_for(wanted - _characters(usual, wanted))
        for text in texts if fonts.families or fonts.missing else ():
            text.set_fontfamily([*mpl.rcParams["font.family"], *fonts.families])
        if fonts.has_postscript:
            mpl.rcParams["pdf.fonttype"] = 3  # type 42 is for TrueType outlines only
        if fonts.missing and kind == "svg":
            mpl.rcParams["svg.fonttype"] = "none"
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        elif fonts.missing:
            figure = _with_tags(figure, fonts.missing)
        figure.savefig(content, format=kind, dpi=170, metadata=_UNDATED.get(kind))
    return content.getvalue()


class _Fonts(NamedTuple):
    families: list[str]
    has_postscript: bool
    missing: frozenset[str]


def _characters(path: str, wanted: frozenset[str]) -> frozenset[str]:
    """Those that the font has."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    draws = font.scalable and not re.search("Last ?Resort|Color Emoji", font.family_name)
    return frozenset(char for char in wanted if draws and font.get_char_index(ord(char)))


@functools.lru_cache
def _fonts_for(missing: frozenset[str]) -> _Fonts:
    def unusual(path: str) -> tuple[bool, bool, str]:
        return "sans" not in path.lower(), "regular" not in path.lower(), path

    # Not Matplotlib's own list, which is cached and so lacks a font that was installed since.
    paths = sorted(font_manager.findSystemFonts(), key=unusual) if missing else []
    has = {path: _characters(path, missing) for path in paths}
    families, has_postscript = [], False
    while has and has[best := max(has, key=lambda path: len(has[path] & missing))] & missing:
        font_manager.fontManager.addfont(best)
        families.append(FT2Font(best).family_name)
        has_postscript |= Path(best).suffix.lower() != ".ttf"
        missing -= has[best]
    return _Fonts(families, has_postscript, missing)


def _with_tags(figure: Figure, missing: frozenset[str]) -> Figure:
    """A copy. Empty boxes would make different names look alike; a word's tag is its own."""
    word = re.compile(f"[{re.escape(''.join(missing))}]+")
    key: dict[str, str] = {}

    def tag(found: re.Match[str]) -> str:
        return key.setdefault(found[0], f"[#{zlib.crc32(found[0].encode()) % 16**4:04x}]")

    figure = copy.deepcopy(figure)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if any(map(word.search, labels)):  # which drawing would otherwise write anew
            axis.set_ticks(axis.get_ticklocs(), [word.sub(tag, label) for label in labels])
    for text in figure.findobj(Text):
        text.set_text(word.sub(tag, text.get_text()))
    _explain(", ".join(f"{tag} for {text}" for text, tag in sorted(key.items())))
    return figure


@functools.lru_cache
def _explain(key: str) -> None:
    log.warning(
        "no installed font has some characters, so PDF and PNG figures show %s. SVG and HTML keep "
        "the text. Install a font for the script, such as Noto Sans CJK, and draw them again",
        key,
    )
