"""A worker process: pickled groups of jobs on stdin, JSON lines back on stdout."""

import contextlib
import dataclasses
import json
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import IO, Any

from attn_research.core.errors import describe, log
from attn_research.core.specs.source import one_version
from attn_research.training import process

_PROGRESS_EVERY = 0.25  # seconds


def _read_jobs(jobs: queue.Queue[bytes]) -> None:
    while header := sys.stdin.buffer.read(8):
        jobs.put(sys.stdin.buffer.read(int.from_bytes(header)))
    os._exit(0)  # the launcher is gone or done; what was saved is whole, and locks die with us


class _Channel(logging.Handler):
    """Carries progress and warnings to the launcher."""

    def __init__(self, stream: IO[str]) -> None:
        super().__init__(logging.WARNING)
        self._output, self._last_progress = stream, 0.0

    def send(self, **event: Any) -> None:
        self._output.write(json.dumps(event) + "\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(notice=record.getMessage(), level=record.levelno)

    def progress(self, now: Any) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_EVERY or now.step == now.steps:
            self._last_progress = time.monotonic()
            self.send(progress=dataclasses.asdict(now))


def _carry_out(message: bytes, channel: _Channel) -> dict[str, Any]:
    group = pickle.loads(message)
    logging.raiseExceptions = False  # a full disk is reported by the save that meets it
    with contextlib.ExitStack() as stack:
        files = []
        for job in group.jobs:
            job.folder.mkdir(parents=True, exist_ok=True)
            files.append(stack.enter_context((job.folder / "log.txt").open("a", encoding="utf-8")))
            log.addHandler(handler := logging.StreamHandler(files[-1]))
            stack.callback(log.removeHandler, handler)
        try:
            return {"busy": group.run(channel.progress)}
        except Exception:
            for file in files:
                traceback.print_exc(file=file)
            raise


@one_version()
def main() -> None:
    process.confine_to(list(map(int, sys.argv[1:])))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher hears Ctrl-C, and sends SIGTERM
    process.keep_freed_memory()
    process.collect_garbage_seldom()
    channel = _Channel(os.fdopen(os.dup(1), "w", buffering=1))
    os.dup2(2, 1)  # what a variant prints must not reach the channel
    process.quieten_libraries()
    process.import_tensorboard_writer()
    log.addHandler(channel)
    jobs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_read_jobs, args=(jobs,), daemon=True).start()
    while True:
        message = jobs.get()
        try:
            channel.send(**_carry_out(message, channel))
        except KeyboardInterrupt:
            channel.send(interrupted=True)
        except Exception as error:
            channel.send(failed=describe(error))


if __name__ == "__main__":
    main()
