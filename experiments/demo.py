"""Table 3's four questions on a synthetic corpus, with runs long enough to learn its grammar."""

from attn_research import SCALES, Sweep, override, times
from attn_research.layers import Learned

sweep = Sweep(
    title="Heads, d_k, dropout and positions, on a synthetic corpus",
    base=override(SCALES["demo"], {"model.layers": 2, "train.steps": 1000}),
    seeds=4,
    rows={
        "one-head": {"model.heads": 1, "model.d_k": times(8), "model.d_v": times(8)},
        "small-d_k": {"model.d_k": times(1 / 4)},
        "no-dropout": {"model.dropout": 0.0},
        "learned": {"model.positions": Learned()},
    },
)
