"""A network with its weights, on a mesh."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from attn_research.arrays.encoding import ArrayBatch
from attn_research.arrays.examples import Examples, check_layout, named
from attn_research.arrays.isolation import check_isolation
from attn_research.arrays.network import ArrayNetwork
from attn_research.arrays.scoring import scores
from attn_research.arrays.store import Description
from attn_research.core.errors import require
from attn_research.training.mesh import KEPT_PROGRAMS, Layout
from attn_research.training.workload import Evaluation, Params

_POSITIONS_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayModel:
    """What `load_run` gives for a run on arrays.

    Args:
        network: The Flax module. It maps a batch's `inputs` and `places` to outputs and features.
        params: Its weights.
        task: The run's.
        data: The shapes of its data, and how that is scaled.
        layout: The mesh that it runs on.

    Examples:
        >>> def classes_of(images):
        ...     return load_run("runs/images").predict(images).argmax(-1)
    """

    network: ArrayNetwork
    params: Params
    task: Any
    data: Description
    layout: Layout

    def predict(self, inputs: ArrayLike, **others: ArrayLike) -> Float[np.ndarray, "examples ..."]:
        """Log probabilities, values or rewards, along a last axis.

        Args:
            inputs: As in the data's files, and not scaled.
            **others: Whichever of `lengths`, `positions`, `mask` and the like the data had.
        """
        found = self._predictions(self._checked(inputs, others))
        return found if self.task.readout == "each" else found[:, 0]

    def batch(self, inputs: ArrayLike, **others: ArrayLike) -> ArrayBatch:
        """What `network` reads of the same arguments: their scaled `inputs`, and their `places`."""
        return self.task.batch(self._checked(inputs, others), self.data)

    def _checked(self, inputs: ArrayLike, others: dict[str, ArrayLike]) -> Examples:
        where, data = "the examples", self.data
        examples = named({x: np.asarray(y) for x, y in {"inputs": inputs, **others}.items()}, where)
        check_layout(examples, where, data.has)
        self.task.check_inputs(examples, where)
        given, has = examples["inputs"], self.task.shown(examples)
        require(
            (given.shape[1:], has) == (data.shape, data.has),
            f"the model takes inputs of {data.shape} with {list(data.has)}, not of "
            f"{given.shape[1:]} with {list(has)}",
        )
        require(
            not data.symbols or (given.dtype.kind != "f" and given.max() < data.symbols),
            f"the model takes integers from 0 to {data.symbols - 1}",
        )
        return examples

    def _batches(self, examples: Examples) -> Any:
        """Of one shape, so that one program serves them all."""
        shown = {name: examples[name] for name in ("inputs", *self.data.has)}
        count, shards = len(shown["inputs"]), self.layout.row_shards
        length = self.task.encoded({"inputs": shown["inputs"][:1]}, self.data).shape[1]
        rows = shards * max(2, _POSITIONS_AT_ONCE // length // shards)
        for first in range(0, count, rows):
            numbers = np.arange(first, first + rows) % count
            yield self.task.batch({name: x[numbers] for name, x in shown.items()}, self.data)

    def _run(self, batch: ArrayBatch) -> Any:
        given = self.layout.put_rows((batch.inputs, batch.places))
        return _forward(self.network, self.layout)(self.params, *given)

    def _predictions(self, examples: Examples) -> np.ndarray:
        outputs = np.concatenate([self._run(x)[0] for x in self._batches(examples)], dtype=float)
        with np.errstate(invalid="ignore"):
            return self.task.predictions(outputs[: len(examples["inputs"])], examples, self.data)

    def scores(self, examples: Examples, split: str) -> Evaluation:
        """Every metric, named as in `dev_mse`."""
        return scores(self.task, examples, self._predictions, split)

    def check(self, examples: Examples) -> str:
        """Raises an error if the weights read what they must not, or says what was tried."""
        by_position = int(self.task.readout != "each")  # the outputs, or else the features
        batch = next(self._batches(examples))
        return check_isolation(self.network, batch, lambda x: np.asarray(self._run(x)[by_position]))


@functools.lru_cache(KEPT_PROGRAMS)
def _forward(network: ArrayNetwork, layout: Layout) -> Any:
    def forward(params: Params, *given: Any) -> Any:
        with layout.tracing(network.dtype):
            found = network.apply({"params": params}, *given)
        return jax.lax.with_sharding_constraint(found, layout.replicated)

    return layout.jit(forward)
