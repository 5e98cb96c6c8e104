"""The settings of decoding."""

from dataclasses import dataclass

from attn_research.core.specs import operational

MAX_BEAM = 1024


@dataclass(frozen=True, kw_only=True)
class DecodeConfig:
    """How a run's outputs are searched for. The defaults are the paper's.

    Args:
        beam: The hypotheses kept for each sentence. 1 is greedy.
        alpha: The score of n tokens is divided by ((offset + n) / (offset + 1))^alpha.
        length_offset: That offset.
        early_stop: Also stop a sentence once `beam` outputs have ended, which may change its
            output.
        extra_length: An output has at most so many tokens more than its source.
        max_source_length: A longer source is refused, except in scoring a held-out set.
        batch_size: Sentences of up to 32 tokens at a time. It changes no result.

    Examples:
        >>> config = RunConfig(decode=DecodeConfig(beam=5, alpha=1.0))
    """

    beam: int = 4
    alpha: float = 0.6
    length_offset: float = 5.0
    early_stop: bool = False
    extra_length: int = 50
    max_source_length: int = 1024
    batch_size: int = operational(32)

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise ValueError(f"beam must be from 1 to {MAX_BEAM}, not {self.beam}")
        least = {
            "alpha": 0,
            "length_offset": 0,
            "extra_length": 0,
            "max_source_length": 2,
            "batch_size": 1,
        }
        for name, bound in least.items():
            if getattr(self, name) < bound:
                raise ValueError(f"{name} must be at least {bound}, not {getattr(self, name)}")
