"""Checking a task's arrays once, and storing them with the scores of simple baselines."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.arrays import sources
from attn_research.arrays.examples import BASELINE, Examples, example_hashes, hash_of
from attn_research.arrays.scoring import scores
from attn_research.arrays.store import ArrayStore, Description, write_split
from attn_research.core.cache import cached, known_digest
from attn_research.core.errors import counted, require
from attn_research.core.files import cache_folder, digest
from attn_research.text.data.config import DataConfig
from attn_research.training.workload import Diverged

_SAMPLE = 1000  # examples, whose labels are counted for the speeds in the logs


def prepare(task: Any, data: DataConfig) -> ArrayStore:
    files = task.files(sources.locate(data.source))
    code = sorted(map(known_digest, Path(__file__).parent.glob("*.py")))
    key = [{x: known_digest(y) for x, y in files.items()}, repr(task), data.columns, data.header]
    folder = cache_folder() / "arrays" / digest([key, code])
    return ArrayStore(cached(folder, functools.partial(_build, task, data, files)))


def _build(task: Any, data: DataConfig, files: dict[str, Path], folder: Path) -> None:
    stored, notices = task.read(files, data)
    left_out = {}
    if "inputs" in stored["train"]:  # a series is split by time instead
        _check_alike(task, stored, files)
        left_out = _leave_out_seen(stored, files)
    notices += [
        f"{counted(count, f'{name} example', 'is', 'are')} also in the training set, and left out"
        for name, count in left_out.items()
        if count
    ]
    splits = {name: task.examples(arrays) for name, arrays in stored.items()}
    description, train = task.describe(splits), splits["train"]
    first = task.batch({name: x[:_SAMPLE] for name, x in train.items()}, description)
    length = first.inputs.shape[1]
    positions = [int(x["positions"].max()) for x in splits.values() if "positions" in x]
    facts = {
        **{f"{name}_hash": hash_of(_scored(arrays)) for name, arrays in stored.items()},
        "examples": {name: len(x["inputs"]) for name, x in splits.items()},
        "left_out": left_out,
        "length": length,
        "labels_an_example": float(first.weights.sum(1).mean()),
        "last_position": max(positions, default=length - (task.readout != "class_token")),
        "baselines": _baselines(task, splits, description, notices),
        "notices": notices,
    }
    for name, arrays in stored.items():
        write_split(folder, name, _scored(arrays))
    description.write(folder, facts=facts)


def _scored(examples: Examples) -> Examples:
    return {name: x for name, x in examples.items() if not name.startswith(BASELINE)}


def _check_alike(task: Any, splits: dict[str, Examples], files: dict[str, Path]) -> None:
    def layout(examples: Examples) -> dict[str, str]:
        found = {x: str(examples[x].shape[1:]) for x in ("inputs", "labels", *task.shown(examples))}
        found["inputs"] += " symbols" * task.has_symbols(examples["inputs"])
        return found

    wanted = layout(splits["train"])
    for split, examples in splits.items():
        found = layout(examples)
        for name in found | wanted:
            require(
                found.get(name) == wanted.get(name),
                f"an example's {name} is {found.get(name, 'missing')} in {files[split]}, and "
                f"{wanted.get(name, 'missing')} in {files['train']}",
            )


def _leave_out_seen(splits: dict[str, Examples], files: dict[str, Path]) -> dict[str, int]:
    """A held-out example that is also in training would reward learning by heart."""
    trained_on, left_out = example_hashes(splits["train"]), {}
    for name in [name for name in splits if name != "train"]:
        seen = np.isin(example_hashes(splits[name]), trained_on)
        require(
            (~seen).sum() > 1,
            f"{files[name]} has fewer than two examples that are not also in {files['train']}",
        )
        left_out[name] = int(seen.sum())
        splits[name] = {key: x[~seen] for key, x in splits[name].items()}
    return left_out


def _baselines(
    task: Any, splits: dict[str, Examples], data: Description, notices: list[str]
) -> dict[str, Any]:
    """The task's own, and then any whose predictions came with the data."""
    own, found = task.baselines(splits["train"], data), dict[str, Any]()
    for split, examples in splits.items():
        given = {
            name.removeprefix(BASELINE).replace("_", " "): _given(name, split, data.outputs)
            for name in examples
            if name.startswith(BASELINE)
        }
        for name, predict in (own | given).items() if split != "train" else ():
            try:
                found.setdefault(name, {}).update(scores(task, examples, predict, split).metrics)
            except Diverged as error:
                notices.append(f"{name} has no score, as {error}")
    return found


def _given(name: str, split: str, outputs: int) -> Any:
    def predict(examples: Examples) -> np.ndarray:
        given, labels = examples[name], examples["labels"]
        require(
            given.shape in (labels.shape, (*labels.shape, outputs))
            and given[0].size % outputs == 0,
            f"{name} of the {split} set has {given.shape[1:]} for an example, which does not fit "
            f"labels of {labels.shape[1:]} and {counted(outputs, 'output')}",
        )
        return given.reshape(len(given), -1, outputs).astype(float)

    return predict
