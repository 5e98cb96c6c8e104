"""What a check can find. A check returns what it measured, or raises one of these."""

from typing import Any

import jax
import numpy as np


class Failed(Exception):
    """The devices gave a wrong answer."""


class Skipped(Exception):
    """The check does not apply here."""


def within(tolerance: float, found: Any, wanted: Any) -> str:
    """Holds each array of a tree to a relative error, in the Euclidean norm."""
    errors = {}
    leaves = jax.tree.leaves_with_path(jax.device_get(found))
    for (path, x), y in zip(leaves, jax.tree.leaves(jax.device_get(wanted)), strict=True):
        x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
        error = np.linalg.norm(x - y) / np.linalg.norm(y)
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        errors[name] = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
    worst = max(errors, key=errors.__getitem__)
    if errors[worst] > tolerance:
        raise Failed(f"{worst} is off by {errors[worst]:.1e}, and {tolerance:.0e} is allowed")
    return f"off by {errors[worst]:.1e} of {tolerance:.0e} allowed"
