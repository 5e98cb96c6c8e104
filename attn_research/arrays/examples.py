"""A split's arrays: which names they may have, and what each must hold."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from attn_research.core.errors import UserError, require
from attn_research.core.files import digest

Examples = dict[str, np.ndarray]  # each leads with the examples
SPLITS = ("train", "dev", "test")
BASELINE = "baseline_"  # starts the name of another method's predictions
_KNOWN = ("inputs", "labels", "lengths", "positions", "groups")
_VALUES_AT_ONCE = 2**22


def read_npz(path: Path) -> Examples:
    """Nothing is unpickled."""
    try:
        with np.lib.npyio.NpzFile(path.open("rb"), own_fid=True, allow_pickle=False) as file:
            return named({name: file[name] for name in file.files}, str(path))
    except UserError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise UserError(
                f"{path} holds pickled objects, which are never loaded. Save arrays of numbers; "
                "pad examples of unequal lengths, and give their `lengths`"
            ) from None
        raise UserError(f"{path} is not an .npz file that can be read: {error}") from None


def named(arrays: Mapping[str, Any], where: str) -> Examples:
    """With names in lower case. Every value must be a finite number."""
    found = {}
    for name, array in arrays.items():
        require(
            re.fullmatch(r"\w+", name) is not None and name.lower() not in found,
            f"{where}: {name!r} is given twice, or is not a name of letters, digits and _",
        )
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not array.ndim:
            kind = f"{array.dtype} of shape {array.shape}" if hasattr(array, "shape") else array
            raise UserError(f"{where}: {name} must be an array of real numbers, not {kind!s:.60}")
        for rows in chunks(array) if array.dtype.kind == "f" else ():
            if not (usable := np.abs(array[rows]) <= np.finfo(np.float32).max).all():
                first, *rest = np.argwhere(~usable)[0].tolist()
                index = (rows.start + first, *rest)
                raise UserError(
                    f"{where}: {name}{list(index)} is {array[index]}; every value must be finite "
                    "in float32"
                )
        found[name.lower()] = array
    return found


def chunks(array: np.ndarray) -> Iterator[slice]:
    """Stretches of its first axis, so that no copy of the whole is made."""
    step = max(1, _VALUES_AT_ONCE // max(1, array[:1].size))
    return (slice(start, start + step) for start in range(0, len(array), step))


def pair_names(examples: Mapping[str, object]) -> list[str]:
    return sorted(x for x in examples if x not in _KNOWN and not x.startswith(BASELINE))


def check_layout(examples: Examples, where: str, needed: tuple[str, ...]) -> None:
    """All that does not depend on the task."""
    for name in needed:
        has = ", ".join(examples) or "no arrays"
        require(name in examples, f"{where} needs an array named {name}; it has {has}")
    inputs = examples["inputs"]
    require(
        inputs.ndim > 1 and inputs.size > 0,
        f"{where}: inputs must be [examples, length, ...] and not empty, but it is {inputs.shape}",
    )
    count, length = inputs.shape[:2]
    shapes = {"lengths": (count,), "groups": (count,), "positions": (count, length)}
    for name, array in examples.items():
        require(
            len(array) == count,
            f"{where}: {name} has {len(array):,} examples, and inputs has {count:,}",
        )
        require(
            name not in shapes or (array.shape == shapes[name] and array.dtype.kind in "iu"),
            f"{where}: {name} must be integers of shape {shapes.get(name)}, not {array.dtype} of "
            f"shape {array.shape}",
        )
    for name in pair_names(examples):
        require(
            examples[name].shape == (count, length, length),
            f"{where}: {name} has the shape {examples[name].shape}. An array that is not named "
            f"{', '.join(_KNOWN)} or {BASELINE}NAME holds a number for each pair of positions, so "
            f"it must be {(count, length, length)}",
        )
    for name, bounds in {"lengths": (1, length), "positions": (0, 2**24), "mask": (0, 1)}.items():
        if name in examples:
            low, high = examples[name].min(), examples[name].max()
            require(
                bounds[0] <= low and high <= bounds[1],
                f"{where}: {name} must be from {bounds[0]} to {bounds[1]:,}, not {low} to {high}",
            )
    require(
        "mask" not in examples or examples["mask"].dtype.kind != "f",
        f"{where}: mask must be of booleans, true where a query may see a key",
    )


def real_positions(
    examples: Examples, rows: slice = slice(None)
) -> Bool[np.ndarray, "rows length"]:
    shape = examples["inputs"][rows].shape[:2]
    if "lengths" not in examples:
        return np.ones(shape, bool)
    return np.arange(shape[1]) < examples["lengths"][rows, None]


def hash_of(examples: Examples) -> str:
    found = {}
    for name, array in examples.items():
        content = hashlib.sha256()
        for rows in chunks(array):
            content.update(array[rows].tobytes())
        found[name] = array.dtype.str, array.shape, content.hexdigest()
    return digest(found)


def example_hashes(examples: Examples) -> np.ndarray:
    """Of all that a model is shown of each example, in any type of number."""
    shown = ["inputs", *sorted({"positions"} & examples.keys()), *pair_names(examples)]
    found = np.empty(len(examples["inputs"]), np.uint64)
    lengths = examples.get("lengths")
    for n in range(len(found)):
        real, content = (
            slice(None if lengths is None else lengths[n]),
            hashlib.blake2b(b"", digest_size=8),
        )
        for name in shown:
            own = examples[name][n, real]
            own = own if name in _KNOWN else own[:, real]
            content.update((own.astype(float) + 0.0).tobytes())  # the sum makes -0.0 into 0.0
        found[n] = int.from_bytes(content.digest())
    return found
