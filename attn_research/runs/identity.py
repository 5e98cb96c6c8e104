"""What a run is known by, and refusing a folder that belongs to another."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from attn_research.core.errors import UserError, require
from attn_research.core.locks import locked
from attn_research.core.specs import differences, to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.serialise import CODE, display
from attn_research.core.specs.source import one_version
from attn_research.layers.model_config import for_any_device
from attn_research.layers.params import abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.runs import edits, load, settings
from attn_research.runs.config import RunConfig
from attn_research.runs.datasets import differing_data
from attn_research.runs.record import DATA_HASHES, FILE, Record
from attn_research.testing.check import check_config
from attn_research.training.compile import Batches
from attn_research.training.mesh import compute_type
from attn_research.training.process import processor
from attn_research.training.program import package_digest
from attn_research.training.workload import Dataset

_LIBRARIES = "attn-research jax jaxlib flax optax orbax-checkpoint sentencepiece sacrebleu numpy"


def check_kernels(config: RunConfig, device: Any) -> None:
    """A kernel that was asked for by name says now if it cannot serve this device."""
    if config.model != for_any_device(config.model):
        dtype = compute_type(config.train.precision, device)
        abstract_params(Transformer(config=config.model, vocab_size=1, dtype=dtype))


def check_parts(folder: Path, config: RunConfig, device: Any) -> None:
    """On the device that will train. A finished run needs no check."""
    if not ((folder / FILE).exists() and Record.read(folder).finished):
        is_ours = device.process_index == jax.process_index()
        check_config(config, device if is_ours else None)


def row_fingerprint(config: RunConfig) -> str:
    return settings.row_fingerprint(to_json(config))


@one_version()
def new_record(config: RunConfig, dataset: Dataset) -> Record:
    task, facts, code = config.task, dataset.facts, edits.code_of(config)
    cost = task.cost(config, dataset)
    kept = (*DATA_HASHES, "vocab_size", "examples", "also_in_train", "left_out", "baselines")
    data = {name: facts[name] for name in kept if name in facts}
    data["train_tokens"] = task.training_units(dataset)
    return Record(
        status="running",
        fingerprint=row_fingerprint(config),
        config=to_json(config),
        code=code,
        data={"name": task.data_name(config.data), **data},
        params=cost.params,
        position_params=cost.position_params,
        main_metric=task.main_metric,
        chance=task.chance(dataset),
        trivial=task.trivial(dataset),
        peak_rate=config.optimizer.peak(config.model.d_model),
        tokens=cost.units,
        flops=cost.flops,
        notices=facts["notices"],
    )


@one_version()
def existing_record(folder: Path, config: RunConfig, dataset: Dataset | None) -> Record | None:
    """The folder's record, if it is this run's; None if the folder is free; else an error."""
    ours = to_json(config)  # first, so that the code is read before any of it runs
    require(not folder.is_file(), f"{folder} is a file, not a folder")
    # The listing comes first, as another command may be starting this run: it writes the record
    # before any other file.
    others = sorted(path.name for path in folder.glob("[!.]*") if path.name != "log.txt")
    if not (folder / FILE).exists():
        require(
            not others, f"{folder} holds other files ({', '.join(others[:3])}); use a new folder"
        )
        return None
    record, found = Record.read(folder), []
    for path, old, new in differences(edits.as_now_named(record, own_classes(config)), ours):
        if path == "start.digest":
            found.append("it started from other weights")
        elif path.endswith(CODE) or (display(old) == display(new) and isinstance(old, list)):
            found.append(f"the code of {path.removesuffix(f'.{CODE}')} has been edited")
        elif path == "seed" or path not in settings.HOW_IT_RAN:
            found.append(f"{path} was {display(old)} and is now {display(new)}")
    if not found and (edit := edits.hidden_edit(record, config)):
        found = [edit]
    if not found and dataset is not None:
        found = [f"the {DATA_HASHES[key]} differs" for key in differing_data(record, dataset)]
        found = [x.replace("text", "set") if record.is_on_arrays else x for x in found]
        if found and (reasons := dataset.facts.get("read_otherwise")):
            found += [f"unlike in earlier releases, {', and '.join(reasons)}"]
    if found:
        raise UserError(
            f"{folder} holds another run: {'; '.join(found)}. Nothing was changed. "
            "Choose another --out, or move that folder away"
        )
    return record


@one_version()
def adopt(folder: Path, config: RunConfig, *, just_trained: bool = False) -> None:
    """A run takes its parts' present names, so that all seeds agree, and their present trace."""
    if not any(own_classes(config)) or not (record := existing_record(folder, config, None)):
        return
    is_known = just_trained or edits.has_todays_trace(record, config)
    if not is_known and not load.gives_its_score(folder, record, config):
        edits.say_what_is_unknown(record, config)
    code, named = edits.code_of(config), edits.as_now_named(record, own_classes(config))
    code["programs"] = record.code.get("programs", {}) | code["programs"]
    now = dataclasses.replace(record, config=named, fingerprint=row_fingerprint(config), code=code)
    if now != record:
        # Whoever is training the run writes its record. A read-only one gets the notice each time.
        with contextlib.suppress(filelock.Timeout, OSError), locked(folder / ".lock", wait=False):
            if Record.read(folder) == record:
                now.write(folder)


def environment(batches: Batches, dtype: Any) -> dict[str, Any]:
    layout = batches.layout
    return {
        "versions": {name: _version(name) for name in _LIBRARIES.split()},
        "code": package_digest(),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "processor": processor(),
        "device": layout.device.device_kind,
        "devices": layout.mesh.size,
        "hosts": jax.process_count(),
        "mesh": str(layout),
        "precision": np.dtype(dtype).name,
        "microbatches": batches.microbatches,
    }


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"
