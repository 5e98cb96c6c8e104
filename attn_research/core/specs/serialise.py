"""Configs as JSON. A variant keeps its type, and a user's variant also a hash of its code."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from attn_research.core.errors import UserError, require, unknown
from attn_research.core.files import digest
from attn_research.core.specs.fields import (
    checked,
    code_advice,
    construct,
    field_types,
    is_built_in,
    is_code,
    item_type,
    join,
    kinds_for,
    kinds_within,
)
from attn_research.core.specs.source import source_digest

T = TypeVar("T")
TYPE, CODE = "@type", "@code"
ABSENT = "(absent)"


def to_json(spec: Any) -> dict[str, Any]:
    return _encode(spec, type(spec), "", identity=False)


def fingerprint(spec: Any) -> str:
    """Hashes every field but the operational ones, which do not decide the result."""
    return digest(_encode(spec, type(spec), "", identity=True))


def _encode(value: Any, hint: Any, path: str, *, identity: bool) -> Any:
    value = checked(value, hint, path)
    if is_code(value):
        raise UserError(f"{path} holds {code_advice(value)}")
    if isinstance(value, tuple):
        return [_encode(x, Any, f"{path}[{n}]", identity=identity) for n, x in enumerate(value)]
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
        if not (identity and field.metadata.get("operational")):
            inner, where = getattr(value, field.name), join(path, field.name)
            inner_hint = field_types(kind)[field.name]
            encoded[field.name] = _encode(inner, inner_hint, where, identity=identity)
    return encoded


def from_json(kind: type[T], fields: Any, *, variants: Iterable[type] = ()) -> T:
    """The config that `to_json` described. A user's class must be among `variants`."""
    return _decode(fields, kind, "", {variant.__name__: variant for variant in variants}, kind)


def _decode(value: Any, hint: Any, path: str, variants: dict[str, type], root: type) -> Any:
    if isinstance(value, list):
        inner = item_type(hint)
        return tuple(_decode(x, inner, f"{path}[{n}]", variants, root) for n, x in enumerate(value))
    if not isinstance(value, dict):
        return checked(value, hint, path or "the config")
    kind = _own_kind(value, path, variants) if CODE in value else _built_in_kind(value, hint, root)
    if kind is None:
        raise unknown(f"value of {path}", str(value.get(TYPE, "")), kinds_for(hint))
    hints = field_types(kind)
    values = {
        name: _decode(item, hints.get(name, Any), join(path, name), variants, root)
        for name, item in value.items()
        if name not in (TYPE, CODE)
    }
    return construct(kind, values, path)


def _built_in_kind(value: dict[str, Any], hint: Any, root: Any) -> type | None:
    name = str(value.get(TYPE, getattr(hint, "__name__", "")))
    if kinds := kinds_for(hint):
        return kinds.get(name)
    # A field of a user's part need not say which of the built-in parts it takes.
    named = [kind for kind in kinds_within(root) if kind.__name__ == name]
    return named[0] if len(named) == 1 else None


def _own_kind(value: dict[str, Any], path: str, variants: dict[str, type]) -> type:
    name = str(value.get(TYPE))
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
        for name in new | old:
            yield from differences(old.get(name, ABSENT), new.get(name, ABSENT), join(path, name))
    elif old != new:
        yield path, old, new


def display(value: Any) -> str:
    """A JSON value as a user would write it, such as `Window(size=8)`."""
    if isinstance(value, list):
        return f"[{', '.join(map(_display_item, value))}]"
    if not isinstance(value, dict):
        return str(value)
    fields = (f"{name}={display(item)}" for name, item in value.items() if name not in (TYPE, CODE))
    return f"{value.get(TYPE, '')}({', '.join(fields)})".removesuffix("()")


def _display_item(item: Any) -> str:
    """An entry of a layer pattern shows only what it sets."""
    if isinstance(item, dict) and CODE not in item:
        item = {name: value for name, value in item.items() if value is not None}
    return display(item) if isinstance(item, dict | list) else repr(item)
