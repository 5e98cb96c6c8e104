"""The weights that a run starts from: a finished run's, or a pretrained model's."""

import dataclasses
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
from attn_research.core.specs import from_json, to_json
from attn_research.layers.model_config import ModelConfig
from attn_research.runs.config import Start
from attn_research.runs.load import stored_config, tokenizer_of
from attn_research.runs.record import Record
from attn_research.text.data.config import VOCABULARY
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


def _read_pretrained(name: str) -> tuple[Weights, Tokenizer, dict[str, Any]]:
    model, weights, tokenizer = read_language_model(name)
    data = {"unit": "subword", "vocab_size": tokenizer.vocab_size, "start_token": False}
    return weights, tokenizer, {"model": to_json(model), "data": data}


def start_from(
    source: str | os.PathLike[str], *, extend: bool = False, variants: Iterable[type] = ()
) -> dict[str, Any]:
    """The changes to a config that make its runs start from a source's weights and tokenizer.

    They set `start`, `model` and the vocabulary's fields, and from a run also its `task`.

    Args:
        source: A finished run's folder, or a pretrained language model's folder or hub name.
        extend: Also take the run's other settings, and go on through its data from where it
            stopped. `train.steps` then counts the further steps.
        variants: Your own classes that the run's config uses.

    Returns:
        Changes for `override`, for a row, or for the `settings` of a sweep.

    Examples:
        >>> override(SCALES["demo"], start_from("runs/base")).start is not None
        True
        >>> changes = start_from("distilbert/distilgpt2")  # doctest: +SKIP
        >>> override(SCALES["mini"], changes).model.d_model  # doctest: +SKIP
        768
    """
    place = place_of(source)
    require(is_run(place) or not extend, f"{place} is not a run, so it cannot be extended")
    found, _ = read(place)
    start = Start(source=place, digest=found.digest)
    changes = {f"data.{name}": found.config["data"][name] for name in VOCABULARY}
    if not is_run(place):
        return changes | {"start": start, "model": from_json(ModelConfig, found.config["model"])}
    with opened(place) as folder:
        config = stored_config(folder, variants)
    if not extend:
        return changes | {"start": start, "model": config.model, "task": config.task}
    seen = config.train.steps * config.train.batch_tokens + (
        config.start.after_tokens if config.start else 0
    )
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return fields | {"start": dataclasses.replace(start, after_tokens=seen)}
