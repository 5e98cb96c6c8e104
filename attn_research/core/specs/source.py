"""The version of a user's class that is in force, and forgetting what an older one compiled.

A class is read once in each call of ours, such as `train`. What changes between two calls is an
edit, as in a notebook. What changes during one is the code's own doing, as when it fills a cache.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from attn_research.core.errors import require
from attn_research.core.specs.reach import PINNED, Reach, imported_by, imported_digest, reach_of

_calls: list[dict[Any, Any]] = []  # what each call in progress has worked out
_read_here: weakref.WeakSet[type] = weakref.WeakSet()
_came_from: dict[Reach, Reach] = {}  # the states that code has brought itself to
_found_here: dict[tuple[str, str], str] = {}  # what a worker imported, before it ran any
_latest: dict[Any, Any] = {}  # the versions that compiled programs may hold


@dataclass
class _Pin:
    """Kept on the class, so that it travels with it to workers."""

    kind: type
    reach: Reach
    imported: dict[tuple[str, str], str]
    is_sent: bool = False  # from another process, which vouches for it

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_sent or self.kind in remembered() or _reach(self.kind) == self.reach:
            return _Pin, (self.kind, self.reach, self.imported, True)
        return type(None), ()


@contextlib.contextmanager
def one_version() -> Iterator[None]:
    """Within this block or function, users' code is taken not to be edited."""
    _calls.append(_calls[-1] if _calls else {})
    try:
        yield
    finally:
        found = _calls.pop()
        for kind in [] if _calls else [each for each in found if isinstance(each, type)]:
            if not found[kind].is_sent:
                _came_from[reach_of(kind)] = found[kind].reach


def remembered() -> dict[Any, Any]:
    """A memo that lasts as long as the outermost `one_version`."""
    return _calls[-1] if _calls else {}


def source_digest(kind: type) -> str:
    """The `@code` of a record. Outside a call of ours, a class keeps the one that it last had."""
    return ((None if _calls else vars(kind).get(PINNED)) or _pin(kind)).reach.source


def current_reach(kind: type) -> Reach:
    return _pin(kind).reach


def _reach(kind: type) -> Reach:
    return _came_from.get(found := reach_of(kind), found)


def _pin(kind: type) -> _Pin:
    memo, pin = remembered(), vars(kind).get(PINNED)
    if kind in memo:
        return memo[kind]
    # A class that comes back to the process that defined it is read as before.
    if pin is not None and pin.is_sent and kind not in _read_here:
        _check_imports(pin)
    else:
        reach = _reach(kind)
        if pin is None or pin.reach != reach:
            setattr(kind, PINNED, pin := _Pin(kind, reach, imported_by(kind)))
        pin.is_sent = False
        _read_here.add(kind)
    # JAX may have traced a helper before we first saw it.
    suspect = pin.reach.has_helpers and not pin.is_sent
    now_is((kind.__module__, kind.__qualname__), pin.reach, suspect_if_new=suspect)
    memo[kind] = pin
    return pin


def _check_imports(pin: _Pin) -> None:
    for (module, name), expected in pin.imported.items():
        if (module, name) not in _found_here:
            with contextlib.suppress(ImportError):  # then it came with the class
                _found_here[module, name] = imported_digest(pin.kind, module, name)
        require(
            _found_here.get((module, name), expected) == expected,
            f"this worker finds another {module}.{name} than the sweep began with: it was edited "
            "since, or changed in memory. Run again, or give --workers 0",
        )


def now_is(what: Any, version: Any, *, suspect_if_new: bool = False) -> None:
    """Caches go by equal configs, which may since have come to compute something else."""
    is_stale = _latest[what] != version if what in _latest else suspect_if_new
    _latest[what] = version
    if not is_stale:
        return
    if "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("attn_research.") else ():
            if hasattr(type(value), "cache_clear"):
                value.cache_clear()
