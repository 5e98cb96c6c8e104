"""One run's side of the training loop: its logs, its checkpoints, and how it ended."""

import collections
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.core.errors import log
from attn_research.training import checkpoint, hosts
from attn_research.training.metrics_log import LAST_STEPS, Line, MetricsLog
from attn_research.training.optimizer import Rates
from attn_research.training.step import TrainState
from attn_research.training.workload import Diverged, Feed, Params, Sums, Workload, figures


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float
    speed: str  # such as "1,200 tokens/s"
    seconds_left: float


@dataclass(kw_only=True, eq=False)
class Lane:
    workload: Workload
    folder: Path
    seed: int
    rates: Rates
    feed: Feed  # the workload's, or an equal one that other lanes read too
    steps: int
    peak_flops: float | None = None  # of its devices, if that is known
    on_progress: Callable[[Progress], None]
    first_params: Callable[[Params], Params] | None = None  # in place of the seed's, given those
    step: int = 0
    seconds: float = 0.0  # in training steps, over all starts; a share of its program's
    diverged: str | None = None
    short_loss: float | None = None  # the dev loss of its `ShortRun`
    metrics: MetricsLog | None = None
    _window: list[float] = field(
        default_factory=list
    )  # since the last line: the sums, then seconds
    _recent: collections.deque[tuple[int, Sums]] = field(
        default_factory=lambda: collections.deque(maxlen=LAST_STEPS)
    )
    _logged: int = 0

    @property
    def notes(self) -> dict[str, Any]:
        """What is saved beside its weights."""
        return {"step": self.step, "seconds": self.seconds, "short_loss": self.short_loss}

    def restore(self, step: int, like: TrainState) -> TrainState:
        state, notes = checkpoint.restore(self.folder / "checkpoints" / str(step), like)
        self.step, self.seconds, self._window = notes["step"], notes["seconds"], notes["window"]
        self._logged, self.short_loss = self.step, notes.get("short_loss")
        log.info("resuming %s from step %d", self.folder, self.step)
        return state

    def took(self, steps: Sums, seconds: float, sharing: int) -> None:
        """`steps` has a value for each step. `sharing` lanes took `seconds` over them together."""
        finite = np.isfinite(steps.loss)
        count = len(finite) if finite.all() else int(finite.argmin()) + 1
        self._recent.append((self.step, jax.tree.map(lambda x: x[:count], steps)))
        self.step += count
        if not finite.all():
            raise Diverged(f"the loss is not finite at step {self.step:,}")
        self.seconds += seconds / sharing
        sums = (float(x.sum()) for x in (steps.loss, *steps.others.values(), steps.size))
        pairs = itertools.zip_longest(self._window, (*sums, seconds / sharing), fillvalue=0.0)
        self._window = [a + b for a, b in pairs]
        loss, *_, size, spent = self._window
        left = (self.steps - self.step) * sharing * self.seconds / self.step
        speed = f"{size / spent:,.0f} {self.workload.unit}/s"
        self.on_progress(Progress(self.step, self.steps, loss / size, speed, left))

    def log(self, params: Params | None) -> None:
        """Losses are means since the last line, and the diagnostics are the last step's."""
        (*sums, size, seconds), self._window = self._window, []
        (before, steps), unit, cost = self._recent[-1], self.workload.unit, self.workload.cost
        line = self._line(before, steps, -1)
        line |= {name: x / size for name, x in zip(("loss", *steps.others), sums, strict=True)}
        flops = cost.flops / cost.units * size / seconds
        line |= {unit: size, f"{unit}_per_second": size / seconds, "model_flops_per_second": flops}
        if self.peak_flops is not None:
            line["mfu"] = flops / self.peak_flops
        if params is not None:
            line["dev_loss"] = self.workload.dev_loss(params)
        self._write(line)

    def save(self, state: TrainState) -> None:
        if not all(jax.device_get([_is_finite(x) for x in jax.tree.leaves(state)])):
            raise Diverged(f"the weights are not finite after step {self.step:,}")
        parent = self.folder / "checkpoints"
        checkpoint.save(parent / str(self.step), state, self.notes | {"window": self._window})
        hosts.on_leader(lambda: checkpoint.prune(parent, self.step))

    def give_up(self, reason: str) -> None:
        self.diverged = reason
        lines = [self._line(n, x, i) for n, x in self._recent for i in range(len(x.loss))]
        for line in lines[-LAST_STEPS:]:
            if line["step"] > self._logged:
                self._write(line)

    def _line(self, before: int, steps: Sums, index: int) -> Line:
        values = figures(jax.tree.map(lambda x: x[index], steps), self.workload.unit)
        step = before + range(len(steps.loss))[index] + 1
        return {"step": step} | {
            name: float(x) if math.isfinite(x) else None for name, x in values.items()
        }

    def _write(self, line: Line) -> None:
        self._logged = line["step"]
        if self.metrics is not None:
            self.metrics.write(line)


_is_finite = jax.jit(lambda x: jnp.isfinite(x).all())  # compiled once for each distinct shape
