"""What a run costs, from its config as a record holds it."""

from types import SimpleNamespace
from typing import Any

from attn_research.models.flops import flops_per_token

TYPICAL_CONTEXT = 32  # keys in a sentence, for comparing rows without data


def training_tokens(config: dict[str, Any]) -> int:
    return config["train"]["batch_tokens"] * config["train"]["steps"]


def training_flops(config: dict[str, Any], vocab_size: int | None = None) -> float:
    """`vocab_size` is the tokenizer's, which can be smaller than the config asks for."""
    model: Any = SimpleNamespace(**config["model"])
    window = config["task"].get("context")  # which running text has, and pairs do not
    per_token = flops_per_token(
        model, vocab_size or config["data"]["vocab_size"], window or TYPICAL_CONTEXT
    )
    reads_source_too = model.decoder_only and window is None
    return per_token * (1 + reads_source_too) * training_tokens(config)
