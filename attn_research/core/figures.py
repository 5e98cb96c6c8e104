"""One look for all figures, in any script, without touching Matplotlib's settings."""

import contextlib
import copy
import functools
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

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

    Matplotlib falls back on the installed fonts for what the usual one lacks. What none has, an SVG
    leaves to its viewer's fonts, and the other kinds show as tags, which a notice explains.
    """
    content, texts = io.BytesIO(), figure.findobj(Text)
    with styled():
        usual = font_manager.findfont(font_manager.FontProperties())
        wanted = frozenset("".join(text.get_text() for text in texts)) - {"\n"}
        families, missing = _fonts_for(unusual := wanted - _characters(usual, wanted))
        if unusual:
            mpl.rcParams["pdf.fonttype"] = 3  # type 42 is for TrueType outlines only
            for text in texts:
                text.set_fontfamily([*mpl.rcParams["font.family"], *families])
        if missing and kind == "svg":
            mpl.rcParams["svg.fonttype"] = "none"
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        elif missing:
            figure = _with_tags(figure, missing)
        figure.savefig(content, format=kind, dpi=170, metadata=_UNDATED.get(kind))
    return content.getvalue()


def _characters(path: str, wanted: frozenset[str]) -> frozenset[str]:
    """Those that the font can draw."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    draws = font.scalable and not re.search("Last ?Resort|Color Emoji", font.family_name)
    return frozenset(char for char in wanted if draws and font.get_char_index(ord(char)))


@functools.lru_cache
def _fonts_for(missing: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """The families to fall back on, and the characters that none of them has."""
    families = []
    # Matplotlib's own list is cached, and so lacks a font that was installed since.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(
        paths, key=lambda x: ("sans" not in x.lower(), "regular" not in x.lower(), x)
    ):
        if missing and (found := _characters(path, missing)):
            font_manager.fontManager.addfont(path)
            families.append(FT2Font(path).family_name)
            missing -= found
    return families, missing


def _with_tags(figure: Figure, missing: frozenset[str]) -> Figure:
    """A copy with a tag for each word that cannot be drawn, as boxes make all names look alike."""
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
