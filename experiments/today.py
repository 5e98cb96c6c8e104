"""Today's usual block and optimiser, with each ingredient left out in turn.

`modern` has each of them added alone to the paper's block.
"""

from attn_research import SCALES, Sweep, override, parts
from attn_research.layers import Rotary, Sinusoidal

ingredients: dict[str, dict[str, object]] = {
    "pre-norm": {"model.pre_norm": True},
    "rms-norm": {"model.norm": "rms"},
    "swiglu": {"model.activation": "silu", "model.gated": True},
    "rotary": {"model.positions": Rotary()},
    "no-biases": {"model.biases": False},
    "muon": {"optimizer.method": parts.Muon()},
}
left_out: dict[str, dict[str, object]] = {
    "pre-norm": {"model.pre_norm": False},
    "rms-norm": {"model.norm": "layer"},
    "swiglu": {"model.activation": "relu", "model.gated": False},
    "rotary": {"model.positions": Sinusoidal()},
    "no-biases": {"model.biases": True},
    "muon": {"optimizer.method": None},
}
today = {path: value for changes in ingredients.values() for path, value in changes.items()}
paper = {path: value for changes in left_out.values() for path, value in changes.items()}

sweep = Sweep(
    title="From 2017 to today",
    base=override(SCALES["mini"], today | {"model.d_ff": 176}),  # for the parameters of `mini`
    baseline="today",
    rows={
        "2017": paper | {"model.d_ff": SCALES["mini"].model.d_ff},
        **{f"without {name}": changes for name, changes in left_out.items()},
    },
)
