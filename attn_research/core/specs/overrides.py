"""Changing a nested config by dotted paths, from Python values or command-line text."""

import abc
import ast
import copy
import dataclasses
import math
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from attn_research.core.errors import UserError, require, unknown
from attn_research.core.specs.fields import (
    alternatives,
    construct,
    field_types,
    is_built_in,
    is_slot,
    is_spec,
    is_tuple,
    item_type,
    join,
    kinds_for,
    setting_types,
    words_for,
)

T = TypeVar("T")
MAX_SETTING_LENGTH = 4096
_WORDS = {"true": True, "false": False, "none": None}


class Derived(abc.ABC):
    """A value that `override` works out from the base, so that one row serves every base."""

    @abc.abstractmethod
    def of(self, old: Any, section: Any, path: str) -> Any:
        """`section` has the fields beside it, with the row's plain values already in them."""


@dataclasses.dataclass(frozen=True)
class FromBase(Derived):
    function: Callable[[Any], Any]  # of the section, such as the model's fields

    def of(self, old: Any, section: Any, path: str) -> Any:
        return self.function(section)


@dataclasses.dataclass(frozen=True)
class Times(Derived):
    factor: float

    def of(self, old: Any, section: Any, path: str) -> float:
        require(type(old) in (int, float), f"{path} is {old!r}, which times() cannot multiply")
        product = old * self.factor
        if isinstance(old, float):
            return float(f"{product:.12g}")  # 0.1 × 3 is 0.3
        require(
            math.isfinite(product) and math.isclose(product, round(product)),
            f"{path} would be {old} × {self.factor:.4g} = {product:.4g}, "
            "which is not a whole number",
        )
        return round(product)


def times(factor: float) -> Times:
    """A row's value as a multiple of the base's, so that one row serves every scale.

    Args:
        factor: What to multiply by. A whole number that would not stay whole is refused.

    Examples:
        >>> override(SCALES["paper"], {"model.d_ff": times(2)}).model.d_ff
        4096
    """
    return Times(factor)


class Text(str):
    """A value as typed on the command line, parsed once its field's type is known."""


def parse_settings(settings: Iterable[str], flag: str = "--set") -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for setting in settings:
        path, equals, text = (part.strip() for part in setting.partition("="))
        require(bool(equals and path), f"{flag} takes KEY=VALUE, not {setting!r}")
        require(len(text) <= MAX_SETTING_LENGTH, f"{path} is over {MAX_SETTING_LENGTH} characters")
        parsed[path] = Text(text)
    return parsed


def override(spec: T, changes: Mapping[str, Any]) -> T:
    """A copy of `spec` with all `changes` made at once, so that only the result must be valid.

    Args:
        spec: A config, or any part of one.
        changes: New values by dotted path. An unknown path or a bad value raises `UserError`.

    Examples:
        >>> config = override(SCALES["small"], {"model.pre_norm": True, "train.steps": 1600})
        >>> config.model.pre_norm, config.train.steps
        (True, 1600)
    """
    return _override(spec, changes, "", spec)


def _override(spec: Any, changes: Mapping[str, Any], path: str, root: Any) -> Any:
    hints = setting_types(type(spec))
    values = {name: getattr(spec, name) for name in field_types(type(spec))}
    nested: dict[str, dict[str, Any]] = {}
    derived: dict[str, Derived] = {}
    for key, value in changes.items():
        name, dot, rest = key.partition(".")
        if name not in hints:
            raise _unknown_setting(join(path, key), root)
        if dot:
            nested.setdefault(name, {})[rest] = value
        elif isinstance(value, Derived):
            derived[name] = value
        elif isinstance(value, Text):
            values[name] = _parse(str(value), hints[name], join(path, name))
        else:
            values[name] = _as_tuple(value) if is_tuple(hints[name]) else value
    section = types.SimpleNamespace(**values)
    values |= {x: each.of(getattr(spec, x), section, join(path, x)) for x, each in derived.items()}
    # By identity a config tells a part that is given from one that it had, and then checks it.
    values |= {x: copy.copy(values[x]) for x in changes if is_built_in(type(values.get(x)))}
    for name, inner in nested.items():
        if not is_spec(values.get(name)):
            raise _unknown_setting(join(path, f"{name}.{next(iter(inner))}"), root)
        values[name] = _override(values[name], inner, join(path, name), root)
    return construct(type(spec), values, path, original=spec)


def _as_tuple(value: Any) -> Any:
    """A list serves as a tuple, and so does one part or number by itself."""
    if isinstance(value, list):
        return tuple(value)
    return value if isinstance(value, tuple | None) else (value,)


def _unknown_setting(key: str, root: Any) -> UserError:
    known = list(_paths(root, ""))
    same_name = [path for path in known if path.split(".")[-1] == key.split(".")[-1]]
    if same_name:
        return UserError(f"unknown setting {key!r}; did you mean {same_name[0]!r}?")
    return unknown("setting", key, known)


def _paths(spec: Any, path: str) -> Iterator[str]:
    for name in setting_types(type(spec)):
        yield join(path, name)
        if is_spec(getattr(spec, name)):
            yield from _paths(getattr(spec, name), join(path, name))


def _parse(text: str, hint: Any, path: str) -> Any:
    if text.lower() == "none" and _takes_none(hint):
        return None
    if str in alternatives(hint) or words_for(hint):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):  # Python's advice on its own syntax
            return _evaluate(ast.parse(text, mode="eval").body, hint, path)
    except UserError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UserError(f"cannot read {text!r} as a value of {path}") from None


def _takes_none(hint: Any) -> bool:
    return type(None) in alternatives(hint) or is_slot(hint)


def _evaluate(node: ast.expr, hint: Any, path: str) -> Any:
    """Literals, built-in parts such as `Window(8)`, tuples, and `&` or `|` between masks."""
    kinds = kinds_for(hint)
    match node:
        case ast.Constant(value=None):
            return None
        case ast.Name(id=name) if name.lower() == "none" and _takes_none(hint):
            return None
        case ast.Name(id=name) if name.lower() == "none" and words_for(hint):
            return name
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(_evaluate(item, item_type(hint), path) for item in items)
        case ast.Name(id=name) if name.lower() == "none" and is_tuple(hint):
            return ()
        case _ if is_tuple(hint):
            return (_evaluate(node, item_type(hint), path),)
        case ast.Name(id=name) if kinds:
            return _part(name, [], [], kinds, path)
        case ast.Name(id=name):
            return _WORDS.get(name.lower(), name)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if kinds:
            return _part(name, args, keywords, kinds, path)
        case ast.BinOp(left=left, op=ast.BitAnd(), right=right) if kinds:
            return _evaluate(left, hint, path) & _evaluate(right, hint, path)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right) if kinds:
            return _evaluate(left, hint, path) | _evaluate(right, hint, path)
    return ast.literal_eval(node)


def _part(
    name: str, args: list[ast.expr], keywords: list[ast.keyword], kinds: dict[str, type], path: str
) -> Any:
    kind = {known.lower(): kind for known, kind in kinds.items()}.get(name.lower())
    if kind is None:
        raise unknown(f"value of {path}", name, kinds)
    hints = setting_types(kind)
    require(len(args) <= len(hints), f"{path}: {kind.__name__} takes at most {len(hints)} values")
    nodes = dict(zip(hints, args, strict=False))
    for keyword in keywords:
        require(keyword.arg not in nodes, f"{path}: {kind.__name__} is given {keyword.arg} twice")
        nodes[str(keyword.arg)] = keyword.value
    values = {key: _evaluate(node, hints.get(key), join(path, key)) for key, node in nodes.items()}
    return construct(kind, values, path)
