"""Every head's attention on one text."""

from dataclasses import dataclass

import jax
import numpy as np

from attn_research.analysis.capture import capture_attention
from attn_research.analysis.reading import teacher_forced
from attn_research.analysis.view import AttentionMaps, View
from attn_research.devices.layout import products_in
from attn_research.errors import require
from attn_research.inference.text_model import TextModel
from attn_research.models.params import Params
from attn_research.models.tokens import Batch

MAX_TOKENS = 256
_KINDS = {
    "cross": ("decoder", "cross_attention"),
    "encoder": ("encoder", "self_attention"),
    "decoder": ("decoder", "self_attention"),
}


@dataclass(frozen=True)
class Inspection(AttentionMaps):
    """A notebook shows it as a `View`."""

    def _repr_html_(self) -> str:
        return View(self)._repr_html_()


def inspect(
    model: TextModel, text: str, *, output: str | None = None, name: str = ""
) -> Inspection:
    """A translation model reads `output`, or by default its own translation."""
    count = len(model.encode([text])[0])
    require(count <= MAX_TOKENS, f"the text has {count} tokens; inspection takes {MAX_TOKENS}")
    batch = teacher_forced(model, [text], None if output is None else [output])

    def attention(params: Params, batch: Batch) -> dict[str, jax.Array]:
        with products_in(model.model.dtype), capture_attention() as found:
            model.model.apply({"params": params}, batch.target, batch.source, method="features")
        return found

    found, layers = (
        jax.device_get(jax.jit(attention)(model.params, batch)),
        model.model.config.layers,
    )
    weights = {
        kind: np.stack([found[f"{stack}/blocks_{n}/{module}"][0] for n in range(layers)])
        for kind, (stack, module) in _KINDS.items()
        if f"{stack}/blocks_0/{module}" in found
    }
    pieces = model.vocabulary.pieces
    source = [] if batch.source is None else pieces(batch.source.ids[0].tolist())
    read = pieces(batch.target.ids[0].tolist())
    written = pieces(batch.labels[0].tolist()) if model.translates else read
    queries = {kind: source if kind == "encoder" else written for kind in weights}
    return Inspection(
        name, weights, queries, {k: read if k == "decoder" else source for k in weights}
    )
