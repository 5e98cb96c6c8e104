"""Table 4: constituency parsing. Give a folder of Penn-format trees with --data.

The paper chose its dropout and learning rate on the dev set and does not give them; those here
are the base model's, and are rows to tune.
"""

from attn_research import SCALES, Parsing, Sweep, override

PARSING = {"task": Parsing(), "decode.alpha": 0.3, "decode.extra_length": 300}
PAPER = {
    "model.layers": 4,
    "model.d_model": 1024,
    "model.d_k": 128,
    "model.d_v": 128,
    "data.vocab_size": 16_000,
    "decode.beam": 21,
    "score_test": True,
}
SMALL = {
    "model.layers": 2,
    "model.heads": 4,
    "model.d_k": 32,
    "model.d_v": 32,
    "model.d_ff": 256,
    "data.max_length": 160,
    "decode.beam": 1,
    "optimizer.warmup_steps": 800,
    "train.batch_tokens": 1500,
    "train.steps": 5000,
}

sweep = Sweep(
    title="Table 4: constituency parsing",
    base={
        "small": override(SCALES["small"], PARSING | SMALL),
        "paper": override(SCALES["paper"], PARSING | PAPER),
    },
    rows={
        "dropout-0.2": {"model.dropout": 0.2},
        "attention-dropout": {"model.attention_dropout": 0.1},
        "half-rate": {"optimizer.rate_scale": 0.5},
    },
)
