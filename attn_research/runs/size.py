"""What a run will cost, from its config."""

from attn_research.core.specs import to_json
from attn_research.runs.config import RunConfig
from attn_research.runs.cost import context_of, training_flops
from attn_research.text import counts


def token_flops(config: RunConfig, vocab_size: int) -> float:
    return counts.flops_per_token(config.model, vocab_size, context_of(to_json(config)))


def run_flops(config: RunConfig, vocab_size: int | None = None) -> float:
    vocab_size = vocab_size or config.data.vocab_size
    return training_flops(to_json(config), vocab_size, token_flops(config, vocab_size))
