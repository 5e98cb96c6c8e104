"""Turning SIGTERM and Ctrl-C into a request to save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(KeyboardInterrupt):
    """Training stopped on request, and its state is saved."""

    def __init__(self, message: str, signal: int | None = None) -> None:
        super().__init__(message)
        self.signal = signal


class StopRequest:
    signal: int | None = None

    def is_set(self) -> bool:
        return self.signal is not None

    def set(self, number: int, frame: object = None) -> None:
        self.signal = number


_heard: list[StopRequest] = []


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """SIGUSR2 is how Slurm, through submitit, warns of a time limit."""
    if threading.current_thread() is not threading.main_thread():  # which alone hears signals
        yield _heard[-1] if _heard else StopRequest()
        return
    _heard.append(requested := StopRequest())
    names = ("SIGINT", "SIGTERM", "SIGUSR2")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {n: signal.signal(n, requested.set) for n in numbers}
    try:
        yield requested
    finally:
        _heard.pop()
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
