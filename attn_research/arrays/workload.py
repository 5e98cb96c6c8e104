"""Training a network on arrays."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Int, PRNGKeyArray

from attn_research.arrays.encoding import ArrayBatch
from attn_research.arrays.model import ArrayModel
from attn_research.arrays.network import ArrayNetwork
from attn_research.arrays.store import ArrayStore, Description
from attn_research.layers.logs import LOGS, LOSSES, added_losses, diagnostics
from attn_research.layers.params import initialised
from attn_research.layers.products import cpu_rules
from attn_research.text.data.packing import shuffled
from attn_research.text.objective import TrainConfig
from attn_research.training.mesh import Layout, compute_type
from attn_research.training.workload import Evaluation, Feed, Params, RowNumbers, Sums, Workload


def initial_params(network: ArrayNetwork, like: ArrayBatch, key: PRNGKeyArray) -> Params:
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)
    drawn = network.lazy_init(key, shapes.inputs, shapes.places)["params"]
    return initialised(drawn, network.config, key)


@dataclass(frozen=True)
class Labelling:
    """The `Objective` of every workload on arrays."""

    task: Any
    network: ArrayNetwork
    train: TrainConfig
    data: Description
    tuned_for_cpu: bool
    like: ArrayBatch = field(compare=False)  # whose shapes follow from the other fields

    @property
    def dtype(self) -> DTypeLike:
        return self.network.dtype

    def init(self, key: PRNGKeyArray) -> Params:
        return initial_params(self.network, self.like, key)

    def loss(
        self, params: Params, batch: ArrayBatch, key: PRNGKeyArray, step: Int[Array, ""], given: Any
    ) -> Sums:
        key, task_key = jax.random.split(key)
        bound = self.network.bind({"params": params}, rngs={"dropout": key}, mutable=[LOGS, LOSSES])
        with cpu_rules(self.tuned_for_cpu):
            outputs, _ = bound(batch.inputs, batch.places, train=True)
        terms = added_losses(bound, batch.weights)
        loss = self.task.loss(outputs, batch, task_key, self.train, terms)
        means, peaks = diagnostics(bound, batch.weights, terms)
        return Sums(loss, batch.weights.sum(), {}, means, peaks)


class ArrayWorkload(Workload):
    unit = "labels"
    objective: Labelling

    def __init__(self, config: Any, store: ArrayStore, layout: Layout) -> None:
        task, data = config.task, store.description
        dtype = compute_type(config.train.precision, layout.device)
        network = task.network(config.model, data, dtype=dtype, remat=config.train.remat)
        on_cpu = layout.device.platform == "cpu" and dtype == jnp.float32
        settings = dataclasses.replace(config.train, short_budget=None)
        self.objective = Labelling(task, network, settings, data, on_cpu, task.sample(store))
        train = task.examples(store.split("train"))
        count = len(train["inputs"])
        order = functools.lru_cache(2)(lambda epoch: shuffled(count, config.seed, epoch))

        def rows(numbers: RowNumbers) -> ArrayBatch:
            chosen = [order(n // count)[n % count] if n >= 0 else 0 for n in numbers.tolist()]
            return task.batch({name: x[chosen] for name, x in train.items()}, data, numbers >= 0)

        self.feed = Feed(rows, task.rows_per_update(config, store))
        cost = task.cost(config, store)
        labels = cost.units * store.facts["labels_an_example"]
        self.cost = dataclasses.replace(cost, units=max(1, round(labels)))
        self._store, self._task, self._layout = store, task, layout

    def model(self, params: Params) -> ArrayModel:
        network, data = self.objective.network.clone(remat=False), self._store.description
        return ArrayModel(
            network=network, params=params, task=self._task, data=data, layout=self._layout
        )

    def dev_loss(self, params: Params) -> float:
        dev = self._task.examples(self._store.split("dev"))
        return self.model(params).scores(dev, "dev").metrics["dev_loss"]

    def evaluate(self, params: Params, split: str) -> Evaluation:
        model, examples = self.model(params), self._task.examples(self._store.split(split))
        found = model.scores(examples, split)
        return dataclasses.replace(found, checks={"isolation": model.check(examples)})

    def keep(self, folder: Path) -> None:
        self._store.description.write(folder)
        for split in self._store.facts["examples"].keys() - {"train"}:
            self._store.copy_split(split, folder)
