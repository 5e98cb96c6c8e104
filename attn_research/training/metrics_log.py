"""A run's metrics, as JSON Lines and for TensorBoard."""

import json
import math
import re
import time
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from attn_research.core.files import write_atomically

Line = dict[str, Any]  # None stands for a value that is not finite
LAST_STEPS = 10  # that a diverged run logs one by one
_POINTS = 30
_NOT_DIAGNOSTICS = re.compile(r"nll|tokens|examples|\w+_per_second|mfu|learning_rate|dev_loss")


def read_metrics(folder: Path) -> list[Line]:
    path, lines = folder / "metrics.jsonl", []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            lines.append(json.loads(text))
        except ValueError:  # the line that a kill cut short
            break
    return lines


def thinned(lines: list[Line], *, ends_badly: bool) -> dict[str, list[Any]]:
    """The loss and the diagnostics as short columns, for a record."""
    end = len(lines) - (LAST_STEPS if ends_badly else 1)
    stride = math.ceil(len(lines) / _POINTS)
    kept = [line for n, line in enumerate(lines, 1) if n % stride == 0 or n > end]
    names = (x for x in (lines[-1] if lines else ()) if not _NOT_DIAGNOSTICS.fullmatch(x))
    columns = {name: [line.get(name) for line in kept] for name in names}
    return {
        name: [float(f"{x:.4g}") if isinstance(x, float) else x for x in column]
        for name, column in columns.items()
    }


class MetricsLog:
    """Forgets what was logged after `step`, since those steps are about to be taken again."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        path = folder / "metrics.jsonl"
        kept = [line for line in read_metrics(folder) if line["step"] <= step]
        write_atomically(path, "".join(json.dumps(line) + "\n" for line in kept))
        self._file = path.open("a", buffering=1)
        for events in (folder / "tensorboard").glob("events.*"):
            events.unlink()
        (folder / "tensorboard").mkdir(exist_ok=True)
        # Not SummaryWriter: on a full disk its thread dies alone, and the next write waits for it.
        self._board = EventsWriter(str(folder / "tensorboard" / "events"))
        for line in kept:
            self._draw(line)

    def write(self, line: Line) -> None:
        self._file.write(json.dumps(line, allow_nan=False) + "\n")
        self._draw(line)

    def _draw(self, line: Line) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=line["step"])
        for name in line.keys() - {"step"}:
            value = math.nan if line[name] is None else line[name]
            event.summary.value.add(tag=name, simple_value=value)
        self._board.write_event(event)
        self._board.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        with self._file:
            self._board.close()
