"""Which runs one compiled program serves: those that differ only in numbers that it is given."""

import dataclasses

import numpy as np

from attn_research.core.specs.fields import own_classes
from attn_research.layers.dropout import DropRate
from attn_research.runs.config import RunConfig
from attn_research.training.config import TrainConfig
from attn_research.training.optimizer import Rates

_ANY = 0.1  # stands for a number that the program is given


def _is_given_regularisers(config: RunConfig) -> bool:
    """A user's part may read the config's own values."""
    return config.train.loss == TrainConfig.loss and not any(own_classes(config.model))


def rates_of(config: RunConfig) -> Rates:
    rates = Rates.of(config.optimizer, config.model.d_model)
    if not _is_given_regularisers(config):
        return rates
    dropout, smoothing = config.model.dropout, config.train.label_smoothing
    return rates._replace(
        dropout=DropRate.of(dropout) if dropout else None,
        smoothing=np.float32(smoothing) if smoothing else None,
    )


def without_rates(config: RunConfig) -> RunConfig:
    """Less its seed, what `rates_of` holds, and what is only measured at the end.

    A dropout or a smoothing of 0 stays, since the program is then shorter.
    """
    model, train = config.model, config.train
    if _is_given_regularisers(config):
        model = dataclasses.replace(model, dropout=model.dropout and _ANY)
        train = dataclasses.replace(train, label_smoothing=train.label_smoothing and _ANY)
    optimizer = dataclasses.replace(
        config.optimizer, peak_rate=None, rate_scale=1.0, final_rate=0.0
    )
    return RunConfig(
        model=model, task=config.task, data=config.data, optimizer=optimizer, train=train
    )
