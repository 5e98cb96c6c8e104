"""The three kinds of label: a class, values, or a reward for each option."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray
from scipy import optimize, special

from attn_research.arrays.encoding import ArrayBatch, moments
from attn_research.arrays.examples import Examples, chunks, real_positions
from attn_research.arrays.linear import MOST_COLUMNS, Rows, least_squares
from attn_research.arrays.network import Outputs
from attn_research.arrays.scoring import ACCURACY, MSE, REWARD
from attn_research.arrays.store import ArrayStore, Description
from attn_research.arrays.task import MOST_SYMBOLS, ArrayTask, Counts, Predictions, count_of
from attn_research.core.errors import require
from attn_research.text.metrics.measures import PPL
from attn_research.text.objective import TrainConfig

LINEAR = "a linear model"
_FOR_SHARPNESS = 2000  # training examples


def _read_at(task: ArrayTask, examples: Examples) -> np.ndarray:
    """`[rows, read]`: true where there is a label."""
    if task.readout == "each":
        return real_positions(examples)
    return np.ones((len(examples["inputs"]), 1), bool)


def _check_shape(task: ArrayTask, examples: Examples, where: str, more_axes: int) -> None:
    shape, each = examples["labels"].shape, task.readout == "each"
    wanted = examples["inputs"].shape[: 1 + each]
    require(
        shape[: len(wanted)] == wanted and len(shape) <= len(wanted) + more_axes and all(shape),
        f"{where}: labels has the shape {shape}, and task.readout={task.readout} needs {wanted}"
        f"{', perhaps with one more axis' * more_axes}: a label for each "
        + ("position" if each else 'example. For one at each position, set task.readout="each"'),
    )


def _linear(task: ArrayTask, train: Examples, data: Description, targets: Rows) -> Rows | None:
    """None where there is no such model, or it would be large."""
    sizes = math.prod(data.shape), data.outputs
    if data.symbols or task.readout == "each" or max(sizes) > MOST_COLUMNS:
        return None

    def features(examples: Examples) -> np.ndarray:
        inputs = task.encoded(examples, data)
        real = real_positions(examples)[..., None] if "lengths" in examples else 1
        return (inputs * real).reshape(len(inputs), -1)

    return least_squares(train, features, targets)


def _counts(values: np.ndarray, weights: np.ndarray) -> Counts:
    return np.stack([(values * weights).sum(1), weights.sum(1)], axis=1).astype(float)


@dataclass(frozen=True, kw_only=True)
class Classification(ArrayTask):
    """A class for each example or position, judged by perplexity, with accuracy beside it.

    Args:
        readout: Where the outputs are read: "each" position, the "mean" of all, the "first", the
            "last", or a "class_token" that is put before them. With "each", -1 is no label.
        patches: For images, how many patches there are along each side.
        probe: Whether the report counts the seeds that solve the task.

    Examples:
        >>> Classification(readout="class_token", patches=4).main_metric
        'ppl'
    """

    probe: bool = False
    measures = (PPL, ACCURACY)

    def unread(self, train: TrainConfig) -> dict[str, tuple[Any, str]]:
        return {}

    def chance(self, dataset: ArrayStore) -> float:
        return math.log(dataset.description.outputs)

    def check_labels(self, examples: Examples, where: str) -> None:
        if self.readout != "each" and examples["labels"].shape[1:] == (1,):
            examples["labels"] = examples["labels"][:, 0]
        _check_shape(self, examples, where, 0)
        labels, least = examples["labels"], -(self.readout == "each")
        require(
            labels.dtype.kind != "f" or bool((labels % 1 == 0).all()),
            f"{where}: labels must be whole numbers, as they are classes. For values, set "
            "task=Regression",
        )
        require(
            least <= int(labels.min()) and int(labels.max()) < MOST_SYMBOLS,
            f"{where}: classes must be from 0 to {MOST_SYMBOLS - 1:,}, and these labels are from "
            f"{labels.min()} to {labels.max()}",
        )
        require(bool(self._classes(examples)[1].any()), f"{where}: no position has a label")

    def _classes(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        labels = examples["labels"].reshape(len(examples["labels"]), -1).astype(np.int32)
        return labels.clip(0), _read_at(self, examples) & (labels >= 0)

    def describe_labels(self, splits: dict[str, Examples]) -> dict[str, Any]:
        labels, counted = self._classes(splits["train"])
        require(np.ptp(labels[counted]) > 0, "every training example has the same class")
        return {"outputs": count_of(splits, "labels", "class")}

    def labelled(self, batch: ArrayBatch, examples: Examples, data: Description) -> ArrayBatch:
        labels, counted = self._classes(examples)
        return batch.replace(labels=labels, weights=batch.weights * counted)

    def loss(
        self, outputs: Outputs, batch: ArrayBatch, key: PRNGKeyArray, train: TrainConfig, terms: Any
    ) -> Float[Array, ""]:
        smoothing = train.label_smoothing
        return train.loss.total(outputs, batch.labels, batch.weights, terms, smoothing=smoothing)

    def predictions(
        self, outputs: Predictions, examples: Examples, data: Description
    ) -> Predictions:
        return special.log_softmax(outputs, axis=-1)

    def counts(self, predictions: Predictions, examples: Examples) -> dict[str, Counts]:
        labels, counted = self._classes(examples)
        logs = special.log_softmax(predictions, axis=-1)
        loss = _counts(-np.take_along_axis(logs, labels[..., None], -1)[..., 0], counted)
        right = _counts(100 * (predictions.argmax(-1) == labels), counted)
        return {"loss": loss, PPL.key: loss, ACCURACY.key: right}

    def baselines(self, train: Examples, data: Description) -> dict[str, Any]:
        labels, counted = self._classes(train)
        logs = np.log1p(np.bincount(labels[counted], minlength=data.outputs))
        found = {"the classes' frequencies": lambda x: np.tile(logs, (*_read_at(self, x).shape, 1))}
        fit = _linear(self, train, data, lambda x: self._classes(x)[0] == np.arange(data.outputs))
        if fit is None:
            return found
        # Least squares gives scores, and one factor makes them logits.
        stride = -(-len(labels) // _FOR_SHARPNESS)
        fitted = fit(some := {name: x[::stride] for name, x in train.items()})[:, None]
        factor = optimize.minimize_scalar(
            lambda x: self.counts(x * fitted, some)["loss"][:, 0].sum(), bounds=(0, 30)
        ).x
        return found | {LINEAR: lambda x: factor * fit(x)[:, None]}


@dataclass(frozen=True, kw_only=True)
class Regression(ArrayTask):
    """One or more values for each example or position, judged by their mean squared error.

    Args:
        readout: Where the outputs are read, as for `Classification`.
        patches: For images, how many patches there are along each side.

    Examples:
        >>> Regression(readout="each").main_metric
        'mse'
    """

    measures = (MSE,)

    def check_labels(self, examples: Examples, where: str) -> None:
        _check_shape(self, examples, where, 1)

    def _values(self, examples: Examples) -> Predictions:
        return examples["labels"].reshape(*_read_at(self, examples).shape, -1)

    def describe_labels(self, splits: dict[str, Examples]) -> dict[str, Any]:
        values, counted = self._values(train := splits["train"]), _read_at(self, train)
        mean, deviation = moments(values[rows][counted[rows]] for rows in chunks(values))
        # The score weighs every output alike, so the loss has one unit for all.
        unit = (math.sqrt(np.square(deviation).mean()),)
        return {"outputs": len(mean), "label_mean": mean, "label_deviation": unit}

    def labelled(self, batch: ArrayBatch, examples: Examples, data: Description) -> ArrayBatch:
        values = (self._values(examples) - np.array(data.label_mean)) / data.label_deviation
        return batch.replace(labels=values.astype(np.float32))

    def loss(
        self, outputs: Outputs, batch: ArrayBatch, key: PRNGKeyArray, train: TrainConfig, terms: Any
    ) -> Float[Array, ""]:
        errors = jnp.square(outputs * batch.gain - batch.labels).mean(-1)
        return (errors * batch.weights).sum() + sum(terms.values())

    def predictions(
        self, outputs: Predictions, examples: Examples, data: Description
    ) -> Predictions:
        return outputs * data.label_deviation + data.label_mean

    def counts(self, predictions: Predictions, examples: Examples) -> dict[str, Counts]:
        errors = np.square(predictions - self._values(examples)).mean(-1)
        return dict.fromkeys(("loss", MSE.key), _counts(errors, _read_at(self, examples)))

    def baselines(self, train: Examples, data: Description) -> dict[str, Any]:
        found = {"the mean": lambda x: np.broadcast_to(data.label_mean, self._values(x).shape)}
        fit = _linear(self, train, data, lambda x: self._values(x)[:, 0])
        return found if fit is None else found | {LINEAR: lambda x: fit(x)[:, None]}


@dataclass(frozen=True, kw_only=True)
class Choice(Regression):
    """Choosing the option with the most reward, judged by its share of the best reward.

    The labels are every option's reward, and the model learns to predict them.

    Args:
        readout: With "each", the positions are the options. Otherwise the outputs are.
        patches: For images, how many patches there are along each side.
        temperature: With one, it is a bandit: training draws an option from softmax(predictions /
            temperature), and is told that reward alone. Its unit is the rewards' deviation.

    Examples:
        >>> Choice(readout="each", temperature=0.5).main_metric
        'reward'
    """

    temperature: float | None = None
    measures = (REWARD,)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature is not None and self.temperature <= 0:
            raise ValueError(f"temperature must be above 0, not {self.temperature}")

    def check_labels(self, examples: Examples, where: str) -> None:
        _check_shape(self, examples, where, self.readout != "each")
        labels = examples["labels"]
        require(
            labels[0].size > 1 and labels.min() >= 0 and labels.max() > 0,
            f"{where}: labels must hold a reward for each of two or more options, none below 0 and "
            f"some above; they are {labels.shape}, from {labels.min()} to {labels.max()}",
        )

    def describe_labels(self, splits: dict[str, Examples]) -> dict[str, Any]:
        # One mean serves all options, or a bandit would start out knowing which is best.
        found = super().describe_labels(splits)
        return found | {"label_mean": (float(np.mean(found["label_mean"])),)}

    def loss(
        self, outputs: Outputs, batch: ArrayBatch, key: PRNGKeyArray, train: TrainConfig, terms: Any
    ) -> Float[Array, ""]:
        if self.temperature is None:
            return super().loss(outputs, batch, key, train, terms)
        offered = jnp.broadcast_to(batch.weights[..., None] > 0, outputs.shape)
        logits = jnp.where(offered, outputs / self.temperature, -1e30).reshape(len(outputs), -1)
        drawn = jax.random.categorical(key, logits)[:, None]
        errors = (outputs - batch.labels).reshape(logits.shape)
        seen = jnp.square(jnp.take_along_axis(errors, drawn, axis=1)[:, 0])
        return (seen * batch.weights.sum(1)).sum() + sum(terms.values())

    def counts(self, predictions: Predictions, examples: Examples) -> dict[str, Counts]:
        offered = _read_at(self, examples)[..., None]
        guesses, rewards = (
            np.where(offered, x, -np.inf).reshape(len(x), -1)
            for x in (predictions, self._values(examples))
        )
        best = guesses == guesses.max(1, keepdims=True)  # a tie is settled by chance
        got = np.where(best, rewards, 0).sum(1) / best.sum(1)
        loss = super().counts(predictions, examples)["loss"]
        return {"loss": loss, REWARD.key: np.stack([100 * got, rewards.max(1)], axis=1)}

    def baselines(self, train: Examples, data: Description) -> dict[str, Any]:
        guess, *others = super().baselines(train, data).items()
        return {"a random choice": guess[1], **dict(others)}
