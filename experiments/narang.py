"""The changes that Narang et al. 2021 tried, from their baseline: pre-norm with T5's bias."""

from attn_research import SCALES, Row, Sweep, override, parts, times
from attn_research.layers import RelativeBuckets


def row(loss: float, **changes: object) -> Row:
    return Row({f"model.{name}": x for name, x in changes.items()}, published={"loss": loss})


sweep = Sweep(
    title="Do Transformer modifications transfer?",
    published_on="C4 (span filling, 220M parameters, one set of hyperparameters)",
    base=override(SCALES["mini"], {"model.pre_norm": True, "model.positions": RelativeBuckets()}),
    rows={
        "base": row(1.838),
        "gelu": row(1.838, activation="gelu"),
        "geglu": row(1.792, activation="gelu_tanh", gated=True),
        "swiglu": row(1.789, activation="silu", gated=True),
        "rms-norm": row(1.821, norm="rms"),
        "rezero": row(1.939, pre_norm=False, wiring=parts.ReZero()),
        "untied": row(1.834, tie_output=False),
        # As theirs, it has the base's FLOPs and more parameters. Theirs takes one expert a token.
        "moe": row(1.758, feed_forward=parts.Experts(), d_ff=times(1 / 2)),
    },
)
