"""The checks of the scale `proxy`: the changes that it was designed on, and its own settings."""

from typing import Any

from attn_research import SCALES, Sweep, times
from attn_research.parts.catalogue import CATALOGUE
from attn_research.report.published import PUBLISHED
from attn_research.sweeps.opposed import joined_rows, with_opposites

base = SCALES["proxy"]
names = [name for name, found in PUBLISHED.items() if found.half == "choose"]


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
    "no-clipping": {"optimizer.clip_norm": None},
}

sweep = Sweep(
    title="The default scale, at its own rate",
    base={"proxy": base},
    rows=joined_rows(with_opposites(x, CATALOGUE[x], [x], base) for x in names) | SETTINGS,
)
