"""A row that is a command or a function: what it takes, and what it is known by."""

import functools
import inspect
import math
import numbers
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attn_research.core.errors import UserError, log, require
from attn_research.core.files import file_digest
from attn_research.core.specs.reach import reach_of
from attn_research.trial.dials import MOST_DOUBLINGS, RATE, Dial

FIRST_RATE = 1e-3
_BLANK = re.compile(r"\{([A-Za-z_]\w*)\}")
_TAKEN = ("seed", "command", "start")  # a record's config gives these names another meaning
_SCRIPTS = (".py", ".sh", ".jl", ".r", ".yaml", ".yml", ".toml", ".gin")


@dataclass(frozen=True)
class Program:
    text: str  # a folder holds one for each row
    takes: frozenset[str]  # the seed, and the settings that are tuned
    words: tuple[str, ...] = ()
    function: Callable[..., Any] | None = None

    def filled(self, values: Mapping[str, float]) -> list[str]:
        """Other braces, as in JSON, stay as they are."""
        return [_BLANK.sub(lambda x: str(values.get(x[1], x[0])), word) for word in self.words]

    def scripts(self) -> dict[str, str]:
        """A hash of each file of code or settings that the command names."""
        paths = (Path(word.rpartition("=")[2]) for word in self.words if len(word) < 256)
        named = (path for path in paths if path.suffix.lower() in _SCRIPTS and path.is_file())
        return {str(path): file_digest(path)[:16] for path in named}


def _command(row: str, text: str, names: set[str]) -> Program:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"the command of {row} cannot be split into words: {error}") from None
    require(bool(words), f"the command of {row} is empty")
    hint = "; to set a variable, begin with `env`" * ("=" in words[0])
    require(
        bool(shutil.which(words[0])),
        f"the command of {row} starts with {words[0]!r}, which is no program that can be run{hint}",
    )
    for word in words:
        require(
            word not in ("|", "||", "&&", ">", ">>", "<", "2>&1"),
            f"the command of {row} has {word!r}, but is run with no shell; put it in a script",
        )
        if (blank := _BLANK.fullmatch(word.rpartition("=")[2])) and blank[1] not in names:
            raise UserError(
                f"the command of {row} has {blank[0]}, which nothing fills in. The learning rate "
                f"is {{rate}}; to tune another setting, give --tune {blank[1]}=FIRST"
            )
    return Program(shlex.join(words), frozenset(names & {*_BLANK.findall(text)}), tuple(words))


def _function(row: str, function: Callable[..., Any], names: set[str]) -> Program:
    signature = inspect.signature(function)
    takes = names & signature.parameters.keys()
    if any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values()):
        takes = takes | {"seed"} | (names - {RATE})
    try:
        signature.bind(**dict.fromkeys(takes))
    except TypeError as error:
        raise UserError(f"{row} cannot be called with {sorted(takes)} by name: {error}") from None
    inner = function.func if isinstance(function, functools.partial) else function
    # The hash that tells whether a user's part was edited follows a class to all that it reaches.
    holder = type("Holder", (), {"__module__": "__main__", "run": staticmethod(function)})
    text = f"{getattr(inner, '__name__', type(inner).__name__)}() #{reach_of(holder).source[:8]}"
    return Program(text, frozenset(takes), function=function)


def programs_of(rows: Mapping[str, Any], tune: Mapping[str, float]) -> dict[str, Program]:
    names, programs = {"seed", RATE, *tune}, dict[str, Program]()
    require(len({x.casefold() for x in rows}) == len(rows), "two rows' names differ only in case")
    for row, given in rows.items():
        require(
            bool(row) and row == row.strip() and row.isprintable(),
            f"a row's name must be printable text with no space at its ends, not {row!r}",
        )
        require(isinstance(given, str) or callable(given), f"{row} is no command and no function")
        program = (_command if isinstance(given, str) else _function)(row, given, names)
        require(
            "seed" in program.takes,
            f"{row} takes no {'{seed}' if program.words else 'seed'}, so its runs cannot be paired",
        )
        programs[row] = program
    return programs


def dials_of(programs: Mapping[str, Program], tune: Mapping[str, float]) -> dict[str, list[Dial]]:
    """By row, the rate first. Empty if no program takes a rate."""
    for name, first in tune.items():
        require(name not in _TAKEN, f"{name} cannot be tuned; give the setting another name")
        require(
            isinstance(first, numbers.Real) and 0 < first < math.inf,
            f"the search for {name} must start from a number above 0, not {first!r}",
        )
        require(
            any(name in program.takes for program in programs.values()),
            f"{name} is to be tuned, but no command has {{{name}}}, and no function takes it",
        )
    if len(lacking := [x for x, y in programs.items() if RATE not in y.takes]) == len(programs):
        require(not tune, "a search begins with the learning rate, which must be named {rate}")
        return {}
    require(not lacking, f"{', '.join(lacking)} takes no {{rate}}, so the trial would not be fair")
    if RATE not in tune:
        log.info("the search starts from a rate of %g; --tune rate=FIRST gives another", FIRST_RATE)
    rate = Dial(RATE, float(tune.get(RATE, FIRST_RATE)))
    others = [_dial(name, first) for name, first in tune.items() if name != RATE]
    return {row: [rate, *(x for x in others if x.name in y.takes)] for row, y in programs.items()}


def _dial(name: str, first: float) -> Dial:
    whole = isinstance(first, numbers.Integral)
    dial = Dial(name, int(first) if whole else float(first), whole)
    steps = range(0, -MOST_DOUBLINGS, -1)
    lowest = next((x for x in steps if not 0 < dial.at(x - 1) != dial.at(x)), -MOST_DOUBLINGS)
    return Dial(name, dial.first, whole, lowest, MOST_DOUBLINGS)
