"""One look for all figures, without touching Matplotlib's global state."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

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
    """`kind` is "png", "svg" or "pdf". The same figure gives the same bytes."""
    content = io.BytesIO()
    with styled():
        figure.savefig(content, format=kind, dpi=170, metadata=_UNDATED.get(kind))
    return content.getvalue()
