"""From predictions to scores, with what a report needs for their intervals."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from attn_research.arrays.examples import Examples, chunks
from attn_research.text.metrics.measures import PPL
from attn_research.training.workload import Diverged, Evaluation
from attn_research.trial.measures import Measure, in_blocks, jackknife, ratio

MSE = Measure(
    key="mse",
    label="MSE",
    name="squared error",
    higher_is_better=False,
    tie=math.log(1.01),
    unit="percent",
)
ACCURACY = Measure(
    key="accuracy", label="accuracy", name="accuracy", higher_is_better=True, tie=0.2, extra=True
)
REWARD = Measure(
    key="reward", label="% of best", name="share of the best reward", higher_is_better=True, tie=0.2
)
_TINY = 1e-30  # stands for an error of exactly 0, which has no logarithm
_LARGEST_LOSS = 700  # whose exponential is a float


def scores(
    task: Any, examples: Examples, predict: Callable[[Examples], np.ndarray], split: str
) -> Evaluation:
    """Raises `Diverged` if a prediction is not finite."""
    pieces = []
    for rows in chunks(examples["inputs"]):
        some = {name: x[rows] for name, x in examples.items()}
        if not np.isfinite(predictions := predict(some)).all():
            raise Diverged(f"the predictions for the {split} set are not finite")
        pieces.append(task.counts(predictions, some))
    sums = {key: _by_group(np.concatenate([x[key] for x in pieces]), examples) for key in pieces[0]}
    found = Evaluation({f"{split}_loss": (loss := float(ratio(sums["loss"].sum(0))))})
    for measure in task.measures:
        name, counts = f"{split}_{measure.key}", sums[measure.key]
        if measure is PPL:  # which every report knows
            if loss > _LARGEST_LOSS:
                raise Diverged(f"the loss on the {split} set is {loss:.3g}")
            found.metrics[name], found.sentences[PPL.key] = (
                math.exp(loss),
                in_blocks(counts).tolist(),
            )
            continue

        def judged(sums: np.ndarray, is_log: bool = measure.is_log) -> Any:
            return np.log(np.maximum(ratio(sums), _TINY)) if is_log else ratio(sums)

        with np.errstate(all="ignore"):
            value, moves = jackknife(judged, counts)
        found.metrics[name] = math.exp(value) if measure.is_log else value
        found.measured[name] = {"measure": dataclasses.asdict(measure)}
        if moves is not None and np.isfinite(moves).all():
            found.measured[name]["without_block"] = [float(f"{x:.5g}") for x in moves]
    return found


def _by_group(counts: np.ndarray, examples: Examples) -> np.ndarray:
    """Examples of one group are not independent, so an interval resamples whole groups."""
    if "groups" not in examples:
        return counts
    index = np.unique(examples["groups"], return_inverse=True)[1]
    return np.stack([np.bincount(index, column) for column in counts.T], axis=1)
