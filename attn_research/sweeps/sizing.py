"""The width and the steps that give a row as much as the baseline has."""

import operator
from collections.abc import Collection, Sequence

from attn_research.core.specs import override
from attn_research.runs.config import RunConfig
from attn_research.training.workload import Dataset

_SIZE_FIELDS = ("layers", "encoder_layers", "d_model", "d_ff")
SCALED = ("train.steps", "train.evaluate_every", "train.average_every", "optimizer.warmup_steps")
_TOLERANCE = 0.005  # the share by which a matched row may differ from the base
_STRIDE = 192  # of d_ff; a part may divide it among experts, or take two thirds of it


def _amount(config: RunConfig, dataset: Dataset | None, match: str) -> float:
    cost = config.task.cost(config, dataset)
    return cost.params if match == "params" else cost.flops / cost.units


def matched(
    row: RunConfig, base: RunConfig, match: str, datasets: Sequence[Dataset | None] = (None, None)
) -> RunConfig | None:
    """With the d_ff that gives it the base's parameters, or FLOPs a token; None if none does.

    A row that is close enough already, or whose change is its size, is left as it is.
    """
    have, wanted = map(_amount, (row, base), datasets, (match, match))
    resizes = any(getattr(row.model, name) != getattr(base.model, name) for name in _SIZE_FIELDS)
    if resizes or abs(have / wanted - 1) <= _TOLERANCE:
        return row
    wider = override(row, {"model.d_ff": row.model.d_ff + _STRIDE})
    each_unit = (_amount(wider, datasets[0], match) - have) / _STRIDE
    if each_unit <= 0:  # a feed-forward part that sets its own size
        return None
    exact = row.model.d_ff + (wanted - have) / each_unit
    for multiple in (64, 8, 1):  # round widths are faster, and divide over a mesh
        d_ff = multiple * round(exact / multiple)
        if d_ff >= 1 and (multiple == 1 or abs(d_ff - exact) * each_unit <= wanted * _TOLERANCE):
            return override(row, {"model.d_ff": d_ff})
    return None


def equal_steps(
    row: RunConfig, base: RunConfig, match: str, datasets: Sequence[Dataset | None] = (None, None)
) -> int:
    """The steps that give it the base's training FLOPs, or with "params" the base's tokens.

    Batches are whole rows, so another context can read more tokens at the same settings.
    """
    ours, theirs = (x.task.cost(x, data) for x, data in zip((row, base), datasets, strict=True))
    have, wanted = (x.flops if match == "flops" else x.units for x in (ours, theirs))
    other_batch = match == "params" and row.train.batch_tokens != base.train.batch_tokens
    if other_batch or not have or abs(have / wanted - 1) <= _TOLERANCE:
        return row.train.steps
    return max(1, round(row.train.steps * wanted / have))


def with_steps(config: RunConfig, steps: int, fixed: Collection[str] = ()) -> RunConfig:
    """The warm-up and the other counts of steps follow, but for the `fixed` paths."""
    counts = {path: operator.attrgetter(path)(config) for path in SCALED if path not in fixed}
    factor = steps / config.train.steps
    return override(config, {x: max(1, round(n * factor)) for x, n in counts.items() if n})
