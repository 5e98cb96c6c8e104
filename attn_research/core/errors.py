"""The error that a user can mend, and the logger that carries notices."""

import difflib
import errno
import logging
from collections.abc import Iterable

log = logging.getLogger("attn_research")

MEMORY_ADVICE = (
    "Spread the model with --mesh fsdp=N, set train.remat=true or a larger train.microbatches, "
    "or choose a smaller --scale"
)


class UserError(ValueError):
    """Bad input or a bad setting. The message names the cause and is shown without a traceback.

    Examples:
        >>> try:
        ...     override(SCALES["mini"], {"model.heads": 0})
        ... except UserError as error:
        ...     print(error)
        model.heads must be above 0, not 0
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a misspelt name, with the nearest match or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(name.casefold(), choices, n=1)
    if nearest:
        return UserError(f"unknown {kind} {name!r}; did you mean {choices[nearest[0]]!r}?")
    return UserError(f"unknown {kind} {name!r}; the choices are {', '.join(choices.values())}")


def counted(number: int, noun: str, one: str = "", many: str = "") -> str:
    """As in "1 line" and "2 lines", perhaps with a verb: "1 line is" and "2 lines are"."""
    return (f"1 {noun} {one}" if number == 1 else f"{number:,} {noun}s {many}").rstrip()


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):  # TensorStore calls a full disk RESOURCE_EXHAUSTED too
        return error.errno == errno.ENOMEM
    signs = ("RESOURCE_EXHAUSTED", "Out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def describe(error: BaseException) -> str:
    """The one place where an error becomes a message."""
    if isinstance(error, UserError):
        return str(error)
    if is_out_of_memory(error):
        return f"out of memory ({str(error).partition(chr(10))[0][:200]}). {MEMORY_ADVICE}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"{type(error).__name__}: {error}"
