"""Hashes of what a function computes, from its traced program. Nothing is compiled or run."""

import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

from attn_research.core.files import digest, file_digest

_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable", "jax_default_prng_impl")


@functools.cache
def package_digest() -> str:
    package = Path(__file__).parent.parent
    code = (path for path in package.rglob("*.py") if "experiments" not in path.parts[-3:])
    return digest(sorted(map(file_digest, code)))


def tracer_digest() -> str:
    """All that a trace depends on besides the config and the user's code."""
    libraries = [importlib.metadata.version(name) for name in ("jaxlib", "flax", "optax")]
    versions = [jax.__version__, np.__version__, platform.python_version(), *libraries]
    # NumPy's constants differ in their last bits between processors.
    machine = [jax.default_backend(), __cpu_features__]
    settings = [str(getattr(jax.config, name)) for name in _SETTINGS]
    return digest([package_digest(), versions, machine, settings])


def traced(function: Callable[..., Any], *arguments: Any) -> tuple[str, Any]:
    """A hash of the operations and constants that the result depends on, and its shapes."""
    with jax.default_matmul_precision("highest"):
        program, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
    return _program(program), shapes


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _program(program: Any, *, with_effects: bool = False) -> str:
    """Each value is named after how it is made, so order, names and unused values drop out."""
    body = getattr(program, "jaxpr", program)
    names = {x: _hash(n, _shape(x)) for n, x in enumerate([*body.invars, *body.constvars])}
    names |= dict(zip(body.constvars, map(_array, getattr(program, "consts", ())), strict=False))

    def name(value: Any) -> str:
        return _hash(_array(value.val), _shape(value)) if hasattr(value, "val") else names[value]

    effects: list[str] = []
    for step in body.eqns:
        made = _hash(step.primitive.name, _setting(step.params), [*map(name, step.invars)])
        if step.effects and with_effects:  # a Pallas kernel writes its results, and in order
            effects.append(made := _hash(made, len(effects)))
        names |= {x: _hash(made, n, _shape(x)) for n, x in enumerate(step.outvars)}
    return _hash([*map(name, body.outvars)], effects)


def _shape(variable: Any) -> Any:
    return getattr(variable.aval, "shape", None), str(getattr(variable.aval, "dtype", ""))


def _array(value: Any) -> str:
    if jnp.issubdtype(getattr(value, "dtype", type(value)), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return _hash(array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _setting(value: Any) -> Any:
    """Of an operation. Names, line numbers and Python functions are left out."""
    if isinstance(value, bool | int | float | complex | str | enum.Enum | np.dtype | None):
        return repr(value)
    if hasattr(value, "eqns"):
        return _program(value, with_effects=True)
    if isinstance(value, np.ndarray | np.generic):
        return _array(value)
    if isinstance(value, tuple | list):
        return [*map(_setting, value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not callable(value):
        value = {x.name: getattr(value, x.name, None) for x in dataclasses.fields(value)}
    if isinstance(value, dict):
        labels = ("name", "debug", "origin", "src")
        keys = sorted(key for key in value if not any(word in str(key) for word in labels))
        return [(key, _setting(value[key])) for key in keys]
    return None
