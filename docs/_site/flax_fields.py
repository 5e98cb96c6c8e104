"""Flax makes dataclasses through a base class, which a reader of the source cannot see."""

from typing import Any

import griffe


class FlaxFields(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        if "kw_only" in cls.keywords:
            call = griffe.ExprCall(_dataclass(), [griffe.ExprKeyword("kw_only", "True")])
            cls.decorators.append(griffe.Decorator(call, lineno=None, endlineno=None))
        elif {"struct.PyTreeNode", "KeyValues"} & set(map(str, cls.bases)):
            cls.decorators.append(griffe.Decorator(_dataclass(), lineno=None, endlineno=None))


def _dataclass() -> griffe.ExprName:
    return griffe.ExprName("dataclass", "dataclasses")
