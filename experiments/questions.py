"""Table 3's four questions: heads, d_k, dropout, and learned or sinusoidal positions."""

from attn_research import SCALES, Sweep, times
from attn_research.layers import Learned

sweep = Sweep(
    title="Heads, d_k, dropout and positions",
    base={"images": SCALES["images"]},
    seeds=3,
    rows={
        "one-head": {"model.heads": 1, "model.d_k": times(4), "model.d_v": times(4)},
        "small-d_k": {"model.d_k": times(1 / 4)},
        "dropout": {"model.dropout": 0.1},
        "learned": {"model.positions": Learned(17)},
    },
)
