"""What FILE.py:NAME names, and the sweep in a file."""

import ast
import os
import re
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, describe, require, unknown
from attn_research.core.scripts import built_in_files, load_file
from attn_research.sweeps.declaration import Sweep


def load_value(reference: str) -> Any:
    """What FILE.py:NAME names. A class is made, with its defaults or as in FILE.py:NAME(x=1)."""
    found = re.fullmatch(r"(.+?):(\w+)(\(.*\))?", reference)
    if found is None:
        raise UserError(f"expected FILE.py:NAME, not {reference!r}")
    file, name, brackets = found.groups()
    names = vars(load_file(Path(file)))
    if name not in names:
        raise unknown(f"name in {file}", name, [each for each in names if each[0] != "_"])
    if not brackets and not isinstance(names[name], type):
        return names[name]
    values, keywords = _arguments(name + (brackets or "()"))
    try:
        return names[name](*values, **keywords)
    except (TypeError, ValueError) as error:
        advice = "" if brackets else f". Give its fields, as in {file}:{name}(FIELD=VALUE)"
        raise UserError(
            f"cannot make {name}{brackets or '()'}: {describe(error)}{advice}"
        ) from None


def _arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        match ast.parse(text, mode="eval").body:
            case ast.Call(func=ast.Name(), args=values, keywords=keywords):
                named = {str(each.arg): ast.literal_eval(each.value) for each in keywords}
                return list(map(ast.literal_eval, values)), named
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    raise UserError(f"cannot read {text}: give numbers, quoted text, True, False or None")


def load_sweep(name: str | os.PathLike[str]) -> Sweep:
    """A built-in sweep by its name, or the one in a file.

    Args:
        name: Such as "table3", or a Python file that defines `sweep`. The file is run.

    Examples:
        >>> load_sweep("table3").config("A-h1", scale="paper").model.heads
        1
    """
    built_in, name = built_in_files(), str(name)
    if name not in built_in and not name.endswith(".py"):
        raise unknown("sweep", name, [*built_in, "FILE.py"])
    names = vars(load_file(built_in.get(name, Path(name))))
    if isinstance(names.get("sweep"), Sweep):
        return names["sweep"]
    found = [value for value in names.values() if isinstance(value, Sweep)]
    require(len(found) == 1, f"{name} must define `sweep = Sweep(...)`")
    return found[0]
