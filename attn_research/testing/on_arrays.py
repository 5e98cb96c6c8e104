"""What a part must keep to on arrays, tried on a few of the task's own examples."""

from typing import Any

import jax
import numpy as np

from attn_research.arrays.isolation import check_isolation
from attn_research.arrays.workload import initial_params
from attn_research.core.errors import require
from attn_research.layers.model_config import for_any_device
from attn_research.testing.contract import moved

_ROWS = 32


def check_on_arrays(config: Any, dtype: Any) -> str:
    task, store = config.task, config.task.prepare(config)
    network = task.network(for_any_device(config.model), store.description, dtype=dtype)
    batch, key = task.sample(store, _ROWS), jax.random.key(0)
    drawn = jax.jit(lambda key: initial_params(network, batch, key))(key)
    params = moved(jax.device_get(drawn), np.random.default_rng(0))

    @jax.jit
    def run(params: Any, batch: Any) -> Any:
        found, pull = jax.vjp(
            lambda x: network.apply({"params": x}, batch.inputs, batch.places), params
        )
        return found[task.readout != "each"], pull(found)

    checked = check_isolation(network, batch, lambda x: np.asarray(run(params, x)[0]))
    gradients = jax.tree.leaves(run(params, batch)[1])
    require(all(np.isfinite(x).all() for x in gradients), "non-finite gradients")
    return checked
