"""The one user of Orbax.

A saved folder counts only once it has a manifest, which is written last and holds the checksum of
every file. So a folder that was cut off, by a kill or by a copy, is never taken for a whole one.
"""

import os
import re
import shutil
import threading
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from attn_research.core import buckets
from attn_research.core.errors import UserError, log
from attn_research.core.files import NewerFormat, flush_folder, read_json, write_json
from attn_research.training import hosts

FORMAT = 1
KEPT = 2
_MANIFEST = "manifest.json"
_ORBAX = threading.Lock()  # it numbers its operations for the whole process


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _by_path(tree: Any) -> dict[str, Any]:
    """Flat, so that stored names do not depend on the classes that hold the arrays."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def save(folder: Path, tree: Any, notes: dict[str, Any]) -> None:
    """Every host calls this. It returns once the folder is whole on the disk."""
    arrays = _by_path(tree)

    def clear() -> None:
        _remove(folder)
        folder.mkdir(parents=True)

    def commit() -> None:
        flush_folder(folder)
        files = sorted(filter(Path.is_file, folder.rglob("*")))
        checksums = {path.relative_to(folder).as_posix(): _checksum(path) for path in files}
        shapes = {name: [x.dtype.name, *x.shape] for name, x in arrays.items()}
        manifest = {"notes": notes, "files": checksums, "arrays": shapes}
        write_json(folder / _MANIFEST, manifest, version=FORMAT)

    hosts.on_leader(clear)
    try:
        _write(folder / "arrays", arrays)
    except (ValueError, OSError) as error:  # TensorStore reports a full disk as a ValueError
        if hosts.is_leader():
            shutil.rmtree(folder, ignore_errors=True)
        code = re.search(r"os_error_code='(\d+)'", str(error))
        reason = os.strerror(int(code[1])) if code else str(error).split(" [source")[0]
        raise OSError(f"cannot save {folder}: {reason}") from None
    hosts.on_leader(commit)


def _write(folder: Path, arrays: dict[str, Any]) -> None:
    writers = ocp.options.MultiprocessingOptions()
    if not hosts.share_files():  # then the leader gathers the arrays, and writes them alone
        arrays = multihost_utils.process_allgather(arrays, tiled=True)
        writers = ocp.options.MultiprocessingOptions(
            active_processes={0}, barrier_sync_key_prefix="leader"
        )
        if not hosts.is_leader():
            return
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=writers)
    # Our manifest commits a save, so Orbax need not rename a folder, which gcsfuse cannot.
    in_place = ocp.path.atomicity.CommitFileTemporaryPath
    with (
        _ORBAX,
        ocp.Checkpointer(
            handler, multiprocessing_options=writers, temporary_path_class=in_place
        ) as checkpointer,
    ):
        checkpointer.save(folder, args=ocp.args.PyTreeSave(arrays))


def damage(folder: Path) -> str | None:
    """Why the folder is not a whole checkpoint, or None if it is."""
    if not (folder / _MANIFEST).is_file():
        return "its save did not finish"
    try:
        files = read_json(folder / _MANIFEST, version=FORMAT)["files"]
    except NewerFormat:
        raise
    except (UserError, KeyError):
        return "its manifest is damaged"
    buckets.fetch(folder)
    for name, checksum in files.items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            return f"{name} is missing or damaged"
    return None


def restore(folder: Path, like: Any) -> tuple[Any, dict[str, Any]]:
    """The part of a whole checkpoint that `like` describes, on its shardings, and the notes."""
    manifest, wanted = read_json(folder / _MANIFEST, version=FORMAT), _by_path(like)
    for name, x in wanted.items():
        if (stored := manifest["arrays"].get(name)) != [x.dtype.name, *x.shape]:
            raise UserError(f"{folder} holds {stored} for {name}, not {[x.dtype.name, *x.shape]}")
    buckets.fetch(folder)
    placing = ocp.checkpoint_utils.construct_restore_args(wanted)
    request = ocp.args.PyTreeRestore(wanted, restore_args=placing, partial_restore=True)
    with _ORBAX, ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        arrays = checkpointer.restore(folder / "arrays", args=request)
    tree = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])
    return tree, manifest["notes"]


def read(folder: Path) -> dict[str, np.ndarray]:
    """Every array of a whole checkpoint, on the host, under its dotted name."""
    stored = read_json(folder / _MANIFEST, version=FORMAT)["arrays"]
    like = {name: np.empty(shape, dtype) for name, (dtype, *shape) in stored.items()}
    return restore(folder, like)[0]


def _steps(parent: Path) -> list[int]:
    names = (path.name for path in parent.glob("*"))
    return sorted(int(name) for name in names if name.isascii() and name.isdigit())


def newest_whole(parent: Path) -> int | None:
    for step in reversed(_steps(parent)):
        if (reason := damage(parent / str(step))) is None:
            return step
        log.warning("passing over checkpoint %s: %s", parent / str(step), reason)
    return None


def prune(parent: Path, newest: int) -> None:
    """Call it after `newest` is committed."""
    earlier = [step for step in _steps(parent) if step <= newest]
    committed = [step for step in earlier if (parent / str(step) / _MANIFEST).exists()]
    for step in set(earlier) - set(committed[-KEPT:]):
        _remove(parent / str(step))


def _remove(folder: Path) -> None:
    if folder.exists():
        (folder / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder)
