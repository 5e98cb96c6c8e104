"""The first release's hash of a user's class, by which its records are still recognised."""

import ast
import dataclasses
import inspect
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from attn_research.core.errors import UserError
from attn_research.core.files import digest
from attn_research.core.specs.reach import PINNED, is_users

MARK = "first release: "  # which the migration puts before such a hash


def is_first_hash_of(kind: type, code: str) -> bool:
    is_marked = code.startswith(MARK)
    return is_marked and code == MARK + digest(list(_describe(kind, set(), kind.__module__)))


def _describe(value: Any, seen: set[int], home: str) -> Iterator[str]:
    if isinstance(value, bool | int | float | complex | str | bytes | None):
        yield repr(value)
    elif isinstance(value, type | types.FunctionType):
        yield value.__name__
        if id(value) not in seen and is_users(value.__module__, home):
            seen.add(id(value))
            for part in _class_parts(value) if isinstance(value, type) else _function_parts(value):
                yield from _describe(part, seen, home)
    elif str(getattr(value, "dtype", "")).startswith("key<"):
        yield from _describe(sys.modules["jax"].random.key_data(value), seen, home)
    elif hasattr(value, "__array__"):
        yield repr(np.asarray(value).tolist())
    else:
        for part in _container_parts(value):
            yield from _describe(part, seen, home)


def _container_parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, f.name, None) for f in dataclasses.fields(value))]
    # What partial, property, staticmethod, jit and custom_vjp objects wrap.
    wrapped = ("func", "args", "keywords", "fget", "__wrapped__", "fwd", "bwd")
    return [getattr(value, name) for name in wrapped if hasattr(value, name)]


def _class_parts(kind: type) -> Iterator[Any]:
    yield from kind.__bases__
    for name, member in sorted(vars(kind).items()):
        code = getattr(inspect.unwrap(member) if callable(member) else None, "__code__", None)
        generated = code is not None and code.co_filename == "<string>"  # by @dataclass
        hidden = name in (PINNED, "_abc_impl") or (name.startswith("__") and code is None)
        if not hidden and not (name.startswith("__") and (generated or name == "__replace__")):
            yield name, member


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    function = inspect.unwrap(function)
    if not isinstance(function, types.FunctionType):
        return
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except OSError:
        raise UserError(
            f"cannot read the source of {function.__qualname__}, so an edit to it could not be "
            "noticed; define the variant in a file or a notebook cell"
        ) from None
    try:
        yield ast.unparse(ast.parse(source))
    except SyntaxError:  # a lambda in the middle of a longer statement
        yield source
    yield function.__defaults__, function.__kwdefaults__
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if not isinstance(value, types.ModuleType):
            yield value
        elif is_users(value.__name__, function.__module__):
            yield [vars(value)[name] for name in names if name in vars(value)]


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return set(code.co_names).union(*inner)
