"""Compiling the real step for a TPU that this machine does not have.

It happens in a child process, since libtpu must be configured before it loads, cannot be unloaded,
and ends the process on some bad input.
"""

import importlib.util
import json
import os
import pickle
import re
import subprocess
import sys
from typing import Any

import cloudpickle
import numpy as np

from attn_research.core.errors import UserError, log, require, unknown
from attn_research.layers.kernels.accelerated import assume_platform
from attn_research.runs.config import RunConfig
from attn_research.text.objective import NextToken
from attn_research.training.compile import USABLE_MEMORY, DoesNotFit, compile_step
from attn_research.training.mesh import Layout
from attn_research.training.peaks import peak_flops
from attn_research.training.process import python_path
from attn_research.training.step import Recipe

_MEMORY_GIB = {"v4": 30.75, "v5e": 15.75, "v5p": 95.0, "v6e": 31.25}
_ASSUMED_UTILISATION = 0.3
# Six times sooner than at full effort, and within a few percent of its memory.
_LOW_EFFORT = {"JAX_OPTIMIZATION_LEVEL": "O0", "JAX_EXEC_TIME_OPTIMIZATION_EFFORT": "-1.0"}
_OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TPU_SKIP_MDS_QUERY": "1",  # or libtpu asks a cloud metadata server
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def fit_on(topology: str, mesh: str | None, rows: dict[str, RunConfig]) -> list[dict[str, Any]]:
    """For each row: whether it fits, its memory on each chip, and the accumulation needed."""
    match = re.fullmatch(r"(\w+):\d+x\d+(x\d+)?", topology)
    if match is None:
        raise UserError(f"--topology looks like v5e:2x4 or v4:2x2x2, not {topology!r}")
    if match[1] not in _MEMORY_GIB:
        raise unknown("TPU", match[1], _MEMORY_GIB)
    require(mesh != "pmap", "--topology plans meshes under jit, not pmap")
    require(
        importlib.util.find_spec("libtpu") is not None,
        '--topology needs the TPU compiler: pip install ".[tpu]", best in its own environment',
    )
    log.info("compiling %d rows for %s, which takes a minute or so each", len(rows), topology)
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=cloudpickle.dumps((topology, mesh, rows)),
        capture_output=True,
        env=_LOW_EFFORT | dict(os.environ) | _OFFLINE | {"PYTHONPATH": python_path()},
        check=False,
    )
    if child.returncode:
        lines = child.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
        raise UserError(f"cannot compile for {topology}: {lines[-1]}")
    return json.loads(child.stdout.splitlines()[-1])


def _devices(topology: str) -> list[Any]:
    from jax.experimental import topologies

    one_chip = topology.endswith(":1x1")  # which libtpu describes only as part of a host
    name = topology.replace("1x1", "2x2") if one_chip else topology
    return topologies.get_topology_desc(name, "tpu").devices[: 1 if one_chip else None]


def _fit(config: RunConfig, layout: Layout, limit: float) -> dict[str, Any]:
    objective = NextToken.of(config.model, config.data.vocab_size, config.train, layout.device)
    recipe = Recipe.of(objective, config.train, config.optimizer)
    feed = config.text_task.typical_feed(config.model, config.data).feed(config.train.batch_tokens)
    try:
        with assume_platform("tpu"):
            step = compile_step(recipe, feed, layout, limit)
    except DoesNotFit as error:
        return {"fits": False, "reason": str(error)}
    flops = config.task.cost(config).flops
    peak = (peak_flops(layout.device.device_kind) or 0) * layout.mesh.size
    return {
        "fits": True,
        "memory_per_chip": step.memory,
        "microbatches": step.batches.microbatches,
        "hours": flops / (_ASSUMED_UTILISATION * peak) / 3600 if peak else None,
        "assumes": (
            f"Compiled for {layout.mesh.size} × {layout.device.device_kind} as {layout}, in "
            f"{np.dtype(objective.dtype).name}. Hours assume {_ASSUMED_UTILISATION:.0%} of the "
            "bfloat16 peak, which is not measured."
        ),
    }


def _main() -> None:
    topology, mesh, rows = pickle.load(sys.stdin.buffer)
    limit = USABLE_MEMORY * _MEMORY_GIB[topology.partition(":")[0]] * 2**30
    try:
        layout = Layout.of(mesh, _devices(topology))
        print(json.dumps([_fit(config, layout, limit) for config in rows.values()]))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
