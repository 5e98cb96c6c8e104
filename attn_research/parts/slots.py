"""Where in a run's config a part belongs."""

from typing import Any

from attn_research.core.errors import UserError
from attn_research.layers import Kernel, Mask, Positions
from attn_research.layers.changes import AttentionChange
from attn_research.layers.loss import Loss
from attn_research.layers.model_config import (
    ExtraHead,
    Initialisation,
    ModelConfig,
    Output,
    WholeModel,
    beside_a_whole_model,
)
from attn_research.layers.slots import FFN, Mixer, Normaliser, Stacking, Wiring
from attn_research.training.optimizer import Optimizer

_SLOTS = {
    Mixer: "model.mixer",
    FFN: "model.feed_forward",
    Normaliser: "model.normaliser",
    Wiring: "model.wiring",
    Stacking: "model.stacking",
    Positions: "model.positions",
    Output: "model.output",
    Initialisation: "model.initialisation",
    Loss: "train.loss",
    Optimizer: "optimizer.method",
}


def changes_for(part: object, model: ModelConfig) -> dict[str, Any]:
    """The row that puts a part in every slot that it fits."""
    if isinstance(part, Kernel):
        return {f"model.{slot}": part for slot in model.kernel_slots()}
    if isinstance(part, Mask):
        return {f"model.{stack}_mask": part for stack in model.depths}
    if isinstance(part, AttentionChange):
        return {"model.attention": (*model.attention, part)}
    if isinstance(part, ExtraHead):
        return {"model.extra_heads": (*model.extra_heads, part)}
    if isinstance(part, WholeModel):
        return {f"model.{x}": y for x, y in (beside_a_whole_model() | {"whole": part}).items()}
    for kind, path in _SLOTS.items():
        if isinstance(part, kind):
            return {path: part}
    kinds = ", ".join(
        kind.__name__ for kind in (Kernel, Mask, AttentionChange, ExtraHead, WholeModel, *_SLOTS)
    )
    raise UserError(f"{part!r} is not an instance of a part ({kinds})")
