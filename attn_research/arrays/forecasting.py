"""Forecasting each channel of a series from its own past."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from attn_research.arrays.encoding import ArrayBatch, moments
from attn_research.arrays.examples import SPLITS, Examples, chunks, named, read_npz
from attn_research.arrays.labels import LINEAR, Regression
from attn_research.arrays.linear import MOST_COLUMNS, least_squares
from attn_research.arrays.network import Readout
from attn_research.arrays.store import Description
from attn_research.arrays.table import read_series
from attn_research.arrays.task import Predictions
from attn_research.core.errors import require
from attn_research.text.data.config import DataConfig

_HORIZONS_A_GROUP = 2  # windows that are closer than a horizon share their labels
_LEAST_SPREAD = 1e-5  # of a window, beside its level


@dataclass(frozen=True, kw_only=True)
class Forecasting(Regression):
    """The next values of a series, judged by their mean squared error.

    Each channel is scaled to unit variance on the training part, and the error is in those units.

    Args:
        readout: Where the forecast is read: "last", "mean", "first" or "class_token".
        patches: How many equal stretches the context is cut into. Each is one position.
        context: How many steps of the past are read.
        horizon: How many steps are forecast.
        held_out: The share of a CSV file that is the test set, at its end, and the dev set before.

    Examples:
        >>> Forecasting(context=48, horizon=12, patches=6).main_metric
        'mse'
    """

    readout: Readout = "last"
    patches: int = 14
    context: int = 336
    horizon: int = 96
    held_out: float = 0.2
    data_fields = ("source", "columns", "header")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon < 1 or self.context < 1 or self.context % self.patches:
            raise ValueError(
                f"context must be a multiple of the {self.patches} patches, and it and the horizon "
                f"at least 1, not {self.context} and {self.horizon}"
            )
        if not 0 < self.held_out < 0.5:
            raise ValueError(f"held_out must be between 0 and 0.5, not {self.held_out}")

    def files(self, place: Path) -> dict[str, Path]:
        return {"all": place} if place.is_file() else super().files(place)

    def read(
        self, files: dict[str, Path], data: DataConfig
    ) -> tuple[dict[str, Examples], list[str]]:
        if "all" in files:
            whole, notices = read_series(files["all"], data.columns, data.header)
            size = round(self.held_out * len(named({"series": whole}, str(files["all"]))["series"]))
            parts = np.split(whole, [len(whole) - 2 * size, len(whole) - size])
        else:
            require(
                (data.columns, data.header, self.held_out) == (None, None, Forecasting.held_out),
                "data.columns, data.header and task.held_out are for a CSV file",
            )
            parts, notices = [_series_in(path) for path in files.values()], []
            require(
                len({x.shape[1] for x in parts}) == 1, "the splits have other numbers of channels"
            )
        least = {"train": self.context + self.horizon} | dict.fromkeys(
            SPLITS[1:], (2 * _HORIZONS_A_GROUP + 1) * self.horizon
        )
        for name, part in zip(SPLITS, parts, strict=False):
            require(
                len(part) >= least[name],
                f"the {name} part of the series has {len(part):,} steps, and needs "
                f"{least[name]:,}. Give a longer series, or a shorter task.context or task.horizon",
            )
        mean, deviation = moments(parts[0][rows] for rows in chunks(parts[0]))
        scaled, splits, start = (
            ((np.concatenate(parts) - mean) / deviation).astype(np.float32),
            {},
            0,
        )
        for name, part in zip(SPLITS, parts, strict=False):
            # A held-out part's first forecasts read the end of the part before.
            splits[name] = {"series": scaled[max(0, start - self.context) : start + len(part)]}
            start += len(part)
        return splits, notices

    def examples(self, stored: Examples) -> Examples:
        """Every window of every channel, as views."""
        channels, span = stored["series"].shape[1], self.context + self.horizon
        windows = sliding_window_view(stored["series"].ravel(), (span - 1) * channels + 1)
        windows, times = windows[:, ::channels], len(windows) // channels
        count = max(1, times // (_HORIZONS_A_GROUP * self.horizon))
        groups = np.repeat(np.arange(times) * count // times, channels)
        return {
            "inputs": windows[:, : self.context],
            "labels": windows[:, self.context :],
            "groups": groups,
        }

    def check_inputs(self, examples: Examples, where: str) -> None:
        """Any window of the context's length will do."""

    def has_symbols(self, inputs: np.ndarray) -> bool:
        return False

    def describe(self, splits: dict[str, Examples]) -> Description:
        return Description(shape=(self.context,), symbols=0, outputs=self.horizon)

    def encoded(self, examples: Examples, data: Description) -> np.ndarray:
        """Each window is brought to its own level and spread (Kim et al. 2022)."""
        level, spread = _level_and_spread(examples)
        windows = (examples["inputs"][:, None] - level) / spread
        return windows.reshape(len(windows), self.patches, -1).astype(np.float32)

    def labelled(self, batch: ArrayBatch, examples: Examples, data: Description) -> ArrayBatch:
        level, spread = _level_and_spread(examples)
        labels = examples["labels"][:, None] - level
        return batch.replace(labels=np.float32(labels), gain=np.float32(spread))

    def predictions(
        self, outputs: Predictions, examples: Examples, data: Description
    ) -> Predictions:
        level, spread = _level_and_spread(examples)
        return outputs * spread + level

    def baselines(self, train: Examples, data: Description) -> dict[str, Any]:
        found = {"the last value": lambda x: x["inputs"][:, None, -1:].repeat(self.horizon, -1)}
        if self.context > MOST_COLUMNS:
            return found

        def centred(name: str) -> Any:
            return lambda x: x[name] - _level_and_spread(x)[0][:, 0]

        fit = least_squares(train, centred("inputs"), centred("labels"))
        return found | {LINEAR: lambda x: fit(x)[:, None] + _level_and_spread(x)[0]}


def _level_and_spread(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    windows = examples["inputs"][:, None].astype(float)
    level = windows.mean(-1, keepdims=True)
    return level, windows.std(-1, keepdims=True) + _LEAST_SPREAD * (1 + abs(level))


def _series_in(path: Path) -> np.ndarray:
    arrays = read_npz(path)
    require(
        arrays.keys() == {"series"} and arrays["series"].ndim < 3 and arrays["series"].size > 0,
        f"{path} must hold one array, `series`, of [time] or [time, channels]; it has "
        + ", ".join(f"{name} {x.shape}" for name, x in arrays.items()),
    )
    return arrays["series"].reshape(len(arrays["series"]), -1)
