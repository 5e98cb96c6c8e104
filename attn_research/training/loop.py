"""The training loop: steps, logs, checkpoints and stops."""

import collections
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.devices import hosts
from attn_research.errors import log
from attn_research.models.params import Params
from attn_research.training import checkpoint
from attn_research.training.compile import CompiledStep, abstract_state, initial_state
from attn_research.training.metrics_log import Line, MetricsLog
from attn_research.training.optimizer import Rates, learning_rate
from attn_research.training.step import Recipe, Sums, TrainState
from attn_research.training.stopping import Interrupted, StopRequest

# The host reads the results of a step this far back, so the devices always have work queued and
# the next batch is built and sent while they are busy.
_AHEAD = 2
_STOP_VOTE_EVERY = 10  # steps; a vote between hosts drains their queues
_PROFILED = range(5, 10)  # steps after the start


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    loss: float
    tokens_per_second: float
    seconds_left: float


@dataclass(kw_only=True)
class Loop:
    recipe: Recipe
    rates: Rates
    compiled: CompiledStep
    folder: Path
    dev_loss: Callable[[Params], float]
    utilisation: Callable[[float], Line]  # of tokens a second
    on_progress: Callable[[Progress], None]
    stop: StopRequest
    step: int = 0
    seconds: float = 0.0  # in training steps, over all starts
    _window: list[float] = field(default_factory=lambda: [0.0] * 4)  # the sums, and their seconds
    _queued: collections.deque[Sums] = field(default_factory=collections.deque)
    _clock: float = 0.0

    def run(self, seed: int) -> Params:
        """The final weights, averaged if the recipe asks for it."""
        train, state = self.recipe.train, self._start(seed)
        first, evaluate_every = self.step, train.evaluate_every or math.ceil(train.steps / 10)
        with contextlib.ExitStack() as stack:
            metrics = (
                stack.enter_context(MetricsLog(self.folder, first)) if hosts.is_leader() else None
            )
            profile = stack.enter_context(contextlib.ExitStack())
            self._clock = time.perf_counter()
            for step in range(first + 1, train.steps + 1):
                if train.profile and step - first == _PROFILED.start:
                    profile.enter_context(jax.profiler.trace(self.folder / "tensorboard"))
                batch = self.compiled.batches.on_devices(step - 1)
                state, sums = self.compiled.update(state, batch, self.rates)
                self._queued.append(sums)
                last = step == train.steps
                evaluates = last or step % evaluate_every == 0
                logs = evaluates or step % train.log_every == 0
                votes = jax.process_count() == 1 or step % _STOP_VOTE_EVERY == 0
                stops = votes and not last and hosts.on_any(self.stop.is_set())
                saves = stops or (step % train.checkpoint_every == 0 and not last)
                self._collect(leave=0 if logs or saves else _AHEAD)
                if step - first == _PROFILED.stop:
                    profile.close()
                if logs:
                    line = self._line(state.params if evaluates else None)
                    if metrics is not None:
                        metrics.write(line)
                if saves:
                    self._save(state)
                if stops:
                    where = f"step {step:,} of {train.steps:,}"
                    raise Interrupted(f"stopped at {where}, and saved", self.stop.signal)
                if logs or saves:
                    self._clock = time.perf_counter()
        return state.params if state.average is None else state.average

    def _start(self, seed: int) -> TrainState:
        layout, parent = self.compiled.batches.layout, self.folder / "checkpoints"
        newest = hosts.on_leader(lambda: checkpoint.newest_whole(parent))
        if newest is None:
            return initial_state(self.recipe, layout, seed)
        state, notes = checkpoint.restore(parent / str(newest), abstract_state(self.recipe, layout))
        self.step, self.seconds, self._window = notes["step"], notes["seconds"], notes["window"]
        log.info("resuming %s from step %d", self.folder, self.step)
        return state

    def _collect(self, *, leave: int) -> None:
        while len(self._queued) > leave:
            sums = [float(np.asarray(x)) for x in self._queued.popleft()[:3]]
            self.step += 1
            if not math.isfinite(sums[0]):
                raise Diverged(f"the loss is not finite at step {self.step:,}")
            previous, self._clock = self._clock, time.perf_counter()
            self.seconds += self._clock - previous
            added = (*sums, self._clock - previous)
            self._window = [a + b for a, b in zip(self._window, added, strict=True)]
            loss, _, tokens, seconds = self._window
            steps = self.recipe.train.steps
            left = (steps - self.step) * self.seconds / self.step
            self.on_progress(Progress(self.step, steps, loss / tokens, tokens / seconds, left))

    def _line(self, params: Params | None) -> Line:
        (loss, nll, tokens, seconds), self._window = self._window, [0.0] * 4
        steps = self.recipe.train.steps
        rate = learning_rate(self.recipe.optimizer, self.rates, self.step, steps=steps)
        line = {
            "step": self.step,
            "loss": loss / tokens,
            "nll": nll / tokens,
            "learning_rate": float(rate),
            "tokens": tokens,
            "tokens_per_second": tokens / seconds,
            **self.utilisation(tokens / seconds),
        }
        if params is not None:
            line["dev_loss"] = self.dev_loss(params)
        return line

    def _save(self, state: TrainState) -> None:
        if not _all_finite(state):
            raise Diverged(f"the weights are not finite after step {self.step:,}")
        parent = self.folder / "checkpoints"
        notes = {"step": self.step, "seconds": self.seconds, "window": self._window}
        checkpoint.save(parent / str(self.step), state, notes)
        hosts.on_leader(lambda: checkpoint.prune(parent, self.step))


_is_finite = jax.jit(lambda x: jnp.isfinite(x).all())  # compiled once for each distinct shape


def _all_finite(state: TrainState) -> bool:
    return all(jax.device_get([_is_finite(x) for x in jax.tree.leaves(state)]))
