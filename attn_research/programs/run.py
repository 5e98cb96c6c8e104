"""One run of a program, from its seed and settings to its record."""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from attn_research.core.errors import UserError, describe, log
from attn_research.core.files import digest
from attn_research.core.locks import locked
from attn_research.programs.program import Program
from attn_research.runs.record import FILE, Record
from attn_research.training.process import python_path
from attn_research.training.stopping import Interrupted
from attn_research.trial.dials import RATE

_MOST_NATS = 700  # past which a perplexity overflows
_TAIL_BYTES, _TAIL_LINES = 4000, 12
_POLL, _FIRST_NOTICE = 0.1, 60  # seconds
_CALL = "from attn_research.programs.run import call_pickled; call_pickled()"


@dataclass(frozen=True)
class ProgramRun:
    name: str
    program: Program
    values: dict[str, float]  # the seed, and the settings that are tuned
    folder: Path
    timeout: float | None
    in_process: bool  # whether a function is called here, rather than in a process of its own

    @property
    def record(self) -> Record | None:
        return Record.read(self.folder) if (self.folder / FILE).exists() else None

    def __call__(self, stop: threading.Event | None = None) -> None:
        """Waits for any other process that has this run, and then leaves its result be."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / ".lock", wait=True):
            if (record := self.record) is not None and record.finished:
                return
            started, scripts = time.monotonic(), self.program.scripts()
            try:
                is_here = self.in_process and self.program.function is not None
                fields = _outcome(self._call() if is_here else self._execute(stop))
            except UserError as error:
                fields = {"status": "failed", "error": str(error)}
            self.write(**fields, train_seconds=time.monotonic() - started, scripts=scripts)

    def write(self, **fields: Any) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        config = {"command": self.program.text, **self.values}
        Record(
            fingerprint=digest(config | {"seed": None}),
            config={name: value for name, value in config.items() if name != RATE},
            data={"name": "the loss that each program gave"},
            params=0,
            position_params=0,
            peak_rate=self.values.get(RATE, 0.0),
            **fields,
        ).write(self.folder)

    def _call(self) -> float:
        assert self.program.function is not None
        try:
            return _loss_of(self.program.function(**self.values))
        except Exception as error:
            raise UserError(f"it raised {describe(error)}\n{traceback.format_exc()}") from None

    def _execute(self, stop: threading.Event | None) -> float:
        words, env = self.program.filled(self.values), None
        if self.program.function is not None:
            (call := self.folder / "call.pickle").write_bytes(cloudpickle.dumps(self))
            words = [sys.executable, "-P", "-c", _CALL, str(call)]
            env = os.environ | {"PYTHONPATH": python_path()}
        out, errors = self.folder / "stdout.txt", self.folder / "stderr.txt"
        for path in (out, errors):  # a run that outlived a killed trial may still write to these
            path.unlink(missing_ok=True)
        with out.open("wb") as stdout, errors.open("wb") as stderr:
            try:
                process = subprocess.Popen(
                    words, 0, None, subprocess.DEVNULL, stdout, stderr, env=env, process_group=0
                )
            except OSError as error:
                raise UserError(f"it could not be started: {describe(error)}") from None
            try:
                fault = self._wait(process, stop)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # with all that it has started
                process.wait()
                (self.folder / "call.pickle").unlink(missing_ok=True)
        printed = _tail(out)
        with contextlib.suppress(ValueError, IndexError):
            # A program may print nan and then give up.
            if not math.isfinite(loss := float(printed[-1])) and process.returncode >= 0:
                return loss
            if not fault:
                return loss
        fault = fault or ("its last line is no number" if printed else "it printed nothing")
        output = "".join(f"\n    {line}" for line in (*printed, *_tail(errors)))
        raise UserError(fault + output)

    def _wait(self, process: subprocess.Popen[bytes], stop: threading.Event | None) -> str:
        """What went wrong, if anything."""
        started, notice_at = time.monotonic(), _FIRST_NOTICE
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if (code := process.wait(_POLL)) < 0:
                    return f"it was ended by signal {-code}"
                return f"it exited with status {code}" * bool(code)
            if stop is not None and stop.is_set():
                raise Interrupted("the trial stopped")
            seconds = time.monotonic() - started
            if self.timeout is not None and seconds > self.timeout:
                return f"it was stopped at the time limit of {self.timeout:g} s"
            if self.timeout is None and seconds > notice_at:
                notice_at *= 4
                said = "".join(
                    f", and last printed {x!r}" for x in _tail(self.folder / "stdout.txt")[-1:]
                )
                log.info(
                    "%s has run for %d min%s; --timeout sets a limit",
                    self.name,
                    seconds // 60,
                    said,
                )


def _tail(path: Path) -> list[str]:
    """Its last lines that are not blank."""
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()
    lines[:1] = [f"…{line}" if start else line for line in lines[:1]]
    return [line.rstrip() for line in lines if line.strip()][-_TAIL_LINES:]


def _loss_of(returned: Any) -> float:
    try:
        return float(returned)
    except (TypeError, ValueError):
        raise UserError(f"the function must return its loss, not {returned!r}") from None


def _outcome(loss: float) -> dict[str, Any]:
    if not abs(loss) < _MOST_NATS:
        unit = ", which is far beyond a mean in nats" * math.isfinite(loss)
        return {"status": "diverged", "error": f"its loss was {loss:g}{unit}"}
    return {"status": "done", "metrics": {"dev_loss": loss, "dev_ppl": math.exp(loss)}}


def call_pickled() -> None:
    """Makes a function a command like any other."""
    run = pickle.loads(Path(sys.argv[1]).read_bytes())
    print(f"\n{_loss_of(run.program.function(**run.values))}")
