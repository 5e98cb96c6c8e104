"""What a run is known by, and refusing a folder that belongs to another."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from attn_research.data.prepare import prepare
from attn_research.data.store import Store
from attn_research.data.tokenizer import Tokenizer
from attn_research.errors import UserError, require
from attn_research.files import digest, file_digest
from attn_research.models.config import for_any_device
from attn_research.models.counts import parameter_counts
from attn_research.models.params import abstract_params
from attn_research.models.transformer import Transformer
from attn_research.runs.config import RunConfig
from attn_research.runs.record import DATA_HASHES, FILE, Record
from attn_research.runs.size import token_flops
from attn_research.specs import differences, fingerprint, to_json
from attn_research.specs.serialise import CODE, display, operational_paths
from attn_research.training.compile import Batches, compute_type

_LIBRARIES = "attn-research jax jaxlib flax optax orbax-checkpoint sentencepiece sacrebleu numpy"


def check_kernels(config: RunConfig, device: Any) -> None:
    """A kernel that was asked for by name says now if it cannot serve this device."""
    if config.model != for_any_device(config.model):
        dtype = compute_type(config.train.precision, device)
        abstract_params(Transformer(config=config.model, vocab_size=1, dtype=dtype))


def row_fingerprint(config: RunConfig) -> str:
    return fingerprint(dataclasses.replace(config, seed=0))


def prepared(config: RunConfig, earlier: Iterable[Path] = ()) -> Store:
    """`earlier` are folders of runs on this data, whose tokenizer is kept."""
    corpus = config.task.corpus(config.data)
    store = prepare(corpus, config.data)
    folder = next((each for each in earlier if (each / "tokenizer.model").exists()), None)
    if folder is not None and (tokenizer := _own_tokenizer(folder, config, store)) is not None:
        store = prepare(corpus, config.data, tokenizer)
    check_data(config, store)
    return store


def _own_tokenizer(folder: Path, config: RunConfig, store: Store) -> Tokenizer | None:
    """If the run learnt other pieces from the same text, as under another release it may have."""
    record = Record.read(folder)
    differing = [key for key in DATA_HASHES if record.data[key] != store.facts[key]]
    asked = ("unit", "vocab_size")
    same = all(record.config["data"][name] == getattr(config.data, name) for name in asked)
    if differing != ["tokenizer_hash"] or not same:
        return None
    return Tokenizer((folder / "tokenizer.model").read_bytes())


def check_data(config: RunConfig, store: Store) -> None:
    config.task.check_lengths(store, config.model, config.data)
    has_test = "test" in store.facts["examples"]
    require(has_test or not config.score_test, "score_test is set, but the data has no test set")


def new_record(config: RunConfig, store: Store) -> Record:
    facts = store.facts
    params, position_params = parameter_counts(config.model, facts["vocab_size"])
    data = {name: facts[name] for name in (*DATA_HASHES, "vocab_size", "examples")}
    return Record(
        status="running",
        fingerprint=row_fingerprint(config),
        config=to_json(config),
        data={"name": config.task.data_name(config.data), **data},
        params=params,
        position_params=position_params,
        flops_per_token=token_flops(config, facts["vocab_size"]),
        notices=facts["notices"],
    )


def existing_record(folder: Path, config: RunConfig, store: Store | None) -> Record | None:
    """The folder's record, if it is this run's; None if the folder is free; else an error."""
    require(not folder.is_file(), f"{folder} is a file, not a folder")
    if not (folder / FILE).exists():
        others = sorted(path.name for path in folder.glob("[!.]*") if path.name != "log.txt")
        require(
            not others, f"{folder} holds other files ({', '.join(others[:3])}); use a new folder"
        )
        return None
    record, found = Record.read(folder), []
    if (record.fingerprint, record.config["seed"]) != (row_fingerprint(config), config.seed):
        free = operational_paths(config)
        for path, old, new in differences(record.config, to_json(config), kind=RunConfig):
            if path.endswith(CODE):
                found.append(f"the code of {path.removesuffix(f'.{CODE}')} has been edited")
            elif path not in free:
                found.append(f"{path} was {display(old)} and is now {display(new)}")
        found = found or ["its config differs"]
    elif store is not None:
        changed = (
            what for key, what in DATA_HASHES.items() if record.data[key] != store.facts[key]
        )
        found = [f"the {what} differs" for what in changed]
    if found:
        raise UserError(
            f"{folder} holds another run: {'; '.join(found)}. Nothing was changed. "
            "Choose another --out, or move that folder away"
        )
    return record


def environment(batches: Batches, dtype: Any) -> dict[str, Any]:
    layout, package = batches.layout, Path(__file__).parent.parent
    code = (path for path in package.rglob("*.py") if "experiments" not in path.parts[-3:])
    return {
        "versions": {name: _version(name) for name in _LIBRARIES.split()},
        "code": digest(sorted(map(file_digest, code))),
        "python": platform.python_version(),
        "machine": platform.machine(),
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
