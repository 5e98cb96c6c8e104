"""What a row's tuning runs found."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from attn_research.report.scores import uniform_loss
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.reading import Run
from attn_research.training.optimizer import OptimizerConfig

_FAR_WORSE = 0.1  # nats a token


def peak_rate(config: dict[str, Any]) -> float:
    """Of a config as a record holds it."""
    fields = {key: config["optimizer"][key] for key in ("peak_rate", "rate_scale", "warmup_steps")}
    return OptimizerConfig(**fields).peak(config["model"]["d_model"])


def half_steps_of(first: float, rate: float) -> int:
    """A rate's place on the search's grid, each a factor of √2 from the last."""
    return round(2 * math.log2(rate / first))


def tuning_loss(record: Record) -> float:
    """Of a finished run."""
    return record.metrics["dev_loss"] if record.status == "done" else math.inf


@dataclass(frozen=True)
class RateSearch:
    records: dict[float, Record]  # by rising rate
    first: float  # where the search began
    chosen: float | None  # the rate of the runs that judge

    @classmethod
    def of(cls, runs: Iterable[Run], first: float, chosen: float | None) -> Self:
        records = {peak_rate(run.record.config): run.record for run in runs}
        return cls(dict(sorted(records.items())), first, chosen)

    @property
    def losses(self) -> dict[float, float]:
        return {rate: tuning_loss(each) for rate, each in self.records.items() if each.finished}

    @property
    def sensitivity(self) -> float | None:
        """The mean loss over the least, at the five rates around the best whole step.

        After Wortsman et al. 2023, over the one range that every search covers: a factor of 4. A
        run that diverged has the loss of a uniform guess.
        """
        losses = {half_steps_of(self.first, rate): loss for rate, loss in self.losses.items()}
        whole = [step for step in losses if step % 2 == 0 and losses[step] < math.inf]
        centre = min(whole, key=losses.__getitem__, default=None)
        if centre is None or not losses.keys() >= (near := set(range(centre - 2, centre + 3))):
            return None
        uniform = uniform_loss(next(iter(self.records.values())))
        capped = [min(losses[step], uniform) for step in sorted(near)]
        return sum(capped) / len(capped) - min(capped)

    @property
    def cliff(self) -> float | None:
        """The next rate above the chosen one, if it diverged or did far worse."""
        losses, chosen = self.losses, self.chosen
        if chosen is None or chosen not in losses:
            return None
        above = next((rate for rate in losses if rate > chosen), None)
        return above if above and losses[above] > losses[chosen] + _FAR_WORSE else None

    @property
    def bracketed(self) -> bool:
        """Whether a lower and a higher rate both did worse than the chosen one."""
        losses, chosen = self.losses, self.chosen
        if chosen is None or chosen not in losses:
            return False
        worse = [rate for rate, loss in losses.items() if loss > losses[chosen]]
        return bool(worse) and min(worse) < chosen < max(worse)
