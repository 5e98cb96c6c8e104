"""What a tracker is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class RunUpdate:
    """News of one run, for the function that `train`, `run_sweep` or `compare` gets as `track`.

    Args:
        folder: The run's folder.
        name: Such as "swiglu seed 2" or "base at rate 0.006"; for a lone run, its folder's name.
        row: Its row in a sweep, or "".
        sweep: The name of its sweep's folder, or "".
        config: Every field of its config, as nested dicts.
        status: "running", "interrupted", "failed", "diverged" or "done".
        steps: The lines of `metrics.jsonl` since the last update, each with its `step`.
        scores: Such as `dev_ppl`, once the run is done.

    Examples:
        >>> def show(update: RunUpdate) -> None:
        ...     for line in update.steps:
        ...         print(update.name, line["step"], line["loss"])
        >>> train(SCALES["demo"], out="runs/one", track=show)  # doctest: +SKIP
    """

    folder: Path
    name: str
    row: str
    sweep: str
    config: dict[str, Any]
    status: str
    steps: list[dict[str, Any]]
    scores: dict[str, float]
