"""The changes that Narang et al. 2021 tried, from their baseline: pre-norm with T5's bias."""

from attn_research import SCALES, Row, Sweep, override, times
from attn_research.parts.catalogue import CATALOGUE

LOSSES = {
    "gelu": 1.838,
    "geglu": 1.792,
    "swiglu": 1.789,
    "rms-norm": 1.821,
    "rezero": 1.939,
    "untied": 1.834,
}

sweep = Sweep(
    title="Do Transformer modifications transfer?",
    published_on="C4 (span filling, 220M parameters, one set of hyperparameters)",
    base=override(SCALES["mini"], CATALOGUE["pre-norm"] | CATALOGUE["t5-bias"]),
    rows={
        "base": Row({}, published={"loss": 1.838}),
        **{name: Row(CATALOGUE[name], published={"loss": loss}) for name, loss in LOSSES.items()},
        # As theirs, it has the base's FLOPs and more parameters.
        "moe": Row(CATALOGUE["moe"] | {"model.d_ff": times(1 / 2)}, published={"loss": 1.785}),
    },
)
