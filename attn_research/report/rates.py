"""What a row's tuning runs found about its rate."""

import math
from dataclasses import dataclass

from attn_research.trial import search
from attn_research.trial.measures import Measure


@dataclass(frozen=True)
class RateSearch:
    losses: dict[float, float]  # by rising rate; infinite where the run diverged
    chosen: float | None  # the rate of the runs that judge, which may lie between those
    measure: Measure
    chance: float | None  # the score of a model that learnt nothing

    def _around_best(self) -> list[float]:
        """The best rate and its two neighbours, or nothing if it lacks one."""
        rates = list(self.losses)
        place = rates.index(search.best(self.losses)) if rates else 0
        return rates[place - 1 : place + 2] if 0 < place < len(rates) - 1 else []

    @property
    def sensitivity(self) -> float | None:
        """The mean loss over the least, at the best rate and at √2 to each side of it.

        After Wortsman et al. 2023, over the one range that every search covers. A run that
        diverged counts as chance, and leaves no figure if that is unknown.
        """
        if not (rates := self._around_best()) or rates[-1] > 2.1 * rates[0]:
            return None
        worst = math.inf if self.chance is None else self.measure.sign * self.chance
        capped = [min(self.losses[rate], worst) for rate in rates]
        return None if math.inf in capped else sum(capped) / len(capped) - min(capped)

    @property
    def cliff(self) -> float | None:
        """The next rate above the best one, if it diverged or did far worse."""
        if self.chosen is None or not (rates := self._around_best()):
            return None
        limit = self.losses[rates[1]] + self.measure.gap(search.CLIFF)
        return rates[2] if self.losses[rates[2]] > limit else None

    @property
    def bracketed(self) -> bool:
        """Whether a lower and a higher rate both did worse than the best."""
        rates = self._around_best()
        return bool(rates) and all(self.losses[x] > self.losses[rates[1]] for x in rates[::2])
