"""What the runs here were declared as. Paths are relative to the folder of all stored runs."""

from attn_research import SCALES, Sweep, override, parts

SMALL = {
    "model.layers": 1,
    "model.d_model": 8,
    "model.d_ff": 12,
    "model.d_k": 4,
    "model.d_v": 4,
    "task.context": 16,
    "data.source": "format-1/text",
    "data.pair": "en-de",
    "data.vocab_size": 320,
    "optimizer.warmup_steps": 2,
    "optimizer.peak_rate": 0.05,
    "train.steps": 8,
    "train.batch_tokens": 128,
    "train.checkpoint_every": 4,
    "train.evaluate_every": 8,
    "train.log_every": 2,
}
FLAGS = {
    "model.pre_norm": True,
    "model.norm": "rms",
    "model.activation": "silu",
    "model.gated": True,
}

small = override(SCALES["mini"], SMALL)
muon = override(small, FLAGS | {"optimizer.method": parts.Muon(), "model.dropout": 0.2})
sweep = Sweep(
    title="Flags turned off",
    base=override(small, FLAGS),
    baseline="today",
    seeds=3,
    rows={
        "post-norm": {"model.pre_norm": False},
        "layer-norm": {"model.norm": "layer"},
        "relu": {"model.activation": "relu", "model.gated": False},
        "geglu": {"model.activation": "gelu"},
        "experts": {"model.feed_forward": parts.Experts(count=3)},
    },
)
