"""Inspections side by side, as an interactive page or a figure."""

import html
import os
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from attn_research import figures
from attn_research.errors import require, unknown
from attn_research.files import local_path, write_atomically

FORMATS = (".html", ".png", ".svg", ".pdf")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("attn_research.analysis", "."), autoescape=True
)


@dataclass(frozen=True)
class AttentionMaps:
    """By kind: "cross", "encoder" or "decoder". A translator's query is the token it writes."""

    name: str
    weights: dict[str, Float[np.ndarray, "layers heads queries keys"]]
    queries: dict[str, list[str]]
    keys: dict[str, list[str]]


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise unknown("kind of file", path.suffix, FORMATS)


class View:
    """Shows `kind`, `layer` and `head` first: by default cross, the last, and the heads' mean."""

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
        layers, heads = np.min([x.weights[self._kind].shape[:2] for x in inspections], axis=0)
        self._layer = int(layers) - 1 if layer is None else layer
        require(0 <= self._layer < layers, f"layer must be from 0 to {layers - 1}, not {layer}")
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
        kind, layer, head = self._kind, self._layer, self._head
        maps = [x.weights[kind][layer] for x in self._inspections]
        widths = [1.3 + 0.2 * each.shape[2] for each in maps]
        with figures.styled():
            figure = Figure(figsize=(0.9 + sum(widths), 1.5 + 0.2 * max(x.shape[1] for x in maps)))
            panels = figure.subplots(1, len(maps), squeeze=False, width_ratios=widths)[0]
            for axes, shown, weights in zip(panels, self._inspections, maps, strict=True):
                chosen = weights.mean(0) if head is None else weights[head]
                image = axes.imshow(chosen, cmap="Blues", vmin=0, vmax=1, interpolation="none")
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
                        "thousandths": np.rint(1000 * weights).astype(int).tolist(),
                    }
                    for kind, weights in x.weights.items()
                },
            }
            for x in self._inspections
        ]
        start = {"kind": self._kind, "layer": self._layer, "head": self._head}
        return _TEMPLATES.get_template("view.html").render(models=models, start=start)

    def _repr_html_(self) -> str:
        rows = max(len(labels) for x in self._inspections for labels in x.queries.values())
        style = f"width:100%;height:{min(900, 260 + 22 * rows)}px;border:0"
        return f'<iframe srcdoc="{html.escape(self._page())}" style="{style}"></iframe>'


def _labels(pieces: list[str]) -> list[str]:
    """A hyphen marks a piece that continues a word."""
    by_word = sum(piece.startswith("▁") and len(piece) > 1 for piece in pieces) > 0
    return [
        f"-{piece}" if by_word and n and piece[:1].isalnum() else piece.removeprefix("▁") or "␣"
        for n, piece in enumerate(pieces)
    ]
