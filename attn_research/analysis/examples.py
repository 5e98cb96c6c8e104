"""Every head's attention on one example of arrays, and where an image's class token looks."""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib.figure import Figure

from attn_research.analysis.inspection import MAX_TOKENS, Inspection, by_layer, capture_attention
from attn_research.analysis.view import chosen_heads
from attn_research.arrays.encoding import ArrayBatch
from attn_research.arrays.model import ArrayModel
from attn_research.core import figures
from attn_research.core.errors import require
from attn_research.training.mesh import products_in

CLASS_TOKEN = "[class]"


def inspect_example(
    model: ArrayModel, inputs: ArrayLike, *, name: str = "", **others: ArrayLike
) -> Inspection:
    """Every head's attention on one example.

    Args:
        model: From `load_run`, of a run on arrays.
        inputs: One example's, with no axis for the examples.
        name: Its title in a view.
        **others: Its `lengths`, `positions`, `mask` and the like, if the data had them.

    Examples:
        >>> def show(image):
        ...     View(inspect_example(load_run("runs/images"), image)).save("image.html")
    """
    batch = model.batch(
        np.asarray(inputs)[None], **{x: np.asarray(y)[None] for x, y in others.items()}
    )
    length, config = batch.inputs.shape[1], model.network.config
    require(
        length <= MAX_TOKENS, f"the example has {length} positions; inspection takes {MAX_TOKENS}"
    )

    @jax.jit
    def weights(params: dict, batch: ArrayBatch) -> dict[str, jax.Array]:
        with products_in(model.network.dtype), capture_attention() as found:
            model.network.apply({"params": params}, batch.inputs, batch.places)
        return found

    shown = batch.inputs if model.data.symbols else batch.places.positions
    labels = [CLASS_TOKEN] * (model.task.readout == "class_token") + list(map(str, shown[0]))
    kind = "decoder" if config.decoder_only else "encoder"
    paths = [f"{kind}/blocks_{n}/self_attention/" for n in range(config.layers)]
    maps = by_layer(jax.device_get(weights(model.params, batch)), paths, (len(labels),) * 2)
    real = len(labels) - int((batch.places.segments == 0).sum())
    words = {kind: labels[:real]}
    return Inspection(name, {kind: maps[..., :real, :real]}, words, words)


def class_token_figure(
    image: np.ndarray, seen: Sequence[Inspection], layer: int, head: int | None
) -> Figure:
    """The image, and for each model the class token's weights on its patches."""
    with figures.styled():
        figure = Figure(figsize=(0.6 + 2.4 * (1 + len(seen)), 2.8))
        first, *panels = figure.subplots(1, 1 + len(seen))
        first.imshow(image if image.ndim == 2 else image.mean(-1), "Greys")
        first.set_title("the image")
        maps = [chosen_heads(x.weights["encoder"][layer], head)[0, 1:] for x in seen]
        for axes, each, weights in zip(panels, seen, maps, strict=True):
            grid = weights.reshape(round(len(weights) ** 0.5), -1)
            most = np.nanmax(np.concatenate(maps), initial=0)
            drawn = axes.imshow(grid, "Blues", vmin=0, vmax=most)
            axes.set_title(each.name)
        for axes in first, *panels:
            axes.set(xticks=[], yticks=[])
        which = "mean of the heads" if head is None else f"head {head}"
        figure.suptitle(f"Where the class token looks: layer {layer}, {which}", fontsize=10)
        figure.colorbar(drawn, ax=panels, shrink=0.8, label="weight")
    return figure
