"""The weights that a run starts from: a finished run's, or a pretrained model's."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attn_research.core.buckets import is_url
from attn_research.core.errors import UserError, require
from attn_research.core.files import digest, missing, opened, resolved
from attn_research.core.specs import to_json
from attn_research.runs.config import Start
from attn_research.runs.record import Record
from attn_research.text.data.hub_tokenizer import read_tokenizer
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.pretrained.load import read_language_model
from attn_research.training import checkpoint

Weights = dict[str, np.ndarray]  # by paths such as decoder/blocks_0/feed_forward/out/kernel


@dataclass(frozen=True, kw_only=True)
class Source:
    """All but the weights themselves."""

    digest: str  # of the weights and the tokenizer
    shapes: dict[str, tuple[int, ...]]
    tokenizer: Tokenizer
    config: dict[str, Any]  # as in a record; a pretrained model's has no task


_known: dict[tuple[str, str], Source] = {}


def place_of(source: str | os.PathLike[str]) -> str:
    """A hub's name stays as it is, and a folder is named so that any process finds it."""
    require(bool(str(source)), "the source to start from must not be empty")
    path = Path(source).expanduser()
    if is_url(source) or path.exists():
        return resolved(source)
    owner, *rest = str(source).split("/")
    if len(rest) > 1 or owner == "runs" or (rest and path.parent.is_dir()):
        raise missing(path)
    return str(source)


def is_run(place: str) -> bool:
    return is_url(place) or (Path(place).exists() and not Path(place, "config.json").exists())


def read(place: str) -> tuple[Source, Weights]:
    weights, tokenizer, config = _read_run(place) if is_run(place) else _read_pretrained(place)
    shapes = {path: x.shape for path, x in weights.items()}
    source = Source(
        digest=digest([shapes, _hash(weights[x] for x in sorted(weights)), tokenizer.fingerprint]),
        shapes=shapes,
        tokenizer=tokenizer,
        config=config,
    )
    _known[place, source.digest] = source
    return source, weights


def weights_of(start: Start) -> Weights:
    try:
        source, weights = read(place_of(start.source))
    except UserError as error:
        raise UserError(f"start.source: {error}") from None
    require(
        source.digest == start.digest,
        f"{start.source} no longer holds the weights and tokenizer that this run starts from: "
        f"their digest is {source.digest}, not {start.digest}. Set start.source to where they are",
    )
    _known[start.source, start.digest] = source
    return weights


def described(start: Start) -> Source:
    if (start.source, start.digest) not in _known:
        weights_of(start)
    return _known[start.source, start.digest]


def _hash(arrays: Iterable[np.ndarray]) -> str:
    whole = hashlib.sha256()
    for array in arrays:
        whole.update(np.ascontiguousarray(array, "<f4").data)
    return whole.hexdigest()


def _read_run(place: str) -> tuple[Weights, Tokenizer, dict[str, Any]]:
    with opened(place) as folder:
        record = Record.read(folder)
        require(record.status == "done", f"{place} is {record.status}; start from a finished run")
        if (reason := checkpoint.damage(folder / "weights")) is not None:
            raise UserError(f"the weights of {place} cannot be used: {reason}")
        tokenizer = tokenizer_of(folder, record)
        arrays = checkpoint.read(folder / "weights")
    weights = {name.removeprefix("params.").replace(".", "/"): x for name, x in arrays.items()}
    return weights, tokenizer, record.config


def tokenizer_of(folder: Path, record: Record) -> Tokenizer:
    tokenizer = read_tokenizer((folder / "tokenizer.model").read_bytes())
    require(
        tokenizer.fingerprint == record.data.get("tokenizer_hash"),
        f"{folder / 'tokenizer.model'} is not the tokenizer that the run was trained with",
    )
    return tokenizer


def _read_pretrained(name: str) -> tuple[Weights, Tokenizer, dict[str, Any]]:
    model, weights, tokenizer = read_language_model(name)
    data = {"unit": "subword", "vocab_size": tokenizer.vocab_size}
    return weights, tokenizer, {"model": to_json(model), "data": data}
