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

from attn_research.core.errors import UserError, unknown

T = TypeVar("T")


def operational(default: T) -> T:
    """A field that says how or where a run is carried out, and is no part of its identity."""
    return dataclasses.field(default=default, metadata={"operational": True})


def is_spec(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("attn_research.")


def specs_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every dataclass in a config, outermost first, each with its path."""
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from specs_in(item, f"{path}[{index}]")
    elif is_spec(value):
        yield path, value
        for field in dataclasses.fields(value):
            yield from specs_in(getattr(value, field.name), join(path, field.name))


def own_classes(spec: Any) -> Iterator[type]:
    """The user's classes in a config."""
    return (type(each) for _, each in specs_in(spec) if not is_built_in(type(each)))


def default_of(field: dataclasses.Field[Any]) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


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


def kinds_for(hint: Any) -> dict[str, type]:
    """The built-in dataclasses that a field of this type may hold, by name."""
    bases = (each for each in alternatives(hint) if isinstance(each, type) and is_built_in(each))
    return {name: kind for base in bases for name, kind in built_in_kinds(base).items()}


def kinds_within(hint: Any) -> set[type]:
    """The built-in dataclasses that may be found at any depth of a config of this type."""
    found: set[type] = set()
    hints = [hint]
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        for kind in set(kinds_for(hint).values()) - found:
            found.add(kind)
            hints += field_types(kind).values()
    return found


def field_types(kind: Any) -> dict[str, Any]:
    return _field_types(kind)


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(kind)
    except NameError:  # a user's class with annotations that only a type checker can see
        hints = {}
    hints = {field.name: hints.get(field.name, Any) for field in dataclasses.fields(kind)}
    return hints if is_built_in(kind) else {name: _lenient(hint) for name, hint in hints.items()}


def setting_types(kind: Any) -> dict[str, Any]:
    """Its fields, and the shorthand that its constructor expands into them."""
    return field_types(kind) | (getattr(kind, "shorthand", {}) if is_built_in(kind) else {})


def is_slot(hint: Any) -> bool:
    """Whether a field of this type always holds a part. None there stands for its default."""
    return inspect.isabstract(hint) and is_built_in(hint)


def _lenient(hint: Any) -> Any:
    """The numbers in a user's tuple stay as written, as the fingerprints of stored runs expect."""
    return Any if is_tuple(hint) and not kinds_for(item_type(hint)) else hint


def is_tuple(hint: Any) -> bool:
    return any(typing.get_origin(option) is tuple for option in alternatives(hint))


def item_type(hint: Any) -> Any:
    """X for `tuple[X, ...]`, whether optional or not, and Any for every other type."""
    for option in alternatives(hint):
        if typing.get_origin(option) is tuple and typing.get_args(option)[1:] == (...,):
            return typing.get_args(option)[0]
    return Any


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
        elif option is int:
            if is_number and abs(value) < 2**63 and value == int(value):
                return int(value)
        elif option is float:
            if is_number and abs(value) < 1e300 and math.isfinite(value):
                return float(value)
        elif typing.get_origin(option) is tuple:
            if type(value) is tuple:
                inner = item_type(option)
                return tuple(checked(x, inner, f"{path}[{n}]") for n, x in enumerate(value))
        elif option is Any or isinstance(value, typing.get_origin(option) or option):
            return value
    if choices := words_for(hint):
        raise unknown(f"value of {path}", str(value), choices)
    expected = " or ".join(_TYPE_NAMES.get(o) or _a(o.__name__) for o in alternatives(hint))
    if isinstance(value, type):
        name = value.__name__
        raise UserError(f"{path} must be {expected}, not the class {name} itself; write {name}()")
    if is_code(value):
        raise UserError(f"{path} must be {expected}, not {code_advice(value)}")
    raise UserError(f"{path} must be {expected}, not {value!r}")


def words_for(hint: Any) -> list[str]:
    literals = (each for each in alternatives(hint) if typing.get_origin(each) is Literal)
    return [word for each in literals for word in typing.get_args(each)]


def _a(name: str) -> str:
    return f"an {name}" if name[0] in "AEIOU" else f"a {name}"


def _is_optax(value: Any) -> bool:
    return isinstance(value, tuple) and getattr(value, "_fields", ()) == ("init", "update")


def is_code(value: Any) -> bool:
    return _is_optax(value) or (callable(value) and not is_spec(value))


def code_advice(value: Any) -> str:
    what = "an Optax transformation" if _is_optax(value) else "a function or class"
    return (
        f"{what}, which a record cannot describe. Make or call it in a method of a part of your "
        "own, such as `build`, and keep only its numbers and words as the part's fields"
    )


_TYPE_NAMES = {
    int: "a whole number",
    float: "a finite number",
    bool: "true or false",
    str: "text",
    type(None): "none",
}


def construct(kind: type[T], values: dict[str, Any], path: str, *, original: Any = None) -> T:
    """`kind(**values)` or a copy of `original`, with any complaint prefixed by the config path."""
    hints = setting_types(kind)
    for name in values.keys() - hints.keys():
        raise unknown("setting", join(path, name), [join(path, known) for known in hints])
    for field in dataclasses.fields(typing.cast(Any, kind)):
        if values.get(field.name) is None and is_slot(hints[field.name]) and is_spec(field.default):
            values = values | {field.name: field.default}
    values = {name: checked(value, hints[name], join(path, name)) for name, value in values.items()}
    try:
        return kind(**values) if original is None else dataclasses.replace(original, **values)
    except (ValueError, TypeError) as error:
        names_a_field = str(error).split(" ")[0] in hints
        prefix = "" if not path else f"{path}." if names_a_field else f"{path}: "
        raise UserError(f"{prefix}{error}") from None


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
