"""A config at another size: about so many times the layers' parameters, and the tokens."""

import math
import operator
from typing import Any

from attn_research.core.errors import UserError
from attn_research.core.specs import override
from attn_research.runs.config import RunConfig
from attn_research.runs.scales import SCALES
from attn_research.sweeps.sizing import SCALED
from attn_research.sweeps.tuning import at_rate

# Each grows as the size to this power.
_DEPTH, _HEAD, _CONTEXT, _BATCH, _RATE = 1 / 4, 5 / 16, 1 / 2, 2 / 3, -1 / 3


def resized(config: RunConfig, size: float, scale: str = "") -> RunConfig:
    """`proxy` grows as large models do. Any other scale keeps its depth and its heads."""
    if size == 1:
        return config
    try:
        return _grown(config, size) if scale == "proxy" else _widened(config, size)
    except UserError as error:
        raise UserError(f"at size {size:g}: {error}") from None


def _nearest(value: float, multiple: int) -> int:
    return multiple * max(1, round(value / multiple))


def _longer(config: RunConfig, factor: float) -> dict[str, Any]:
    steps = {path: operator.attrgetter(path)(config) for path in SCALED}
    return {path: math.ceil(count * factor) for path, count in steps.items() if count is not None}


def _widened(config: RunConfig, size: float) -> RunConfig:
    """Widths grow by √size, to the nearest eighth, and the steps by size."""
    factor, names = round(8 * math.sqrt(size)) / 8, ("d_model", "d_ff", "d_k", "d_v")
    widths = {f"model.{x}": _nearest(getattr(config.model, x) * factor, 2) for x in names}
    return override(config, widths | _longer(config, size))


def _grown(config: RunConfig, size: float) -> RunConfig:
    """The number of heads makes up the size, once the depth and a head's width are rounded.

    Every row is multiplied by the same factors, so it keeps its proportions to the base.
    """
    base, model = SCALES["proxy"], config.model
    depth = _nearest(base.model.layers * size**_DEPTH, 1) / base.model.layers
    head = _nearest(base.model.d_k * size**_HEAD, 2 if size < 16 else 8) / base.model.d_k
    heads = _nearest(base.model.heads * math.sqrt(size / depth) / head, 2) / base.model.heads
    width = heads * head
    changes: dict[str, Any] = {
        "model.layers": _nearest(model.layers * depth, 1),
        "model.heads": _nearest(model.heads * heads, 1),
        "model.d_k": _nearest(model.d_k * head, 2),
        "model.d_v": _nearest(model.d_v * head, 1),
        "model.d_model": _nearest(model.d_model * width, 1),
        "model.d_ff": _nearest(model.d_ff * width, 1),
    }
    if (model.kv_heads or 1) > 1:  # one stays one, and groups keep their size where they can
        most = _nearest((model.kv_heads or 1) * heads, 1)
        divisors = (n for n in range(1, most + 1) if changes["model.heads"] % n == 0)
        changes["model.kv_heads"] = max(divisors)
    row = 1
    if (context := getattr(config.task, "context", None)) is not None:
        row = changes["task.context"] = _nearest(
            context * 2 ** round(_CONTEXT * math.log2(size)), 1
        )
    batch = changes["train.batch_tokens"] = _nearest(config.train.batch_tokens * size**_BATCH, row)
    grown = override(config, changes | _longer(config, size * config.train.batch_tokens / batch))
    return at_rate(grown, float(f"{config.optimizer.peak(model.d_model) * size**_RATE:.3g}"))
