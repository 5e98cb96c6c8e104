"""What a config field may hold."""

import dataclasses
import functools
import inspect
import math
import numbers
import types
import typing
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from attn_research.errors import UserError, unknown

T = TypeVar("T")


def operational(default: T) -> T:
    """A field that says how or where a run is carried out, and is no part of its identity."""
    return dataclasses.field(default=default, metadata={"operational": True})


def is_spec(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("attn_research.")


def own_classes(spec: Any) -> Iterator[type]:
    """The user's classes in a config."""
    if not is_built_in(type(spec)):
        yield type(spec)
    for field in dataclasses.fields(spec):
        if is_spec(inner := getattr(spec, field.name)):
            yield from own_classes(inner)


def built_in_kinds(base: type) -> dict[str, type]:
    """The package's own concrete subclasses of `base`, by name."""
    found = {base.__name__: base} if dataclasses.is_dataclass(base) else {}
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        found |= built_in_kinds(subclass)
    return {
        name: kind
        for name, kind in found.items()
        if is_built_in(kind) and not inspect.isabstract(kind)
    }


def field_types(kind: Any) -> dict[str, Any]:
    return _field_types(kind)


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # a user's class with annotations that only a type checker can see
        hints = {}
    return {field.name: hints.get(field.name, Any) for field in dataclasses.fields(kind)}


def alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    return typing.get_args(hint) if is_union else (hint,)


def checked(value: Any, hint: Any, path: str) -> Any:
    """`value` as the field's type: 1 becomes 1.0 for a float, and nothing else is converted."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    for option in alternatives(hint):
        if typing.get_origin(option) is Literal:
            if value in typing.get_args(option):
                return value
            raise unknown(f"value of {path}", str(value), typing.get_args(option))
        if option is int:
            if is_number and abs(value) < 2**63 and value == int(value):
                return int(value)
        elif option is float:
            if is_number and abs(value) < 1e300 and math.isfinite(value):
                return float(value)
        elif option is Any or isinstance(value, typing.get_origin(option) or option):
            return value
    expected = " or ".join(_TYPE_NAMES.get(o) or f"a {o.__name__}" for o in alternatives(hint))
    raise UserError(f"{path} must be {expected}, not {value!r}")


_TYPE_NAMES = {
    int: "a whole number",
    float: "a finite number",
    bool: "true or false",
    str: "text",
    type(None): "none",
}


def construct(kind: type[T], values: dict[str, Any], path: str) -> T:
    """`kind(**values)`, with any complaint turned into a message that names the config path."""
    hints = field_types(kind)
    for name in values.keys() - hints.keys():
        raise unknown("setting", join(path, name), [join(path, known) for known in hints])
    values = {name: checked(value, hints[name], join(path, name)) for name, value in values.items()}
    try:
        return kind(**values)
    except (ValueError, TypeError) as error:
        names_a_field = str(error).split(" ")[0] in hints
        prefix = "" if not path else f"{path}." if names_a_field else f"{path}: "
        raise UserError(f"{prefix}{error}") from None


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
