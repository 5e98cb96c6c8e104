"""The entry point, where errors become messages and exit codes."""

import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from attn_research.cli.arguments import parser
from attn_research.core.errors import UserError, describe, is_out_of_memory, log

MISTAKE, FAILURE = 2, 1
_TRAIN = ("compare", "screen", "sweep", "train")
_HOMES = {
    "sweeps": ("compare", "screen", "sweep", "plan"),
    "experiments": ("train", "prepare", "check"),
    "programs": ("trial",),
    "results": ("report",),
    "doctor": ("doctor",),
    "scoring": ("score",),
    "models": ("translate", "evaluate", "generate", "export"),
    "inspection": ("inspect",),
}
_MISTAKES = (
    UserError,
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "notice: " if record.levelno >= logging.WARNING else ""
        try:
            print(label + record.getMessage(), file=sys.stderr)  # which a progress bar may redirect
        except BrokenPipeError:  # the work goes on without a reader
            _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by whoever started us
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w")))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return _run(argv)
    except KeyboardInterrupt as stopped:
        advice = ". Run the same command to continue" if stopped.args else "interrupted"
        print(f"attn: {stopped}{advice}", file=sys.stderr)
        return 128 + (getattr(stopped, "signal", None) or signal.SIGINT)
    except Exception as error:
        expected = isinstance(error, UserError | OSError) or is_out_of_memory(error)
        if not expected or os.environ.get("ATTN_TRACEBACK"):
            raise
        print(f"attn: error: {describe(error)}", file=sys.stderr)
        return MISTAKE if isinstance(error, _MISTAKES) else FAILURE


def _run(argv: Sequence[str] | None) -> int:
    arguments = parser().parse_args(argv)
    from attn_research.training import process

    home = next(home for home, names in _HOMES.items() if arguments.command in names)
    if argv is None:  # the process is ours, and not that of a caller
        process.quieten_libraries()
        log.addHandler(_Notices())
        if home not in ("scoring", "programs"):  # a user's program gets no settings of ours
            process.keep_freed_memory()
            process.collect_garbage_seldom()
            process.cache_compiled_programs()
            process.compile_quickly_for_gpus()
        if arguments.command in (*_TRAIN, "doctor"):
            process.import_tensorboard_writer()
        if arguments.command not in ("train", "generate"):
            logging.getLogger("attn_research.kernels").setLevel(logging.WARNING)
    command = getattr(importlib.import_module(f"attn_research.cli.{home}"), arguments.command)
    status = FAILURE if arguments.command in (*_TRAIN, "trial") else 0  # if cut short
    try:
        status = command(arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        _discard(sys.stdout)
    return status
