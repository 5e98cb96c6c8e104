"""The first weights of the default base."""

from dataclasses import dataclass

from jaxtyping import PRNGKeyArray

from attn_research.layers.model_config import Initialisation, ModelConfig, Weight


@dataclass(frozen=True)
class SmallInit(Initialisation):
    """Smaller first weights, as large models have. Every part's matrices are scaled alike.

    Args:
        matrices: Multiplies each 2-D weight that is named `kernel`.
        embeddings: Multiplies the embeddings and the output matrix.

    Examples:
        >>> config = ModelConfig(initialisation=SmallInit(matrices=0.25))
    """

    matrices: float = 0.4
    embeddings: float = 0.25

    def __post_init__(self) -> None:
        for name, scale in vars(self).items():
            if scale <= 0:
                raise ValueError(f"{name} must be above 0, not {scale}")

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        if path in ("embedding", "output"):
            return usual * self.embeddings
        return usual * self.matrices if path.endswith("/kernel") and usual.ndim == 2 else usual
