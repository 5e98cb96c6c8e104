"""What the tasks on arrays share: reading examples, and laying them out for the network."""

import abc
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from attn_research.arrays import sources
from attn_research.arrays.encoding import ArrayBatch, in_patches, moments, places_of, with_channels
from attn_research.arrays.examples import (
    Examples,
    check_layout,
    chunks,
    pair_names,
    read_npz,
    real_positions,
)
from attn_research.arrays.network import ArrayNetwork, Outputs, Readout
from attn_research.arrays.prepare import prepare
from attn_research.arrays.store import ArrayStore, Description
from attn_research.arrays.workload import ArrayWorkload, initial_params
from attn_research.core.errors import require
from attn_research.layers.model_config import ModelConfig
from attn_research.text.counts import product_flops, reported_counts, with_plain_kernels
from attn_research.text.data.config import DataConfig
from attn_research.text.objective import TrainConfig
from attn_research.training.mesh import Layout
from attn_research.training.workload import Cost, Task
from attn_research.trial.measures import Measure

MOST_SYMBOLS = 100_000  # or classes
Counts = Float[np.ndarray, "rows 2"]  # each example's sum, and what it is divided by
Predictions = Float[np.ndarray, "rows read outputs"]


@dataclass(frozen=True, kw_only=True)
class ArrayTask(Task):
    readout: Readout = "mean"
    patches: int | None = None
    limits_passes = False
    measures: ClassVar[tuple[Measure, ...]]  # the main one first

    def __post_init__(self) -> None:
        if self.patches is not None and self.patches < 1:
            raise ValueError(f"patches must be at least 1, not {self.patches}")
        if self.patches and self.readout == "each":
            raise ValueError('readout cannot be "each" for images, which have one label each')

    @property
    def main_metric(self) -> str:  # type: ignore[override]
        return self.measures[0].key

    # What each kind of label decides.

    @abc.abstractmethod
    def check_labels(self, examples: Examples, where: str) -> None: ...

    @abc.abstractmethod
    def describe_labels(self, splits: dict[str, Examples]) -> dict[str, Any]:
        """The fields of a `Description` that are about the outputs."""

    @abc.abstractmethod
    def labelled(self, batch: ArrayBatch, examples: Examples, data: Description) -> ArrayBatch:
        """The batch with its labels."""

    @abc.abstractmethod
    def loss(
        self, outputs: Outputs, batch: ArrayBatch, key: PRNGKeyArray, train: TrainConfig, terms: Any
    ) -> Float[Array, ""]:
        """A sum over the batch's weights, with the parts' own `terms` added."""

    @abc.abstractmethod
    def predictions(
        self, outputs: Predictions, examples: Examples, data: Description
    ) -> Predictions:
        """In the labels' own units."""

    @abc.abstractmethod
    def counts(self, predictions: Predictions, examples: Examples) -> dict[str, Counts]:
        """For each measure's key, and for "loss", which the learning curve shows."""

    @abc.abstractmethod
    def baselines(self, train: Examples, data: Description) -> dict[str, Any]:
        """Functions from examples to predictions, by name. A base must beat the first."""

    # Settings.

    def check_run(self, config: Any) -> None:
        model, name = config.model, type(self).__name__
        plain, causal = ModelConfig(), model.decoder_only
        # A part that is put in every slot reaches the one stack that there is.
        kernels, masks = (
            (model.encoder_kernel, plain.decoder_kernel),
            (model.encoder_mask, plain.decoder_mask),
        )
        meaningless = {
            "model.tie_output": (model.tie_output, "the outputs are not tokens; set it to false"),
            "model.extra_heads": (model.extra_heads, "they predict later tokens"),
            "model.whole": (model.whole, "it is a language model"),
            "model.encoder_layers": (model.encoder_layers, "there is one stack; set model.layers"),
            "model.cross_kernel": (model.cross_kernel not in kernels, "there is one stack"),
            "model.decoder_kernel": (
                not causal and model.decoder_kernel not in kernels,
                "this model is an encoder; set model.encoder_kernel",
            ),
            "model.decoder_mask": (
                not causal and model.decoder_mask not in masks,
                "this model is an encoder; set model.encoder_mask",
            ),
            "train.scheduled_sampling": (config.train.scheduled_sampling, "nothing is generated"),
            "start": (config.start, "its weights are those of a model of text"),
            "metrics": (config.metrics, "they score text"),
        }
        meaningless |= {
            f"data.{field}": (value != getattr(DataConfig, field), "it is about text")
            for field, value in vars(config.data).items()
            if field not in self.data_fields
        }
        for path, (is_set, why) in (meaningless | self.unread(config.train)).items():
            if is_set:
                raise ValueError(f"{path} has no meaning for {name} of arrays, as {why}")
        if causal and self.readout in ("first", "class_token"):
            raise ValueError(f"task.readout={self.readout} would see nothing in a causal model")

    data_fields: ClassVar[tuple[str, ...]] = ("source",)

    def unread(self, train: TrainConfig) -> dict[str, tuple[Any, str]]:
        """By path: whether a setting that its loss cannot use is set, and why it cannot."""
        return {
            "train.loss": (train.loss != TrainConfig.loss, "the labels are not classes"),
            "train.label_smoothing": (
                train.label_smoothing,
                "the labels are not classes; set it to 0",
            ),
        }

    def check_source(self, data: DataConfig) -> None:
        sources.check_name(data.source)

    def data_name(self, data: DataConfig) -> str:
        return sources.label(data.source)

    # Data.

    def prepare(self, config: Any) -> ArrayStore:
        return prepare(self, config.data)

    def files(self, place: Path) -> dict[str, Path]:
        return sources.npz_files(place)

    def read(
        self, files: dict[str, Path], data: DataConfig
    ) -> tuple[dict[str, Examples], list[str]]:
        """Each split as it is stored, and notices of how it was read."""
        splits = {name: read_npz(path) for name, path in files.items()}
        for name, examples in splits.items():
            check_layout(examples, where := str(files[name]), ("inputs", "labels"))
            self.check_inputs(examples, where)
            self.check_labels(examples, where)
        return splits, []

    def examples(self, stored: Examples) -> Examples:
        return stored

    def has_symbols(self, inputs: np.ndarray) -> bool:
        return inputs.ndim == 2 and inputs.dtype.kind != "f"

    def shown(self, examples: Examples) -> tuple[str, ...]:
        """The arrays that a model reads besides the inputs."""
        return (*sorted({"lengths", "positions"} & examples.keys()), *pair_names(examples))

    def check_inputs(self, examples: Examples, where: str) -> None:
        inputs, others = examples["inputs"], self.shown(examples)
        if self.patches:
            require(
                inputs.ndim in (3, 4) and min(inputs.shape[1:3]) >= self.patches,
                f"{where}: inputs must be [examples, height, width] or [examples, height, width, "
                f"channels], with sides of at least task.patches={self.patches}, not "
                f"{inputs.shape}. For sequences, set task.patches=none",
            )
            require(not others, f"{where}: {', '.join(others)} cannot go with task.patches")
            return
        require(
            inputs.ndim < 4,
            f"{where}: inputs must be [examples, length] or [examples, length, features], not "
            f"{inputs.shape}. For images, set task.patches",
        )
        require(
            self.readout != "class_token" or {*others} <= {"lengths"},
            f"{where}: a class token has no place in {', '.join(others)}; use another task.readout",
        )
        if self.has_symbols(inputs):
            require(
                0 <= inputs.min() <= inputs.max() < MOST_SYMBOLS,
                f"{where}: integer inputs are symbols from 0 to {MOST_SYMBOLS - 1:,}, and these "
                f"are from {inputs.min()} to {inputs.max()}. Save measurements as floats",
            )

    def describe(self, splits: dict[str, Examples]) -> Description:
        train, fields = splits["train"], self.describe_labels(splits)
        fields |= {"shape": train["inputs"].shape[1:], "has": self.shown(train)}
        if self.has_symbols(train["inputs"]):
            return Description(symbols=count_of(splits, "inputs", "symbol"), **fields)
        inputs = with_channels(train["inputs"], bool(self.patches))
        pieces = (inputs[x][real_positions(train, x)] for x in chunks(inputs))
        mean, deviation = moments(x.reshape(-1, inputs.shape[-1]) for x in pieces)
        return Description(symbols=0, mean=mean, deviation=deviation, **fields)

    def encoded(self, examples: Examples, data: Description) -> np.ndarray:
        """The inputs as `[rows, length]` symbols, or `[rows, length, features]` of unit size."""
        if data.symbols:
            return examples["inputs"].astype(np.int32)
        inputs = with_channels(examples["inputs"], bool(self.patches))
        inputs = ((inputs - np.array(data.mean)) / np.array(data.deviation)).astype(np.float32)
        return in_patches(inputs, self.patches) if self.patches else inputs

    def batch(self, examples: Examples, data: Description, kept: Any = None) -> ArrayBatch:
        """It has labels if the examples have. A row that is not `kept` counts for nothing."""
        inputs = self.encoded(examples, data)
        kept = np.ones(len(inputs), bool) if kept is None else kept
        places = places_of(examples, inputs.shape[1], kept)
        weights = np.float32(places.segments if self.readout == "each" else kept[:, None])
        batch = ArrayBatch(inputs, places, weights, weights, np.ones((len(kept), 1, 1), np.float32))
        return self.labelled(batch, examples, data) if "labels" in examples else batch

    def sample(self, store: ArrayStore, rows: int = 1) -> ArrayBatch:
        train = self.examples(store.split("train"))
        chosen = np.arange(rows) % len(train["inputs"])
        return self.batch({name: x[chosen] for name, x in train.items()}, store.description)

    # The model.

    def network(self, model: ModelConfig, data: Description, **options: Any) -> ArrayNetwork:
        sizes: Any = {"symbols": data.symbols, "outputs": data.outputs}
        return ArrayNetwork(config=model, readout=self.readout, **sizes, **options)

    def check_data(self, config: Any, dataset: ArrayStore) -> None:
        last, limit = dataset.facts["last_position"], config.model.positions.limit()
        require(
            limit is None or last < limit,
            f"the data needs {last + 1:,} positions, and model.positions has {limit}",
        )

    def trivial(self, dataset: ArrayStore) -> float:
        scores = next(iter(dataset.facts["baselines"].values()))
        return self.measures[0].judged(scores[f"dev_{self.main_metric}"])

    def rows_per_update(self, config: Any, dataset: ArrayStore) -> int:
        return max(1, round(config.train.batch_tokens / dataset.facts["length"]))

    def cost(self, config: Any, dataset: ArrayStore | None = None) -> Cost:
        """Only the data can say how large the model is, so without any it is prepared."""
        store = dataset or self.prepare(config)
        params, position_params, flops = _counted(self, with_plain_kernels(config.model), store)
        examples = config.train.steps * self.rows_per_update(config, store)
        return Cost(params, examples, flops * examples, position_params)

    def workload(self, config: Any, dataset: ArrayStore, layout: Layout) -> ArrayWorkload:
        return ArrayWorkload(config, dataset, layout)


def count_of(splits: dict[str, Examples], name: str, what: str) -> int:
    """Of symbols or classes. The training set alone decides it, as it does the model's size."""
    largest = {split: int(examples[name].max()) for split, examples in splits.items()}
    for split, found in largest.items():
        require(
            found <= largest["train"],
            f"the {split} set has the {what} {found}, and the training set none above "
            f"{largest['train']}",
        )
    return 1 + largest["train"]


@functools.lru_cache(4096)
def _counted(task: ArrayTask, model: ModelConfig, store: ArrayStore) -> tuple[int, int, float]:
    """The parameters, those of a table of positions, and the FLOPs of training on an example."""
    network, batch = task.network(model, store.description), task.sample(store)
    params = jax.eval_shape(lambda: initial_params(network, batch, jax.random.key(0)))
    count, positions = reported_counts(params, model)
    forward = jax.make_jaxpr(lambda p, x: network.apply({"params": p}, x.inputs, x.places))
    return count, positions, 3 * product_flops(forward(params, batch).jaxpr)
