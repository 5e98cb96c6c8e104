"""Ways to draw the first weights."""

import re
from dataclasses import dataclass

from jaxtyping import PRNGKeyArray

from attn_research.layers.model_config import Initialisation, ModelConfig, Weight
from attn_research.parts.wirings import deep_norm_constants


@dataclass(frozen=True)
class DepthScaled(Initialisation):
    """Radford et al. 2019: what writes to the residual stream is divided by √(such sublayers).

    Examples:
        >>> config = ModelConfig(pre_norm=True, initialisation=DepthScaled())
    """

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        if not path.endswith("/out/kernel"):
            return usual
        stack = path.partition("/")[0]
        in_a_block = 3 if stack == "decoder" and not config.decoder_only else 2
        return usual / (in_a_block * config.depths[stack]) ** 0.5


@dataclass(frozen=True)
class DeepNormInit(Initialisation):
    """Wang et al. 2022: the value, output and feed-forward matrices are multiplied by β.

    Examples:
        >>> config = ModelConfig(wiring=DeepNorm(), initialisation=DeepNormInit())
    """

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: ModelConfig) -> Weight:
        if not re.search(r"/(value|out|hidden|gate)/kernel$", path):
            return usual
        return usual * deep_norm_constants(config.depths, path.partition("/")[0])[1]
