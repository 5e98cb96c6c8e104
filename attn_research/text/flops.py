"""Counting a model's arithmetic. It needs no JAX, so reports can use it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attn_research.layers.model_config import ModelConfig


def flops_per_token(config: "ModelConfig", vocab_size: int, context: float) -> float:
    """Matrix-product FLOPs, forward and backward, for one target token and one source token.

    `context` is the number of keys that a query is compared with.
    """
    head_width = config.heads * (config.d_k + config.d_v)
    attention = head_width * (2 * config.d_model + context)
    feed_forward = (3 if config.gated else 2) * config.d_model * config.d_ff
    layer = attention + feed_forward if config.decoder_only else 3 * attention + 2 * feed_forward
    return 6.0 * (config.layers * layer + config.d_model * vocab_size)
