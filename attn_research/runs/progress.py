"""Progress bars in a terminal or notebook, and a line now and then in a log file."""

import datetime
import importlib.util
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import rich.progress
from rich.console import Console

from attn_research.core.errors import log

if TYPE_CHECKING:
    from attn_research.training.lane import Progress

_LINE_EVERY = 60.0  # seconds


class ProgressDisplay:
    def __init__(self) -> None:
        console = Console(stderr=True)
        has_widgets = importlib.util.find_spec("ipywidgets") is not None
        self._live = has_widgets if console.is_jupyter else console.is_terminal
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[state]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not self._live,
        )

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def watcher(self, name: str) -> Callable[["Progress"], None]:
        self.forget(name)
        bar = self._bars.add_task(name, total=None, state="compiling")
        last_line = time.monotonic()

        def show(now: "Progress") -> None:
            nonlocal last_line
            state = (
                f"step {now.step:,}/{now.steps:,}  loss {now.loss:.3f}  "
                f"{now.speed}  "
                f"{datetime.timedelta(seconds=round(now.seconds_left))} left"
            )
            shown = "evaluating" if now.step == now.steps else state
            self._bars.update(bar, completed=now.step, total=now.steps, state=shown)
            if not self._live and time.monotonic() - last_line > _LINE_EVERY:
                last_line = time.monotonic()
                log.info("%s  %s", name, state)

        return show

    def forget(self, name: str) -> None:
        for task in self._bars.tasks:
            if task.description == name:
                self._bars.remove_task(task.id)
