"""What a sweep would cost, and what is left of it, without data."""

from pathlib import Path
from typing import Any

from attn_research.core.errors import require
from attn_research.core.specs.source import one_version
from attn_research.runs import identity
from attn_research.runs.record import FILE
from attn_research.runs.sweep_folder.layout import run_folder, size_folder
from attn_research.runs.sweep_folder.outline import FILE as SWEEP_FILE
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps.ladder import resized
from attn_research.sweeps.selection import Selection


@one_version()
def plan(selection: Selection, out: Path) -> list[dict[str, Any]]:
    if not (sizes := selection.trial.sizes):
        return _at_size(selection, out, 1)
    return [
        {"size": size, **line}
        for size in sorted({1.0, *sizes})
        for line in _at_size(selection, size_folder(out, size), size)
    ]


def _at_size(selection: Selection, out: Path, size: float) -> list[dict[str, Any]]:
    if (out / SWEEP_FILE).exists():
        outline = Outline.read(out)
        require(
            not (outline.tuned_from or outline.matched_from or outline.steps_from),
            f"{out} holds tuned or matched runs; the command that trains them says what is left",
        )
    rows, scale = [], selection.sweep.scale_name(selection.scale)
    for row, declared in selection.runs.items():
        configs = [resized(config, size, scale) for config in declared]
        first = configs[0]
        cost = first.task.cost(first)
        records = [
            identity.existing_record(folder, config, None)
            for config in configs
            if ((folder := run_folder(out, row, config.seed)) / FILE).exists()
        ]
        left = len(configs) - sum(record is not None and record.finished for record in records)
        rows.append(
            {
                "row": row,
                "params": cost.params,
                "position_params": cost.position_params,
                "steps": first.train.steps,
                "tokens": cost.units,
                "flops": cost.flops,
                "runs": len(configs),
                "runs_left": left,
            }
        )
    return rows
