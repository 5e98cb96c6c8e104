"""Today's usual block and optimiser, with each ingredient left out in turn.

`modern` has each of them added alone to the paper's block.
"""

from attn_research import SCALES, Sweep, override
from attn_research.layers import Sinusoidal
from attn_research.parts.catalogue import CATALOGUE

left_out: dict[str, dict[str, object]] = {  # None is the paper's part
    "pre-norm": {"model.wiring": None},
    "rms-norm": {"model.normaliser": None},
    "swiglu": {"model.feed_forward": None},
    "rotary": {"model.positions": Sinusoidal()},
    "no-biases": {"model.biases": True},
    "muon": {"optimizer.method": None},
}
today = {path: value for name in left_out for path, value in CATALOGUE[name].items()}
paper = {path: value for changes in left_out.values() for path, value in changes.items()}
base = override(SCALES["mini"], today | {"model.d_ff": 176})  # for the parameters of `mini`

sweep = Sweep(
    title="From 2017 to today",
    base=base,
    baseline="today",
    rows={
        "2017": paper | {"model.d_ff": SCALES["mini"].model.d_ff},
        **{f"without {name}": changes for name, changes in left_out.items()},
    },
)
