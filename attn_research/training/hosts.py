"""Agreement between the hosts of one run. With one host these cost nothing."""

import contextlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from attn_research.core import buckets
from attn_research.core.errors import UserError, require
from attn_research.core.files import opened

_PATIENCE = 5.0  # seconds for a network file system to show a new file
_copies: list[buckets.Copy] = []  # of the bucket that several hosts are writing to, if they are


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
            for copy in _copies:
                copy.push(copy.folder)
        except (UserError, OSError) as error:
            failure = error
    message = np.frombuffer(json.dumps([result, failure and str(failure)]).encode(), np.uint8)
    size = multihost_utils.broadcast_one_to_all(np.int32(len(message)))
    shared = multihost_utils.broadcast_one_to_all(np.resize(message, int(size)).astype(np.int32))
    result, reason = json.loads(shared.astype(np.uint8).tobytes())
    if reason is not None:
        raise failure or UserError(reason)
    for copy in _copies:  # so that every host sees what a shared folder would show it
        if not is_leader():
            copy.pull()
        on_any(False)
    return result


def catch_up() -> None:
    """Afterwards every host sees what the leader has written."""
    on_leader(lambda: None)


def share_files() -> bool:
    """False while several hosts each have their own copy of a bucket."""
    return not _copies


@contextlib.contextmanager
def output_folder(place: str | os.PathLike[str]) -> Iterator[Path]:
    """`--out`, which every host opens together."""
    with contextlib.ExitStack() as stack:
        if jax.process_count() == 1:
            yield stack.enter_context(opened(place, write=True))
            return
        own = [] if is_leader() else [stack.enter_context(opened(place))]
        on_leader(lambda: own.append(stack.enter_context(opened(place, write=True))))
        if (copy := buckets.Copy.around(own[0])) is None:
            _check_shared(own[0])
        else:
            _copies.append(copy)
            stack.callback(_copies.clear)
            catch_up()
        yield own[0]


def _check_shared(folder: Path) -> None:
    def leave_a_sign() -> str:
        folder.mkdir(parents=True, exist_ok=True)
        (sign := folder / f".{uuid.uuid4().hex}").touch()
        return sign.name

    name, deadline = on_leader(leave_a_sign), time.monotonic() + _PATIENCE
    while not (seen := (folder / name).exists()) and time.monotonic() < deadline:
        time.sleep(0.1)
    unshared = on_any(not seen)
    on_leader((folder / name).unlink)
    require(
        not unshared,
        f"the hosts do not share {folder}; give --out a folder that all have mounted, or gs://…",
    )
