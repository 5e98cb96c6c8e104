"""All that training knows of a model and its data."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int, PRNGKeyArray

from attn_research.training.mesh import Layout

Params = dict[str, Any]
Batch = Any  # a tree of arrays that lead with the rows
RowNumbers = Int[np.ndarray, " rows"]  # -1 asks for an empty row, which must count for nothing
Scalar = Float[Array, ""]


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


class Sums(NamedTuple):
    """A batch's loss, as a sum, so that microbatches and devices add up before one division."""

    loss: Scalar
    size: Scalar  # how many units, such as tokens or examples, the sums run over
    others: dict[str, Scalar]  # further sums, which are logged as means
    means: dict[str, Scalar]  # diagnostics, which are averaged by `size`
    peaks: dict[str, Scalar]  # diagnostics, of which the largest is kept


def figures(sums: Sums, unit: str) -> dict[str, Any]:
    """One step's figures, under their names in `metrics.jsonl`."""
    totals, size = {"loss": sums.loss, **sums.others}, sums.size + (sums.size == 0)
    per_unit = {name: total / size for name, total in totals.items()}
    return per_unit | {unit: sums.size} | sums.means | sums.peaks


class Objective(Protocol):
    """The pure half of a workload. It is hashable, and equal ones share compiled programs."""

    @property
    def dtype(self) -> DTypeLike:
        """The type of its matrix products."""

    def init(self, key: PRNGKeyArray) -> Params: ...

    def loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray, step: Int[Array, ""], given: Any
    ) -> Sums:
        """`given` is the workload's own: numbers that may differ between lanes of one program."""


@dataclass(frozen=True)
class Feed:
    """An endless, numbered series of training rows, so any step's batch is found directly."""

    rows: Callable[[RowNumbers], Batch]
    rows_per_update: int


@dataclass(frozen=True)
class Cost:
    params: int
    units: int  # that the whole training reads
    flops: float  # of the whole training
    position_params: int = 0  # which the paper's counts leave out


@dataclass(frozen=True)
class Evaluation:
    """Scores on held-out data. A run's record keeps them in the fields of these names."""

    metrics: dict[str, float] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    sentences: dict[str, list[Any]] = field(default_factory=dict)  # counts, for intervals
    measured: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: dict[str, str] = field(default_factory=dict)  # what the weights passed, by name
    outputs: list[str] = field(default_factory=list)  # which go to a file of their own


class Workload(abc.ABC):
    """One run's model and data, on a mesh."""

    objective: Objective
    feed: Feed
    cost: Cost
    unit = "examples"  # what `Sums.size` counts, as the logs name it
    given: Any = None  # a tree of numbers for `objective.loss`

    @abc.abstractmethod
    def dev_loss(self, params: Params) -> float:
        """The learning curve plots this. It raises `Diverged` if the loss is not finite."""

    @abc.abstractmethod
    def evaluate(self, params: Params, split: str) -> Evaluation:
        """Every metric of the final weights, named as in `dev_loss`."""

    def keep(self, folder: Path) -> None:  # noqa: B027
        """Copies into a run's folder what its model needs once the data is gone."""


class Dataset(Protocol):
    """Prepared data, which can be sent to a worker."""

    @property
    def folder(self) -> Path: ...

    @property
    def facts(self) -> dict[str, Any]:
        """At least `train_hash`, `dev_hash`, the `examples` in each split, and `notices`."""


class Task(abc.ABC):
    """What a config holds to name a workload. `config` is the whole run's."""

    main_metric: str  # the key of the metric that tuning and the ladder go by
    has_source: ClassVar[bool] = False  # whether it decodes outputs from a source
    limits_passes: ClassVar[bool] = True  # whether reading the data many times spoils a verdict

    @property
    def metrics(self) -> tuple[Any, ...]:
        """Its own besides the main one. A comparison adds seeds until each is decided."""
        return ()

    def check(self, model: Any, data: Any) -> None:  # noqa: B027
        """Raises ValueError for settings that cannot go together."""

    def check_run(self, config: Any) -> None:
        """The same, given all of the config."""
        self.check(config.model, config.data)

    def check_source(self, data: Any) -> None:  # noqa: B027
        """Refuses data that is not there, and reads none."""

    def data_name(self, data: Any) -> str:
        """What records and reports call its data."""
        return type(self).__name__

    def chance(self, dataset: Any) -> float | None:
        """The main metric, as it is judged, of a model that has learnt nothing."""
        return None

    def trivial(self, dataset: Any) -> float | None:
        """The same for the simplest model of the data, which a base must beat."""
        return None

    def training_units(self, dataset: Any) -> int:
        """The size of the training data, in what `Cost.units` counts."""
        return dataset.facts["examples"]["train"]

    def passes(self, config: Any, dataset: Any) -> float:
        """How many times a run reads the training data."""
        return self.cost(config, dataset).units / self.training_units(dataset)

    @abc.abstractmethod
    def prepare(self, config: Any) -> Dataset: ...

    def check_data(self, config: Any, dataset: Any) -> None:  # noqa: B027
        """Refuses data that the model cannot hold, before anything is trained."""

    def notices(self, config: Any, dataset: Any) -> Sequence[str]:
        """What a user should know of how this config reads the data."""
        return ()

    @abc.abstractmethod
    def cost(self, config: Any, dataset: Any = None) -> Cost:
        """Without a dataset it is an estimate, for planning."""

    @abc.abstractmethod
    def workload(self, config: Any, dataset: Any, layout: Layout) -> Workload: ...

    def shared(self, config: Any) -> Any:
        """The config less what `Workload.given` holds. Lanes need it to be equal."""
        return config
