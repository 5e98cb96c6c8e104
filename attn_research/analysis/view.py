"""Inspections side by side, as an interactive page or a figure."""

import html
import os
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from attn_research.core import figures
from attn_research.core.errors import require, unknown
from attn_research.core.files import local_path, write_atomically

Heads = Float[np.ndarray, "_ queries keys"]
FORMATS = (".html", ".png", ".svg", ".pdf")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("attn_research.analysis", "."), autoescape=True
)


@dataclass(frozen=True)
class AttentionMaps:
    """By kind: "cross", "encoder" or "decoder". A translator's query is the token it writes.

    The weights are NaN for a layer, or a head, that has none.
    """

    name: str
    weights: dict[str, Float[np.ndarray, "layers heads queries keys"]]
    queries: dict[str, list[str]]
    keys: dict[str, list[str]]


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise unknown("kind of file", path.suffix, FORMATS)


class View:
    """Inspections side by side. A notebook shows it as a page on which to choose the head.

    Args:
        *inspections: From `inspect`.
        kind: What to show first: "cross", "encoder" or "decoder". By default, the first of these
            that all have.
        layer: From 0. By default, the last that has attention weights.
        head: From 0. By default, the heads' mean.

    Examples:
        >>> words = {"decoder": ["a", "b"]}
        >>> seen = Inspection("mine", {"decoder": np.eye(2)[None, None]}, words, words)
        >>> View(seen, layer=0, head=0).save("attention.html")
    """

    def __init__(
        self,
        *inspections: AttentionMaps,
        kind: str | None = None,
        layer: int | None = None,
        head: int | None = None,
    ) -> None:
        require(bool(inspections), "there is nothing to view")
        shared = [k for k in inspections[0].weights if all(k in x.weights for x in inspections)]
        if kind is not None and kind not in shared:
            raise unknown("kind of attention", kind, shared)
        self._inspections, self._kind, self._head = inspections, kind or shared[0], head
        stacks = [x.weights[self._kind] for x in inspections]
        layers = min(map(len, stacks))
        heads = max(x.shape[1] for x in stacks)
        having = [n for n in range(layers) if not all(np.isnan(x[n]).all() for x in stacks)]
        require(bool(having), f"no layer has {self._kind} attention weights to show")
        self.layer = having[-1] if layer is None else layer
        require(0 <= self.layer < layers, f"layer must be from 0 to {layers - 1}, not {layer}")
        require(self.layer in having, f"layer {layer} has no attention weights; {having} have")
        require(0 <= (head or 0) < heads, f"head must be from 0 to {heads - 1}, not {head}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """An .html page, or a .png, .svg or .pdf figure."""
        check_format(target := local_path(path))
        kind = target.suffix.lower()[1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(
            target, self._page() if kind == "html" else figures.encode(self.figure(), kind)
        )

    def figure(self) -> Figure:
        """The chosen kind, layer and head as a Matplotlib figure."""
        kind, layer, head = self._kind, self.layer, self._head
        maps = [chosen_heads(x.weights[kind][layer], head) for x in self._inspections]
        widths = [1.3 + 0.2 * each.shape[1] for each in maps]
        # A kernel of your own may give weights below 0 or above 1.
        low = min(np.nanmin(x, initial=0) for x in maps)
        high = max(np.nanmax(x, initial=1) for x in maps)
        with figures.styled():
            figure = Figure(figsize=(0.9 + sum(widths), 1.5 + 0.2 * max(map(len, maps))))
            panels = figure.subplots(1, len(maps), squeeze=False, width_ratios=widths)[0]
            for axes, shown, weights in zip(panels, self._inspections, maps, strict=True):
                image = axes.imshow(weights, "Blues", vmin=low, vmax=high, interpolation="none")
                if np.isnan(weights).all():
                    axes.text(0.5, 0.5, "no weights", ha="center", transform=axes.transAxes)
                keys, queries = (_labels(x[kind]) for x in (shown.keys, shown.queries))
                axes.set_xticks(range(len(keys)), keys, rotation=90)
                axes.set_yticks(range(len(queries)), queries)
                axes.tick_params(length=0)
                axes.spines[:].set(visible=True, color="#D1D5DB")
                axes.set_title(shown.name)
            which = "mean of the heads" if head is None else f"head {head}"
            figure.suptitle(f"{kind.capitalize()} attention, layer {layer}, {which}", fontsize=10)
            figure.colorbar(image, ax=panels, shrink=0.6, label="weight")
        return figure

    def _page(self) -> str:
        models = [
            {
                "name": x.name,
                "kinds": {
                    kind: {
                        "queries": _labels(x.queries[kind]),
                        "keys": _labels(x.keys[kind]),
                        "thousandths": [
                            np.rint(1000 * _real(layer)).astype(int).tolist() for layer in weights
                        ],
                    }
                    for kind, weights in x.weights.items()
                },
            }
            for x in self._inspections
        ]
        start = {"kind": self._kind, "layer": self.layer, "head": self._head}
        return _TEMPLATES.get_template("view.html").render(models=models, start=start)

    def _repr_html_(self) -> str:
        rows = max(len(labels) for x in self._inspections for labels in x.queries.values())
        style = f"width:100%;height:{min(900, 260 + 22 * rows)}px;border:0"
        return f'<iframe srcdoc="{html.escape(self._page())}" style="{style}"></iframe>'


def _real(layer: Heads) -> Heads:
    """Without the NaN that stands for the heads that a layer lacks, which come last."""
    return layer[~np.isnan(layer).all((1, 2))]


def chosen_heads(layer: Heads, head: int | None) -> Float[np.ndarray, "queries keys"]:
    heads = _real(layer) if head is None else _real(layer)[head : head + 1]
    return heads.mean(0) if len(heads) else np.full(layer.shape[1:], np.nan)


def _labels(pieces: list[str]) -> list[str]:
    """A hyphen marks a piece that continues a word."""
    by_word = sum(piece.startswith("▁") and len(piece) > 1 for piece in pieces) > 0
    return [
        f"-{piece}" if by_word and n and piece[:1].isalnum() else piece.removeprefix("▁") or "␣"
        for n, piece in enumerate(pieces)
    ]
