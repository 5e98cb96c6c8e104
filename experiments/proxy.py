"""The checks of the scale `proxy`: the built-in changes, its own settings, and its misses."""

from typing import Any

from attn_research import SCALES, Row, Sweep, times
from attn_research.parts.catalogue import CATALOGUE
from attn_research.sweeps.opposed import joined_rows, with_opposites

base = SCALES["proxy"]
names = [name for name in CATALOGUE if name != "llama"]  # here that is `no-biases`


def batches(factor: float) -> dict[str, object]:
    """With the same tokens, and the rate that Adam's square-root rule gives."""
    steps = dict.fromkeys(("train.steps", "optimizer.warmup_steps"), times(1 / factor))
    return steps | {"train.batch_tokens": times(factor), "optimizer.rate_scale": factor**0.5}


SETTINGS: dict[str, Any] = {
    "half-batch": batches(0.5),
    "double-batch": batches(2),
    "linear-decay": {"optimizer.cooldown": 0.97},
    "beta1-0.8": {"optimizer.beta1": 0.8},
    "beta2-0.97": {"optimizer.beta2": 0.97},
    "usual-embeddings": {"model.initialisation.embeddings": 1.0},
    "no-clipping": {"optimizer.clip_norm": None},
}


def on_another_base(change: str, name: str, settings: dict[str, Any]) -> dict[str, Row]:
    row = Row(CATALOGUE[change] | settings, against=name)
    return {name: Row(settings, judged=False), f"{change}+{name}": row}


# Each takes away a suspected cause of a disagreement with large studies.
MISSES = {
    "moe+32-experts": Row(CATALOGUE["moe"] | {"model.feed_forward.count": 32}, match="flops"),
    **on_another_base("delta-net-hybrid", "context-256", {"task.context": 256}),
    **on_another_base("kv-conv", "context-256", {"task.context": 256}),
    **on_another_base("qk-norm", "2-heads", {"model.heads": 2, "model.d_k": 32, "model.d_v": 32}),
    "soap+double-rate": Row(CATALOGUE["soap"] | {"optimizer.rate_scale": 2.0}),
    **on_another_base("value-residual", "8-layers", {"model.layers": 8}),
    **on_another_base("no-biases", "width-128", {"model.d_model": 128}),
}

sweep = Sweep(
    title="The default scale, at its own rate",
    base={"proxy": base},
    rows=joined_rows(with_opposites(x, CATALOGUE[x], [x], base) for x in names) | SETTINGS | MISSES,
)
