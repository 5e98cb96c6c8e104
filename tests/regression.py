"""A workload with no tokens: a linear regression on inputs with two axes."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.training.workload import Cost, Diverged, Evaluation, Feed, Sums, Task, Workload
from attn_research.trial.measures import Measure, jackknife, ratio

SIZES = {"train": 300, "dev": 200}
MSE = Measure(key="mse", label="MSE", name="squared error", higher_is_better=False, tie=0.01)


class Table:
    folder = Path()

    @property
    def facts(self):
        return {"train_hash": "a", "dev_hash": "b", "examples": SIZES, "notices": []}

    def split(self, name):
        random = np.random.default_rng(SIZES[name])
        x = random.normal(size=(SIZES[name], 4, 2)).astype(np.float32)
        y = x.reshape(len(x), -1) @ np.linspace(-1, 1, 8) + random.normal(0, 0.1, len(x))
        return x, y.astype(np.float32)


def predict(params, x):
    return (x * params["kernel"]).sum((1, 2))


@dataclass(frozen=True)
class SquaredError:
    dtype = jnp.float32

    def init(self, key):
        return {"kernel": 0.1 * jax.random.normal(key, (4, 2))}

    def loss(self, params, batch, key, step, given):
        errors = jnp.square(predict(params, batch["x"]) - batch["y"]) * batch["real"]
        return Sums(errors.sum(), batch["real"].sum(), {}, {}, {})


class RegressionWorkload(Workload):
    objective = SquaredError()

    def __init__(self, config, table):
        (x, y), self.table = table.split("train"), table
        order = np.random.default_rng(config.seed).permutation(len(x))

        def rows(numbers):
            chosen = order[numbers % len(x)]
            return {"x": x[chosen], "y": y[chosen], "real": np.float32(numbers >= 0)}

        self.feed, self.cost = Feed(rows, config.task.rows), config.task.cost(config)

    def errors(self, params, split):
        x, y = self.table.split(split)
        return np.square(predict(jax.device_get(params), x) - y, dtype=float)

    def dev_loss(self, params):
        if not np.isfinite(loss := float(self.errors(params, "dev").mean())):
            raise Diverged("the held-out error is not finite")
        return loss

    def evaluate(self, params, split):
        errors = self.errors(params, split)
        mean, moves = jackknife(ratio, np.stack([errors, np.ones(len(errors))], axis=1))
        described = {"measure": dataclasses.asdict(MSE), "without_block": moves.tolist()}
        return Evaluation({f"{split}_mse": mean}, measured={f"{split}_mse": described})


@dataclass(frozen=True)
class Regression(Task):
    rows: int = 30
    main_metric = "mse"

    def prepare(self, config):
        return Table()

    def cost(self, config, dataset=None):
        examples = self.rows * config.train.steps
        return Cost(params=8, units=examples, flops=6.0 * 8 * examples)

    def workload(self, config, dataset, layout):
        return RegressionWorkload(config, dataset)
