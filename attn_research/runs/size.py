"""What a run will cost, from its config."""

from types import SimpleNamespace

from attn_research.runs.config import RunConfig


def run_flops(config: RunConfig, vocab_size: int | None = None) -> float:
    dataset = SimpleNamespace(facts={"vocab_size": vocab_size}) if vocab_size else None
    return config.task.cost(config, dataset).flops
