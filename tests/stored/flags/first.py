"""The sweep in `first-sweep`, which the first release trained."""

from attn_research import SCALES, LanguageModelling, Sweep, override

SMALL = {
    "task": LanguageModelling(context=16),
    "model.decoder_only": True,
    "model.layers": 1,
    "model.d_model": 8,
    "model.d_ff": 12,
    "model.heads": 2,
    "model.d_k": 4,
    "model.d_v": 4,
    "model.pre_norm": True,
    "data.source": "format-1/text",
    "data.vocab_size": 320,
    "optimizer.warmup_steps": 20,
    "train.steps": 8,
    "train.batch_tokens": 128,
}

sweep = Sweep(
    base=override(SCALES["demo"], SMALL),
    seeds=3,
    rows={
        "post-norm": {"model.pre_norm": False},
        "swiglu+rms": {"model.activation": "silu", "model.gated": True, "model.norm": "rms"},
    },
)
