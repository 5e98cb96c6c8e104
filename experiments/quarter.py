"""The changes that large studies have measured, at a quarter of the default scale's size."""

from attn_research import SCALES, Sweep, load_sweep
from attn_research.sweeps.ladder import resized

sweep = Sweep(
    title="A quarter of the default scale, at its own rate",
    base={"quarter": resized(SCALES["proxy"], 0.25, "proxy")},
    rows=load_sweep("published").rows,
)
