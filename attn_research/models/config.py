"""The settings of a model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from attn_research.errors import UserError
from attn_research.layers import (
    Automatic,
    Bidirectional,
    BlockConfig,
    Causal,
    CuDNN,
    Kernel,
    Mask,
    Plain,
    Positions,
    Rotary,
    Sinusoidal,
    Splash,
)

MAX_LAYERS = 1000
KERNEL_SLOTS = ("encoder_kernel", "decoder_kernel", "cross_kernel")
_NEED_AN_ENCODER = ("encoder_mask", "encoder_kernel", "cross_kernel")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(BlockConfig):
    """The defaults are the paper's base model."""

    layers: int = 6
    decoder_only: bool = False
    positions: Positions = Sinusoidal()
    encoder_mask: Mask = Bidirectional()
    decoder_mask: Mask = Causal()  # applied on top of the causal mask, never instead of it
    encoder_kernel: Kernel = Automatic()
    decoder_kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    scale_embeddings: bool = True
    tie_output: bool = True
    logit_scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.layers <= MAX_LAYERS:
            raise ValueError(f"layers must be from 1 to {MAX_LAYERS}, not {self.layers}")
        if self.logit_scale <= 0:
            raise ValueError(f"logit_scale must be above 0, not {self.logit_scale}")
        if isinstance(self.positions, Rotary) and self.d_k % 2:
            raise ValueError(f"d_k must be even for rotary positions, not {self.d_k}")
        for name in _NEED_AN_ENCODER:
            if self.decoder_only and getattr(self, name) != getattr(ModelConfig, name):
                raise ValueError(f"{name} has no effect on a decoder-only model")


def slots_for(variant: object, config: ModelConfig) -> list[str]:
    """The fields of this model that the variant fits."""
    slots = {Kernel: KERNEL_SLOTS, Positions: ["positions"], Mask: ["encoder_mask", "decoder_mask"]}
    for kind, names in slots.items():
        if isinstance(variant, kind):
            return [n for n in names if not (config.decoder_only and n in _NEED_AN_ENCODER)]
    raise UserError(f"{variant!r} is not an instance of Kernel, Positions or Mask")


def for_any_device(config: ModelConfig) -> ModelConfig:
    """The same function and parameters, without the kernels that need an accelerator."""
    slots = (slot for slot in KERNEL_SLOTS if type(getattr(config, slot)) in (Splash, CuDNN))
    changes: dict[str, Any] = dict.fromkeys(slots, Plain())
    return dataclasses.replace(config, **changes)
