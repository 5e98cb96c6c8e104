"""The settings that make a run start from other weights."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

from attn_research.core.errors import require
from attn_research.core.files import opened
from attn_research.core.specs import from_json
from attn_research.layers.model_config import ModelConfig
from attn_research.runs import source as sources
from attn_research.runs.config import Start
from attn_research.runs.cost import training_tokens
from attn_research.runs.load import stored_config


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
    place = sources.place_of(source)
    require(sources.is_run(place) or not extend, f"{place} is not a run, so it cannot be extended")
    found, _ = sources.read(place)
    start = Start(source=place, digest=found.digest)
    changes = {f"data.{name}": found.config["data"][name] for name in ("unit", "vocab_size")}
    if not sources.is_run(place):
        return changes | {"start": start, "model": from_json(ModelConfig, found.config["model"])}
    with opened(place) as folder:
        config = stored_config(folder, variants)
    if not extend:
        return changes | {"start": start, "model": config.model, "task": config.task}
    seen = training_tokens(found.config) + (config.start.after_tokens if config.start else 0)
    fields = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return fields | {"start": dataclasses.replace(start, after_tokens=seen)}
