"""What a trial does only when it is asked to: read a text many times, or train for days."""

from collections.abc import Sequence

import jax

from attn_research.core.errors import require
from attn_research.sweeps.executors import Executor
from attn_research.sweeps.folder import SweepFolder
from attn_research.sweeps.groups import UNLISTED_PEAK
from attn_research.sweeps.jobs import with_short_run
from attn_research.sweeps.pace import CORE_FLOPS
from attn_research.training.peaks import peak_flops
from attn_research.trial import search
from attn_research.trial.intervals import look_from

ASK_PAST_HOURS = 24
_SHARE_OF_PEAK = 0.3  # that training is taken to reach on an accelerator


def check_passes(folder: SweepFolder) -> None:
    """What a folder has begun was asked for then, or is from a release that had no limit."""
    if (limit := folder.trial.max_passes) is None:
        return
    configs = {row: folder.configs[row] for row in folder.selection.runs}
    found = {
        row: x.task.passes(x, folder.dataset(x))
        for row, x in configs.items()
        if x.task.limits_passes
    }
    begun = [count for row, count in found.items() if folder.runs_of(row)]
    for row, count in found.items():
        require(
            count <= max([limit, *(1.05 * each for each in begun)]),
            f"row {row}{folder.at_size} would read its training text {count:,.1f} times, and past "
            f"{limit:g} a verdict is mostly about overfitting. Give it more text or fewer "
            f"train.steps, or ask for it with --max-passes {int(count) + 1} (in Python, "
            f"max_passes={int(count) + 1})",
        )


def great_cost(folders: Sequence[SweepFolder], executor: Executor, shards: int) -> str | None:
    """In words, if it is past the limit."""
    grouping, flops = executor.grouping, sum(map(_least_flops_left, folders)) / shards
    devices = grouping.devices if jax.default_backend() == "cpu" else jax.device_count()
    accelerators = devices * (peak_flops(grouping.device_kind) or UNLISTED_PEAK)
    speed = executor.cores * CORE_FLOPS if executor.cores else _SHARE_OF_PEAK * accelerators
    if (hours := flops / speed / 3600) <= ASK_PAST_HOURS:
        return None
    where = "this CPU" if executor.cores else grouping.device_kind or "one accelerator"
    return f"this is at least {flops:.1e} FLOPs, or roughly {hours:,.0f} hours on {where}"


def _least_flops_left(folder: SweepFolder) -> float:
    """Of the rows as they are declared, since matching their time is itself some work."""
    trial, flops = folder.trial, 0.0
    for row, seeds in folder.selection.runs.items():
        runs = min(trial.max_seeds, look_from(len(seeds))) if trial.max_seeds else len(seeds)
        runs = 1 if trial.screen else runs + search.FEWEST_RUNS * trial.tune
        left = runs - folder.finished_runs(row)
        config = folder.declared[row]
        each = with_short_run(config.task.cost(config, folder.dataset(config)).flops, config)
        flops += max(0, left) * each
    return flops
