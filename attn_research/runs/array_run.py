"""What the folder of a run on arrays holds: its model, and its held-out examples."""

from pathlib import Path

import jax

from attn_research.arrays.examples import Examples, hash_of, read_npz
from attn_research.arrays.model import ArrayModel
from attn_research.arrays.store import Description
from attn_research.arrays.task import ArrayTask
from attn_research.arrays.workload import initial_params
from attn_research.core.errors import require
from attn_research.layers.model_config import for_any_device
from attn_research.runs.config import RunConfig
from attn_research.runs.record import Record
from attn_research.training import checkpoint
from attn_research.training.mesh import Layout, compute_type


def held_out(folder: Path, task: ArrayTask, split: str) -> Examples:
    require((path := folder / f"{split}.npz").is_file(), f"the data of {folder} had no {split} set")
    stored, known = read_npz(path), Record.read(folder).data.get(f"{split}_hash")
    require(known in (None, hash_of(stored)), f"{path} is not the set that the run was scored on")
    return task.examples(stored)


def open_model(folder: Path, saved: Path, config: RunConfig, layout: Layout) -> ArrayModel:
    task = config.task
    assert isinstance(task, ArrayTask)
    data, dtype = Description.read(folder), compute_type(config.train.precision, layout.device)
    network = task.network(for_any_device(config.model), data, dtype=dtype)
    like = task.batch({name: x[:1] for name, x in held_out(folder, task, "dev").items()}, data)
    shapes = jax.eval_shape(lambda: {"params": initial_params(network, like, jax.random.key(0))})
    params = checkpoint.restore(saved, layout.abstract(shapes))[0]["params"]
    return ArrayModel(network=network, params=params, task=task, data=data, layout=layout)
