"""Configs as JSON. A variant keeps its type, and a user's variant also a hash of its code."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from attn_research.errors import UserError, require, unknown
from attn_research.files import digest
from attn_research.specs.fields import (
    built_in_kinds,
    checked,
    construct,
    field_types,
    is_built_in,
    is_spec,
    join,
)
from attn_research.specs.source import source_digest

T = TypeVar("T")
TYPE, CODE = "@type", "@code"


def to_json(spec: Any) -> dict[str, Any]:
    return _encode(spec, type(spec), "", identity=False)


def fingerprint(spec: Any) -> str:
    """A hash of what decides the result.

    Fields at their defaults are left out, so adding a field leaves old fingerprints unchanged.
    """
    return digest(_encode(spec, type(spec), "", identity=True))


def _encode(value: Any, hint: Any, path: str, *, identity: bool) -> Any:
    value = checked(value, hint, path)
    if isinstance(value, tuple):
        return [_encode(item, Any, path, identity=identity) for item in value]
    if isinstance(value, bool | int | str | None):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    kind = type(value)
    require(
        "__dataclass_params__" in vars(kind) and vars(kind)["__dataclass_params__"].frozen,
        f"{path} holds a {kind.__name__}, which a record cannot describe. A config takes finite "
        "numbers, text, tuples and classes marked @dataclass(frozen=True)",
    )
    encoded: dict[str, Any] = {} if kind is hint else {TYPE: kind.__name__}
    if not is_built_in(kind):
        encoded |= {TYPE: kind.__name__, CODE: source_digest(kind)}
    for field in dataclasses.fields(value):
        inner, inner_hint = getattr(value, field.name), field_types(kind)[field.name]
        item = _encode(inner, inner_hint, join(path, field.name), identity=identity)
        if identity and is_built_in(kind):
            is_default = item == {} if is_spec(inner) and not item else inner == field.default
            if is_default or field.metadata.get("operational"):
                continue
        encoded[field.name] = item
    return encoded


def from_json(kind: type[T], fields: Any, *, variants: Iterable[type] = ()) -> T:
    """The config that `to_json` described. A user's class must be among `variants`."""
    return _decode(fields, kind, "", {variant.__name__: variant for variant in variants})


def _decode(value: Any, hint: Any, path: str, variants: dict[str, type]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, Any, path, variants) for item in value)
    if not isinstance(value, dict):
        return checked(value, hint, path or "the config")
    kind = _kind(value, hint, path, variants)
    hints = field_types(kind)
    values = {
        name: _decode(item, hints.get(name, Any), join(path, name), variants)
        for name, item in value.items()
        if name not in (TYPE, CODE)
    }
    return construct(kind, values, path)


def _kind(value: dict[str, Any], hint: Any, path: str, variants: dict[str, type]) -> type:
    name = str(value.get(TYPE, getattr(hint, "__name__", "")))
    if CODE not in value:
        kinds = built_in_kinds(hint) if isinstance(hint, type) and is_built_in(hint) else {}
        if name not in kinds:
            raise unknown(f"value of {path}", name, kinds)
        return kinds[name]
    if name not in variants:
        raise UserError(
            f"{path} is {name}, which is not part of attn-research. Name the file that defines it "
            f"with --code FILE.py, or pass variants=[{name}] in Python"
        )
    require(
        source_digest(variants[name]) == value[CODE],
        f"the code of {name} ({path}) has changed since this run was trained",
    )
    return variants[name]


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each dotted path at which two results of `to_json` differ, with both values."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get(TYPE) == new.get(TYPE):
        for name in (name for name in new if name in old):
            yield from differences(old[name], new[name], join(path, name))
    elif old != new:
        yield path, old, new


def display(value: Any) -> str:
    """A JSON value as a user would write it, such as `Window(size=8)`."""
    if not isinstance(value, dict):
        return str(value)
    fields = (f"{name}={display(item)}" for name, item in value.items() if name not in (TYPE, CODE))
    return f"{value.get(TYPE, '')}({', '.join(fields)})".removesuffix("()")


def operational_paths(spec: Any, path: str = "") -> set[str]:
    paths = set()
    for field in dataclasses.fields(spec):
        if field.metadata.get("operational"):
            paths.add(join(path, field.name))
        elif is_spec(inner := getattr(spec, field.name)):
            paths |= operational_paths(inner, join(path, field.name))
    return paths
