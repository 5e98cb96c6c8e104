"""Table 2: base and big on both language pairs, with averaged checkpoints, on the test set."""

from attn_research import SCALES, Row, Sweep, override, times

BIG = {
    "model.d_model": times(2),
    "model.d_ff": times(2),
    "model.heads": times(2),
    "train.average_last": 20,
}
# Ten minutes of the big model's steps are 600, a fifth of a percent of its run.
LONGER = {"train.steps": times(3), "train.average_every": 600}
FRENCH = {"data.pair": "en-fr"}
WORD_PIECES = {"data.vocab_size": 32_000}

sweep = Sweep(
    title="Table 2: base and big on the test set",
    published_on="WMT14 (newstest2014, paper-style BLEU)",
    base={
        scale: override(SCALES[scale], {"train.average_last": 5, "score_test": True})
        for scale in ("paper", "small")
    },
    rows={
        "base": Row({}, published={"BLEU": 27.3}),
        "big": Row(
            BIG | {"model.dropout": 0.3}, at_scale={"paper": LONGER}, published={"BLEU": 28.4}
        ),
        "base-en-fr": Row(FRENCH, at_scale={"paper": WORD_PIECES}, published={"BLEU": 38.1}),
        "big-en-fr": Row(
            BIG | FRENCH, at_scale={"paper": LONGER | WORD_PIECES}, published={"BLEU": 41.8}
        ),
    },
)
