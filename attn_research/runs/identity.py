"""What a run is known by, and refusing a folder that belongs to another."""

import dataclasses
import importlib.metadata
import math
import platform
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from attn_research.core.errors import UserError, require
from attn_research.core.specs import differences, to_json
from attn_research.core.specs.fields import own_classes
from attn_research.core.specs.serialise import CODE, display, operational_paths
from attn_research.core.specs.source import one_version
from attn_research.layers.model_config import for_any_device
from attn_research.layers.params import abstract_params
from attn_research.layers.transformer import Transformer
from attn_research.runs import edits, settings, source, start
from attn_research.runs.config import RunConfig
from attn_research.runs.record import DATA_HASHES, FILE, Record
from attn_research.runs.size import run_flops, token_flops
from attn_research.testing.check import check_config
from attn_research.text.counts import parameter_counts
from attn_research.text.data.prepare import prepare
from attn_research.text.data.store import Store
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.training.compile import Batches, compute_type
from attn_research.training.process import processor
from attn_research.training.program import package_digest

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


def prepared(config: RunConfig, earlier: Iterable[Path] = ()) -> Store:
    """`earlier` are folders of runs on this data, whose tokenizer is kept."""
    if config.start is not None:
        start.transfer(config)
        tokenizer: Tokenizer | None = source.described(config.start).tokenizer
        store = prepare(config.task.corpus(config.data), config.data, tokenizer, inherited=True)
        check_data(config, store)
        return store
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


@one_version()
def new_record(config: RunConfig, store: Store) -> Record:
    facts, code = store.facts, edits.code_of(config)
    params, position_params = parameter_counts(config.model, facts["vocab_size"])
    data = {name: facts[name] for name in (*DATA_HASHES, "vocab_size", "examples")}
    return Record(
        status="running",
        fingerprint=row_fingerprint(config),
        config=to_json(config),
        code=code,
        data={"name": config.task.data_name(config.data), **data},
        params=params,
        position_params=position_params,
        flops_per_token=token_flops(config, facts["vocab_size"]),
        chance=math.log(facts["vocab_size"]),
        peak_rate=config.optimizer.peak(config.model.d_model),
        tokens=config.train.steps * config.train.batch_tokens,
        flops=run_flops(config, facts["vocab_size"]),
        notices=facts["notices"],
    )


@one_version()
def existing_record(folder: Path, config: RunConfig, store: Store | None) -> Record | None:
    """The folder's record, if it is this run's; None if the folder is free; else an error."""
    own = row_fingerprint(config)  # first, so that the code is read before any of it runs
    require(not folder.is_file(), f"{folder} is a file, not a folder")
    if not (folder / FILE).exists():
        others = sorted(path.name for path in folder.glob("[!.]*") if path.name != "log.txt")
        require(
            not others, f"{folder} holds other files ({', '.join(others[:3])}); use a new folder"
        )
        return None
    record, found = Record.read(folder), []
    stored = edits.as_now_named(folder, record, own_classes(config))
    if stored != record.config or (record.fingerprint, stored["seed"]) != (own, config.seed):
        free = operational_paths(config)
        for path, old, new in differences(stored, to_json(config), kind=RunConfig):
            if path == "start.digest":
                found.append("it started from other weights")
            elif path.endswith(CODE) or (display(old) == display(new) and isinstance(old, list)):
                found.append(f"the code of {path.removesuffix(f'.{CODE}')} has been edited")
            elif path not in free:
                found.append(f"{path} was {display(old)} and is now {display(new)}")
        if not found and stored == record.config:
            found = ["its config differs"]
    if not found and (edit := edits.hidden_edit(folder, record, config)):
        found = [edit]
    if not found and store is not None:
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


@one_version()
def adopt(folder: Path, config: RunConfig, *, just_trained: bool = False) -> None:
    """A run that goes on under a renamed part takes its name, so that all the seeds agree."""
    if any(own_classes(config)) and (record := existing_record(folder, config, None)):
        if not just_trained:
            edits.say_what_is_unknown(folder, record, config)
        edits.remember(folder, record, config)
        if (stored := edits.as_now_named(folder, record, own_classes(config))) != record.config:
            changes: dict[str, Any] = {"config": stored, "fingerprint": row_fingerprint(config)}
            dataclasses.replace(record, **changes).write(folder)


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
