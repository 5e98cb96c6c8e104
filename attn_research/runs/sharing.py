"""Which runs one compiled program serves: those that differ only in numbers that it is given."""

from attn_research.runs.config import RunConfig


def without_rates(config: RunConfig) -> RunConfig:
    return config.program_key()
