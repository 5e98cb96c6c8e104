"""Hashes of a user's class, and of all the code and values that it can reach.

Stored records hold `Reach.source`, and nothing else can tell whether their code has been edited
since. So what it gives must not change.
"""

import argparse
import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import hashlib
import importlib
import importlib.util
import logging
import numbers
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from attn_research.core.files import digest
from attn_research.core.specs.fields import default_of, is_spec
from attn_research.core.specs.syntax import Token, syntax_of

PINNED = "_attn_source_digest"
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_SHOWN_WHOLE = (numbers.Number, bytes, bytearray, range, slice, re.Pattern, datetime.date)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_OF_THE_PROCESS = (logging.Logger, type(os.environ))
# Where partial, property and methods, and then jit and custom derivatives, keep what they wrap.
_HELD = "__func__ __self__ func args keywords fget"
_WRAPPED = "__wrapped__ fun jvp jvps fwd bwd"
# What abc, typing and Flax write into a subclass.
_BOOKKEEPING = (
    "_abc_impl _is_protocol _state _parent_ref _compact_name_scope_methods _flax_dataclass "
    f"scope parent {PINNED}"
)
_HOLD_A_FUNCTION = (
    functools.partial,
    functools.cached_property,
    property,
    staticmethod,
    classmethod,
    types.MethodType,
)
_GENERATED = ("__create_fn__", "<lambda>")  # by dataclass and NamedTuple
# A method counts by its name if a base class of ours has it, or had it when a hash was stored.
_NO_LONGER_INHERITED = {"ignores"}
_LIBRARY_DEPTH = 6
_ABSENT = object()


class Reach(NamedTuple):
    source: str  # the user's own code and values; no upgrade changes it
    library: str  # the insides of library objects that they hold, which an upgrade may change
    has_helpers: bool  # functions besides the class's methods


def reach_of(kind: type) -> Reach:
    walk = _Walk(kind)
    walk.value(kind)
    methods = {id(member) for base in kind.__mro__ for member in vars(base).values()}
    helpers = (x for x in walk.visited if isinstance(x, types.FunctionType))
    has_helpers = any(id(each) not in methods for each in helpers)
    return Reach(digest(list(walk.source())), digest(walk.library), has_helpers)


def imported_by(kind: type) -> dict[tuple[str, str], str]:
    """A hash of each name that it takes from the user's other modules, which workers import."""
    walk = _Walk(kind)
    walk.value(kind)
    defined = {(x.__module__, x.__qualname__) for x in walk.visited if hasattr(x, "__qualname__")}
    return {
        (module, name): imported_digest(kind, module, name)
        for module, name in defined | walk.looked_up
        if module not in (kind.__module__, "__main__")
        and hasattr(sys.modules.get(module), name)
        and is_users(module, kind.__module__)
    }


def imported_digest(kind: type, module: str, name: str) -> str:
    walk = _Walk(kind)
    walk.value(getattr(importlib.import_module(module), name, None))
    return digest(list(walk.source()))


class _Walk:
    """Names play no part: a variable counts by its value, and a helper by its body."""

    def __init__(self, kind: type) -> None:
        self.home = kind.__module__
        self.own: list[Any] = []
        self.library: list[str] = []
        self.visited: list[Any] = []  # the user's functions, classes and modules
        self.looked_up: set[tuple[str, str]] = set()  # in the user's modules
        self.open: list[int] = []  # the objects that the walk is inside
        self.helper_members: set[str] = set()
        self.depth = 0  # in library objects
        self.folder = ""  # of the file whose function is being read

    def source(self) -> Iterator[str]:
        """With a number for each helper method or attribute that is reached through `self`."""
        used = {each[1] for each in self.own if type(each) is tuple and each[0] == "member"}
        renamed, order = used & self.helper_members, dict[str, int]()
        for each in self.own:
            if type(each) is str:
                yield each
            else:
                name = each[1]
                yield f"member {order.setdefault(name, len(order)) if name in renamed else name}"

    def note(self, text: str) -> None:
        (self.library if self.depth else self.own).append(text)

    @contextlib.contextmanager
    def at_depth(self, depth: int) -> Iterator[None]:
        before, self.depth = self.depth, depth
        yield
        self.depth = before

    def values(self, label: str, values: Any) -> None:
        self.note(f"{label}(")
        for each in values:
            self.value(each)
        self.note(")")

    def value(self, value: Any) -> None:
        if isinstance(value, enum.Enum):
            self.values("choice", [type(value), value.name, value.value])
        elif isinstance(value, str | PurePath):  # so that a folder may be moved with its files
            self.note(repr(str(value).removeprefix(self.folder)))
        elif isinstance(value, np.generic):
            self._array(value)
        elif value is None or isinstance(value, _SHOWN_WHOLE):
            self.note(repr(value))
        elif isinstance(value, type | types.FunctionType | types.ModuleType) and self._is_own(
            value
        ):
            self._definition(value)
        elif isinstance(value, types.ModuleType):
            self.note(value.__name__)
        elif id(value) in self.open or isinstance(value, _OF_THE_PROCESS):
            self.note("itself")
        elif self.depth <= _LIBRARY_DEPTH:
            self.open.append(id(value))
            self._object(value)
            self.open.pop()

    def _is_own(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType):  # functools.wraps gives it another's __module__
            return is_users(value.__globals__.get("__name__"), self.home)
        return is_users(value.__module__ if isinstance(value, type) else value.__name__, self.home)

    def _definition(self, value: Any) -> None:
        for number, earlier in enumerate(self.visited):
            if earlier is value:
                return self.note(f"definition {number}")
        self.visited.append(value)
        with self.at_depth(0):
            if isinstance(value, type):
                self._class(value)
            elif isinstance(value, types.FunctionType):
                self._function(value)
            else:
                self.values("module", [x for x in sorted(vars(value).items()) if x[0][:2] != "__"])

    def _class(self, kind: type) -> None:
        self.values("class", kind.__bases__)
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        fixed = {field.name for field in fields} | _NO_LONGER_INHERITED
        fixed |= {name for base in kind.__mro__ if not self._is_own(base) for name in dir(base)}
        members = {name: x for name, x in vars(kind).items() if self._is_written(kind, name, x)}
        helpers = [name for name in members if name not in fixed and not name.startswith("__")]
        self.helper_members.update(helpers)
        for name in (*sorted(members.keys() - helpers), *helpers):
            self.own.append(("definition", name))
            self.value(members[name])
        factories = (field.default_factory for field in fields)
        self.values("factories", [each for each in factories if each is not dataclasses.MISSING])
        self.values("fields", [x.name for x in fields if x.name not in ("parent", "name")])

    def _is_written(self, kind: type, name: str, member: Any) -> bool:
        """By the user, rather than by a decorator or a base class."""
        if name.startswith("__") or issubclass(kind, enum.Enum | tuple):
            while (
                inner := getattr(member, "__wrapped__", getattr(member, "fget", None))
            ) is not None:
                member = inner
            is_function = isinstance(member, types.FunctionType) and self._is_own(member)
            return is_function and not member.__code__.co_qualname.startswith(_GENERATED)
        return name not in _BOOKKEEPING.split() and not (name == "name" and member is None)

    def _function(self, function: types.FunctionType) -> None:
        file = str(function.__globals__.get("__file__", ""))
        folder, self.folder = self.folder, file.rpartition(os.sep)[0]
        described: dict[Token, int] = {}
        for token in syntax_of(function):
            if token[0] == "text":
                self.note(token[1])
            elif token[0] == "member":
                self.own.append(token)
            elif token[0] == "keyword":
                self.note(self._keyword(function, *token[1:]))
            elif token in described:
                self.note(f"value {described[token]}")
            else:
                described[token] = len(described)
                found, attributes = self._look_up(function, token)
                self.value(found)
                self.note(".".join(attributes))
        self.values("defaults", function.__defaults__ or ())
        by_name = function.__kwdefaults__ or {}
        self.values(
            "defaults", [(function.__code__.co_varnames.index(x), by_name[x]) for x in by_name]
        )
        self.folder = folder

    def _keyword(self, function: types.FunctionType, name: str, called: Token | None) -> str:
        if called is not None and called[0] in ("outer", "import"):
            found, attributes = self._look_up(function, called)
            found = _attribute(found, "__wrapped__") or found
            if not attributes and isinstance(found, types.FunctionType) and self._is_own(found):
                code = found.__code__
                names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                return f"argument {names.index(name) if name in names else name}"
        return f"argument {name}"

    def _look_up(self, function: types.FunctionType, token: Token) -> tuple[Any, list[str]]:
        """As far along `a.b.c` as the user's modules and namespaces go, and the rest."""
        how, name, *attributes = token
        if how == "import":
            found = _import_if_users(name, self.home) or name
        elif name in function.__code__.co_freevars:
            found = _closure(function).get(name)
        else:
            found = function.__globals__.get(name, name)  # or else a built-in
        if name == "__name__":  # it differs with how the file was loaded
            found = name
        while attributes:
            is_module = isinstance(found, types.ModuleType) and self._is_own(found)
            if not is_module and type(found) not in _NAMESPACES:
                break
            inner = vars(found).get(attributes[0], _ABSENT)
            if inner is _ABSENT and is_module and how == "import":
                inner = _import_if_users(f"{found.__name__}.{attributes[0]}", self.home) or inner
            if inner is _ABSENT:
                break
            if is_module and not isinstance(inner, types.ModuleType):
                self.looked_up.add((found.__name__, attributes[0]))
            found, attributes = inner, attributes[1:]
        return found, attributes

    def _object(self, value: Any) -> None:
        kind = type(value)
        is_own = self._is_own(kind)
        if is_own:
            self.value(kind)
        if isinstance(value, type):
            self._library_name(value)
        elif isinstance(value, Mapping):
            self.values("mapping", value.items())
        elif isinstance(value, set | frozenset):
            self.values("set", sorted(value, key=lambda x: getattr(x, "__name__", None) or repr(x)))
        elif isinstance(value, list | tuple | collections.deque):
            self.values("sequence", value)
        elif is_spec(value) and not is_own:  # less its defaults, as a release may add fields
            self._library_name(kind)
            fields = ((x, getattr(value, x.name, None)) for x in dataclasses.fields(value))
            self.values("fields", [(x.name, y) for x, y in fields if not _is_default(x, y)])
        elif is_own or isinstance(value, _NAMESPACES):
            self.values("attributes", _attributes(value).items())
        elif hasattr(kind, "__array__"):
            self._array(value)
        else:
            self._library_object(value)

    def _array(self, value: Any) -> None:
        if str(getattr(value, "dtype", "")).startswith("key<"):
            value = sys.modules["jax"].random.key_data(value)
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError):  # a tracer, or a tensor that NumPy cannot read
            return self._library_name(type(value))
        if array.dtype == object:
            return self.value(array.tolist())
        self.note(f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}")

    def _library_name(self, value: Any) -> None:
        module = str(getattr(value, "__module__", None) or type(value).__module__)
        self.note(f"{module.partition('.')[0].removesuffix('lib')} {value.__name__}")
        self.library.append(module)

    def _library_object(self, value: Any) -> None:
        if type(value).__module__ == "flax.linen.module" and "wrapped" in vars(value):
            return self.value(value.wrapped)  # a module's property
        wraps = [x for name in _WRAPPED.split() if (x := _attribute(value, name)) is not None]
        if isinstance(value, _HOLD_A_FUNCTION):
            held = (_attribute(value, name) for name in _HELD.split())
            return self.values("holds", held)
        code = value.__code__ if isinstance(value, types.FunctionType) else None
        name = _attribute(value, "__name__")
        module = _attribute(value, "__module__") or type(value).__module__
        was_made = code is not None and "<locals>" in code.co_qualname
        if isinstance(name, str) and not was_made and not is_users(module, self.home):
            self._library_name(value)
            if getattr(sys.modules.get(module), name, None) is value:
                return None
        else:
            self.note("library object")
        # It may bear a library name and hold the user's code, like `jax.custom_jvp(jnp.round)`.
        with self.at_depth(self.depth + 1):
            self.note(code.co_qualname if code else type(value).__qualname__)
            self.values("wraps", [*wraps, _attribute(value, "nondiff_argnums")])
            if code is not None:
                self.values("closure", [*_closure(value).values(), value.__defaults__])
            elif not wraps:
                self.values("state", _public_state(value))


def is_users(module: str | None, home: str) -> bool:
    """`home` is the module of the user's class. A library's compiled submodule may have no file."""
    package = (module or "").partition(".")[0]
    if package == home.partition(".")[0]:
        return True
    if package in {"attn_research", *sys.stdlib_module_names}:
        return False
    files = (getattr(sys.modules.get(name), "__file__", None) for name in (module or "", package))
    return all(_is_users_path(file or "") for file in files)


def _is_users_path(path: str) -> bool:
    return not path.startswith(_LIBRARY_FOLDERS) and "-packages" not in path


def _attribute(value: Any, name: str) -> Any:
    try:
        return getattr(value, name, None)
    except Exception:  # a property can raise anything
        return None


def _attributes(value: Any) -> dict[str, Any]:
    members = (x for base in type(value).__mro__ for x in vars(base).values())
    slots = [x.__name__ for x in members if isinstance(x, types.MemberDescriptorType)]
    found = {name: _attribute(value, name) for name in slots} | getattr(value, "__dict__", {})
    if is_spec(value) and "flax.linen.module" in {base.__module__ for base in type(value).__mro__}:
        return {x.name: found.get(x.name) for x in dataclasses.fields(value)}
    return {name: found[name] for name in sorted(found) if not name.startswith("__")}


def _public_state(value: Any) -> list[Any]:
    """What pickling would keep of a library's object, such as a generator's seed."""
    try:
        _, *parts = value.__reduce_ex__(4)[:3]
    except Exception:  # as for a lock or an open file
        return []
    if parts[1:] and isinstance(parts[1], dict):
        parts[1] = {name: x for name, x in parts[1].items() if not str(name).startswith("_")}
    return parts


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    default = default_of(field)
    if field.name == "parent" or value is default:
        return True
    return type(value) is type(default) and not hasattr(value, "__array__") and value == default


def _closure(function: types.FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found


def _import_if_users(name: str, home: str) -> types.ModuleType | None:
    """A library that a method imports late may be slow to load, and counts by its name."""
    if name in sys.modules:
        return sys.modules[name] if is_users(name, home) else None
    try:
        spec = importlib.util.find_spec(name)
        if spec is None or not is_users(name, home):
            return None
        place = next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        return importlib.import_module(name) if _is_users_path(place) else None
    except ImportError:  # the method will say so when it runs
        return None
