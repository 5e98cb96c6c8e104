"""One run's side of the training loop: its logs, its checkpoints, and how it ended."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from attn_research.core.errors import log
from attn_research.layers.params import Params
from attn_research.text.tasks.task import Feed
from attn_research.training import checkpoint, hosts
from attn_research.training.metrics_log import LAST_STEPS, Line, MetricsLog
from attn_research.training.optimizer import Rates
from attn_research.training.step import TrainState

Steps = dict[str, Float[np.ndarray, " steps"]]  # "loss", "nll" and "tokens" are sums
_SUMS = ("loss", "nll", "tokens")


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float
    tokens_per_second: float
    seconds_left: float


@dataclass(kw_only=True, eq=False)
class Lane:
    folder: Path
    seed: int
    rates: Rates
    feed: Feed
    steps: int
    dev_loss: Callable[[Params], float]
    utilisation: Callable[[float], Line]  # of tokens a second
    on_progress: Callable[[Progress], None]
    first_params: Callable[[Params], Params] | None = None  # in place of the seed's, given those
    step: int = 0
    seconds: float = 0.0  # in training steps, over all starts; a share of its program's
    diverged: str | None = None
    metrics: MetricsLog | None = None
    _window: list[float] = field(default_factory=lambda: [0.0] * 4)  # the sums, and their seconds
    _recent: collections.deque[tuple[int, Steps]] = field(
        default_factory=lambda: collections.deque(maxlen=LAST_STEPS)
    )
    _logged: int = 0

    def restore(self, step: int, like: TrainState) -> TrainState:
        state, notes = checkpoint.restore(self.folder / "checkpoints" / str(step), like)
        self.step, self.seconds, self._window = notes["step"], notes["seconds"], notes["window"]
        self._logged = self.step
        log.info("resuming %s from step %d", self.folder, self.step)
        return state

    def took(self, steps: Steps, seconds: float, sharing: int) -> None:
        """`sharing` lanes took `seconds` over these steps together."""
        finite = np.isfinite(steps["loss"])
        count = len(finite) if finite.all() else int(finite.argmin()) + 1
        self._recent.append((self.step, {name: x[:count] for name, x in steps.items()}))
        self.step += count
        if not finite.all():
            raise Diverged(f"the loss is not finite at step {self.step:,}")
        self.seconds += seconds / sharing
        added = (*(float(steps[name].sum()) for name in _SUMS), seconds / sharing)
        self._window = [a + b for a, b in zip(self._window, added, strict=True)]
        loss, _, tokens, spent = self._window
        left = (self.steps - self.step) * sharing * self.seconds / self.step
        self.on_progress(Progress(self.step, self.steps, loss / tokens, tokens / spent, left))

    def log(self, params: Params | None) -> None:
        """Losses are means since the last line, and the diagnostics are the last step's."""
        (loss, nll, tokens, seconds), self._window = self._window, [0.0] * 4
        line = self._line(*self._recent[-1], -1) | {
            "loss": loss / tokens,
            "nll": nll / tokens,
            "tokens": tokens,
            "tokens_per_second": tokens / seconds,
            **self.utilisation(tokens / seconds),
        }
        if params is not None:
            line["dev_loss"] = self.dev_loss(params)
        self._write(line)

    def save(self, state: TrainState) -> None:
        if not all(jax.device_get([_is_finite(x) for x in jax.tree.leaves(state)])):
            raise Diverged(f"the weights are not finite after step {self.step:,}")
        parent = self.folder / "checkpoints"
        notes = {"step": self.step, "seconds": self.seconds, "window": self._window}
        checkpoint.save(parent / str(self.step), state, notes)
        hosts.on_leader(lambda: checkpoint.prune(parent, self.step))

    def give_up(self, reason: str) -> None:
        self.diverged = reason
        lines = [self._line(n, x, i) for n, x in self._recent for i in range(len(x["loss"]))]
        for line in lines[-LAST_STEPS:]:
            if line["step"] > self._logged:
                self._write(line)

    def _line(self, before: int, steps: Steps, index: int) -> Line:
        values = {name: float(x[index]) for name, x in steps.items()}
        values |= {name: values[name] / max(1, values["tokens"]) for name in ("loss", "nll")}
        step = before + range(len(steps["loss"]))[index] + 1
        return {"step": step} | {
            name: x if math.isfinite(x) else None for name, x in values.items()
        }

    def _write(self, line: Line) -> None:
        self._logged = line["step"]
        if self.metrics is not None:
            self.metrics.write(line)


_is_finite = jax.jit(lambda x: jnp.isfinite(x).all())  # compiled once for each distinct shape
