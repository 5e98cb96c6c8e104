"""Prepared arrays on disk, which every worker maps and none copies."""

import functools
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.arrays.examples import Examples
from attn_research.core.files import read_json, write_atomically, write_json

FORMAT = 1
FILE = "arrays.json"


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a model needs to know of its data. Every figure is from the training set."""

    shape: tuple[int, ...]  # of one example's inputs, as they are given
    symbols: int  # 0 if the inputs are features
    outputs: int
    has: tuple[str, ...] = ()  # the names of the other arrays that a model is shown
    mean: tuple[float, ...] = (0.0,)  # of each feature or channel
    deviation: tuple[float, ...] = (1.0,)
    label_mean: tuple[float, ...] = (0.0,)  # of each output, or of all
    label_deviation: tuple[float, ...] = (1.0,)

    @classmethod
    def read(cls, folder: Path) -> "Description":
        fields = read_json(folder / FILE, version=FORMAT)["description"]
        values: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
        return cls(**values)

    def write(self, folder: Path, **more: Any) -> None:
        write_json(folder / FILE, {"description": vars(self), **more}, version=FORMAT)


@dataclass(frozen=True)
class ArrayStore:
    folder: Path

    @functools.cached_property
    def facts(self) -> dict[str, Any]:
        return read_json(self.folder / FILE, version=FORMAT)["facts"]

    @functools.cached_property
    def description(self) -> Description:
        return Description.read(self.folder)

    def split(self, name: str) -> Examples:
        paths = sorted(self.folder.glob(f"{name}.*.npy"))
        return {x.name.split(".")[1]: np.asarray(np.load(x, mmap_mode="r")) for x in paths}

    def copy_split(self, name: str, folder: Path) -> None:
        arrays: Any = self.split(name)
        np.savez(content := io.BytesIO(), **arrays)
        write_atomically(folder / f"{name}.npz", content.getvalue())


def write_split(folder: Path, name: str, examples: Examples) -> None:
    for key, array in examples.items():
        np.save(folder / f"{name}.{key}.npy", array)
