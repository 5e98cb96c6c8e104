"""Agreement between the hosts of one run. With one host these cost nothing."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from attn_research.errors import UserError, require


def join(coordinator: str | None, hosts: int | None, index: int | None) -> None:
    """Without arguments, JAX finds the others from a TPU slice's or Slurm's environment."""
    given = [value is not None for value in (coordinator, hosts, index)]
    require(all(given) or not any(given), "--coordinator, --hosts and --host-index go together")
    if hosts is not None and index is not None:
        require(0 <= index < hosts, f"--host-index must be from 0 to {hosts - 1}, not {index}")
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            index,
            local_device_ids=slurm_gpus(os.environ),
            coordinator_bind_address=coordinator,  # the default listens on every interface
            cluster_detection_method="deactivate" if coordinator else None,
        )
    except ValueError as error:
        raise UserError(f"cannot find the other hosts ({error}); give --coordinator") from None


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Which of the visible GPUs are this task's. Left to itself, JAX takes one for each task."""
    visible = len(re.findall("[^,]+", environment.get("CUDA_VISIBLE_DEVICES", "")))
    counts = environment.get("SLURM_STEP_TASKS_PER_NODE")
    if not (visible and counts) or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)  # such as 2(x3),1
    by_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    tasks = by_node[int(environment["SLURM_NODEID"])]
    binding = " ".join(environment.get(name, "") for name in ("SLURMD_TRES_BIND", "SLURM_GPU_BIND"))
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", visible))
    if visible < max(tasks, on_node) or re.search("per_task|single", binding):
        return list(range(visible))  # Slurm has divided them already
    require(
        visible % tasks == 0,
        f"{tasks} tasks cannot share this node's {visible} GPUs evenly; start one task a node",
    )
    first = int(environment["SLURM_LOCALID"]) * (visible // tasks)
    return list(range(first, first + visible // tasks))


def check_joined() -> None:
    require(
        jax.process_count() == 1 or jax.distributed.is_initialized(),
        f"this is one of {jax.process_count()} hosts; start every one with --distributed",
    )


def is_leader() -> bool:
    """The leader alone writes logs and records."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def on_any(flag: bool) -> bool:
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.array(flag)).any())


def on_leader(action: Callable[[], Any]) -> Any:
    """Every host waits for the leader's result, which must be JSON, or shares its error."""
    if jax.process_count() == 1:
        return action()
    result, failure = None, None
    if is_leader():
        try:
            result = action()
        except (UserError, OSError) as error:
            failure = error
    message = np.frombuffer(json.dumps([result, failure and str(failure)]).encode(), np.uint8)
    size = multihost_utils.broadcast_one_to_all(np.int32(len(message)))
    shared = multihost_utils.broadcast_one_to_all(np.resize(message, int(size)).astype(np.int32))
    result, reason = json.loads(shared.astype(np.uint8).tobytes())
    if reason is not None:
        raise failure or UserError(reason)
    return result
