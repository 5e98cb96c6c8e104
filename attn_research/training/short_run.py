"""The same run on a shorter budget. It shares the long run's steps until their rates part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from attn_research.training.dispatch import Dispatch
from attn_research.training.lane import Lane
from attn_research.training.optimizer import learning_rate
from attn_research.training.step import Recipe


@dataclass(frozen=True)
class ShortRun:
    fork: int  # the steps that the two share
    factors: Float[np.ndarray, "lanes steps"]  # its rates over the long run's, from then on

    @classmethod
    def of(cls, recipe: Recipe, share: float, lanes: Sequence[Lane]) -> Self:
        whole = recipe.train.steps
        steps = np.arange(1, max(1, round(share * whole)) + 1)

        def rates(budget: int) -> np.ndarray:
            return np.array(
                [learning_rate(recipe.optimizer, x.rates, steps, steps=budget) for x in lanes]
            )

        factors = rates(len(steps)) / rates(whole).clip(np.finfo(np.float32).tiny)
        fork = min([len(steps) - 1, *np.flatnonzero((factors != 1).any(0))])
        return cls(int(fork), factors[:, fork:])

    def trained(
        self, dispatch: Dispatch, lanes: Sequence[Lane], state: Any, stops: Callable[[], bool]
    ) -> Any | None:
        """The last state, from a copy of the long run's at the fork. None if it was stopped."""
        state, feeds = jax.tree.map(jnp.copy, state), [lane.feed for lane in lanes]
        for step, factors in enumerate(self.factors.T, self.fork):
            rates = [
                x.rates._replace(peak=factor * x.rates.peak, final=factor * x.rates.final)
                for x, factor in zip(lanes, factors, strict=True)
            ]
            state, sums = dispatch.run(
                state, dispatch.load(feeds, step, 1), dispatch.join(rates), 1
            )
            jax.block_until_ready(sums)
            if stops():
                return None
        return state
