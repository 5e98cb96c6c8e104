"""Tells the API reference what it cannot see in the source."""

from typing import Any

import griffe


class PublicNames(griffe.Extension):
    """The package works out its `__all__` from the imports that only a type checker runs."""

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        if mod.path == "attn_research":
            mod.exports = sorted(name for name, member in mod.members.items() if not member.runtime)


class FlaxFields(griffe.Extension):
    """Flax makes dataclasses through a base class."""

    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        if "kw_only" in cls.keywords:
            call = griffe.ExprCall(_dataclass(), [griffe.ExprKeyword("kw_only", "True")])
            cls.decorators.append(griffe.Decorator(call, lineno=None, endlineno=None))
        elif {"struct.PyTreeNode", "KeyValues"} & set(map(str, cls.bases)):
            cls.decorators.append(griffe.Decorator(_dataclass(), lineno=None, endlineno=None))


def _dataclass() -> griffe.ExprName:
    return griffe.ExprName("dataclass", "dataclasses")
