"""The training loop: it keeps the devices fed, and tells each lane when to log, save and stop."""

import collections
import contextlib
import math
import operator
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from attn_research.training import hosts
from attn_research.training.compile import abstract_state, started_state
from attn_research.training.dispatch import Dispatch, loaded
from attn_research.training.lane import Lane
from attn_research.training.metrics_log import MetricsLog
from attn_research.training.short_run import ShortRun
from attn_research.training.step import Recipe
from attn_research.training.stopping import Interrupted, StopRequest
from attn_research.training.workload import Diverged, Params, Sums

_AHEAD = 2  # dispatches that the host's reading lags by, so the devices always have work queued
_STOP_VOTE_EVERY = 10  # steps; a vote between hosts drains their queues
_PROFILED = range(5, 10)  # dispatches after the start


@dataclass(kw_only=True)
class Loop:
    recipe: Recipe
    dispatch: Dispatch
    lanes: list[Lane]
    stop: StopRequest
    short_run: ShortRun | None = None
    _queued: collections.deque[tuple[Sums, int, bool]] = field(default_factory=collections.deque)
    _clock: float = 0.0

    def run(self, first: int) -> dict[Lane, Params]:
        """The final weights, averaged if asked, of each lane that did not diverge.

        Every lane has a checkpoint of step `first`, unless that is 0.
        """
        train, dispatch, state = self.recipe.train, self.dispatch, self._start(first)
        rates = dispatch.join([lane.rates for lane in self.lanes])
        with contextlib.ExitStack() as stack:
            for lane in self.lanes if hosts.is_leader() else ():
                lane.metrics = stack.enter_context(MetricsLog(lane.folder, first))
            profile = stack.enter_context(contextlib.ExitStack())
            batches = loaded(dispatch, [lane.feed for lane in self.lanes], self._spans(first))
            stack.callback(batches.close)
            self._clock = time.perf_counter()
            for number, (step, count, batch) in enumerate(batches, 1):
                if train.profile and number == _PROFILED.start:
                    profile.enter_context(jax.profiler.trace(self.lanes[0].folder / "tensorboard"))
                if self.short_run and step - count == self.short_run.fork:
                    self._branch_off(self.short_run, state)
                state, sums = dispatch.run(state, batch, rates, count)
                last = step == train.steps
                evaluates = last or step % self._evaluate_every == 0
                logs = not evaluates and step % train.log_every == 0
                self._queued.append((sums, count, logs))
                votes = jax.process_count() == 1 or step % _STOP_VOTE_EVERY == 0
                stops = votes and not last and hosts.on_any(self.stop.is_set())
                saves = stops or (step % train.checkpoint_every == 0 and not last)
                waits = evaluates or saves or (logs and dispatch.steps == 1)
                self._collect(leave=0 if waits else _AHEAD)
                if number == _PROFILED.stop:
                    profile.close()
                for lane, params in self._each(state.params).items() if evaluates else ():
                    with _watching(lane):
                        lane.log(params)
                for lane, own in self._each(state).items() if saves else ():
                    with _watching(lane):
                        lane.save(own)
                if all(lane.diverged for lane in self.lanes):
                    return {}
                if stops:
                    raise self._stopped(step)
                if evaluates or saves:
                    self._clock = time.perf_counter()
        return self._each(state.params if state.average is None else state.average)

    def _stopped(self, step: int) -> Interrupted:
        where = f"step {step:,} of {self.recipe.train.steps:,}"
        return Interrupted(f"stopped at {where}, and saved", self.stop.signal)

    def _branch_off(self, short_run: ShortRun, state: Any) -> None:
        """A stop saves the long run as it is, and the short one is trained again on resuming."""
        self._collect(leave=0)
        last = short_run.trained(
            self.dispatch, self.lanes, state, lambda: hosts.on_any(self.stop.is_set())
        )
        if last is None:
            for lane, own in self._each(state).items() if short_run.fork else ():
                with _watching(lane):
                    lane.save(own)
            raise self._stopped(short_run.fork)
        for lane, params in self._each(last.params).items():
            with contextlib.suppress(Diverged):
                lane.short_loss = lane.workload.dev_loss(params)
        self._clock = time.perf_counter()

    @property
    def _evaluate_every(self) -> int:
        return self.recipe.train.evaluate_every or math.ceil(self.recipe.train.steps / 10)

    def _start(self, first: int) -> Any:
        recipe, layout, lanes = self.recipe, self.dispatch.batches.layout, self.lanes
        if first:
            like = abstract_state(recipe, layout)
            return self.dispatch.join([lane.restore(first, like) for lane in lanes])
        if not any(lane.first_params for lane in lanes):
            return self.dispatch.initial([lane.seed for lane in lanes])
        each = [started_state(recipe, layout, x.seed, x.first_params or dict) for x in lanes]
        return self.dispatch.join(each)

    def _spans(self, done: int) -> Iterator[tuple[int, int]]:
        """The steps done before and after each dispatch, which ends wherever something is due."""
        train = self.recipe.train
        periods = (train.log_every, train.checkpoint_every, self._evaluate_every)
        while done < train.steps:
            due = [done - done % period + period for period in periods]
            due += [self.short_run.fork] if self.short_run and done < self.short_run.fork else []
            yield done, (done := min(train.steps, done + self.dispatch.steps, *due))

    def _each(self, joined: Any) -> dict[Lane, Any]:
        live = {n: lane for n, lane in enumerate(self.lanes) if not lane.diverged}
        return dict(zip(live.values(), self.dispatch.split(joined, list(live)), strict=True))

    def _collect(self, *, leave: int) -> None:
        while len(self._queued) > leave:
            sums, count, logs = self._queued.popleft()
            shape = (self.dispatch.steps, self.dispatch.lanes)
            table = jax.tree.map(lambda x, shape=shape: np.asarray(x, float).reshape(shape), sums)
            previous, self._clock = self._clock, time.perf_counter()
            for n, lane in enumerate(self.lanes):
                if not lane.diverged:
                    with _watching(lane):
                        own = jax.tree.map(operator.itemgetter((slice(count), n)), table)
                        lane.took(own, self._clock - previous, len(self.lanes))
                        if logs:
                            lane.log(None)


@contextlib.contextmanager
def _watching(lane: Lane) -> Iterator[None]:
    """A lane that diverges goes on computing, unread, and the others are none the worse."""
    try:
        yield
    except Diverged as error:
        lane.give_up(str(error))
