"""Changes since 2017 that today's language models use. `attn compare ROW` tries one."""

from attn_research import SCALES, Sweep
from attn_research.layers import Rotary

sweep = Sweep(
    title="Changes since 2017",
    base={"mini": SCALES["mini"], **SCALES},
    rows={
        "swiglu": {"model.activation": "silu", "model.gated": True},  # Shazeer 2020
        "rotary": {"model.positions": Rotary()},  # Su et al. 2021
        "pre-norm": {"model.pre_norm": True},  # Xiong et al. 2020
        "rms-norm": {"model.norm": "rms"},  # Zhang and Sennrich 2019
    },
)
