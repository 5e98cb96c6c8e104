"""Changes that came after the paper."""

from attn_research import Sweep, times
from attn_research.layers import (
    ALiBi,
    Discount,
    Learned,
    NoPositions,
    RelativeBuckets,
    Rotary,
    Window,
)

sweep = Sweep(
    title="Beyond Table 3",
    rows={
        "pre-norm": {"model.pre_norm": True},
        "P-none": {"model.positions": NoPositions()},
        "P-learned": {"model.positions": Learned()},
        "P-rotary": {"model.positions": Rotary()},
        "P-alibi": {"model.positions": ALiBi()},
        "P-buckets": {"model.positions": RelativeBuckets()},
        "P-discount": {"model.positions": Discount(0.9)},
        "window": {"model.encoder_mask": Window(4), "model.decoder_mask": Window(4)},
        "scheduled-sampling": {"train.scheduled_sampling": 0.25},
        # Twice the depth, for nearly the parameters of an encoder and a decoder together.
        "decoder-only": {"model.decoder_only": True, "model.layers": times(2)},
    },
)
