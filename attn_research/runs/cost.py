"""What a run costs, from its config as a record holds it."""

from types import SimpleNamespace
from typing import Any

from attn_research.text.flops import flops_per_token

TYPICAL_CONTEXT = 32  # keys in a sentence, for comparing rows without data


def training_tokens(config: dict[str, Any]) -> int:
    return config["train"]["batch_tokens"] * config["train"]["steps"]


def context_of(config: dict[str, Any]) -> int:
    return config["task"].get("context") or TYPICAL_CONTEXT  # running text has one; pairs do not


def training_flops(
    config: dict[str, Any], vocab_size: int | None = None, per_token: float | None = None
) -> float:
    """`vocab_size` is the tokenizer's, which can be smaller than the config asks for.

    `per_token` is the record's count. One that has none is of a model with the paper's parts.
    """
    model: Any = SimpleNamespace(**config["model"])
    vocab_size = vocab_size or config["data"]["vocab_size"]
    per_token = per_token or flops_per_token(model, vocab_size, context_of(config))
    reads_source_too = model.decoder_only and "context" not in config["task"]
    return per_token * (1 + reads_source_too) * training_tokens(config)
