"""A row's config at a rate that the search gives it."""

import dataclasses

from attn_research.core.specs import override
from attn_research.runs.config import RunConfig
from attn_research.trial.search import tuning_seed


def at_rate(config: RunConfig, rate: float) -> RunConfig:
    """The whole schedule is scaled, its final rate too."""
    final = config.optimizer.final_rate * rate / config.optimizer.peak(config.model.d_model)
    rates = {"peak_rate": rate, "rate_scale": 1.0, "final_rate": float(f"{final:.6g}")}
    return override(config, {f"optimizer.{name}": value for name, value in rates.items()})


def tuning_run(config: RunConfig, rate: float) -> RunConfig:
    seed = tuning_seed(config.seed)
    return dataclasses.replace(at_rate(config, rate), seed=seed, score_test=False, metrics=())
