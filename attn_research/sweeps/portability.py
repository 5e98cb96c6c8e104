"""Whether a config can be sent to another process, with the user's code that it holds."""

import io
import sys
from typing import Any

import cloudpickle
import jax

from attn_research.core.errors import UserError, describe
from attn_research.core.specs.fields import own_classes
from attn_research.runs.config import RunConfig


def _blank(kind: type) -> Any:
    return object.__new__(kind)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Some versions of JAX pickle a custom_vjp that they then cannot load."""
        if type(value) is jax.custom_vjp:
            return _blank, (type(value),), vars(value)
        return super().reducer_override(value)


def pickled(value: Any) -> bytes:
    """With the user's code that it holds. `pickle.loads` reads it."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _failure(value: Any, pickler: type = _Pickler) -> Exception | None:
    try:
        pickler(io.BytesIO()).dump(value)
    except Exception as error:  # pickling runs the objects' own code, which can raise anything
        return error
    return None


def _fails_by_itself(value: Any, kind: type) -> bool:
    """Rather than by holding the class, as a row or a sweep does."""

    class WithoutTheClass(_Pickler):
        def persistent_id(self, held: Any) -> int | None:
            return 0 if held is kind else None

    return _failure(value, WithoutTheClass) is not None


def check_portable(configs: list[RunConfig]) -> None:
    for kind in dict.fromkeys(kind for config in configs for kind in own_classes(config)):
        if (error := _failure(kind)) is None:
            continue
        names = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        causes = [
            name
            for name, value in names.items()
            if not name.startswith("__") and not callable(value) and _fails_by_itself(value, kind)
        ]
        what = f"the global {' or '.join(causes)}" if causes else "a value"
        raise UserError(
            f"{kind.__name__} reads {what}, which cannot be sent to a worker ({describe(error)}). "
            "Make it inside the method that uses it, or give --workers 0"
        )
