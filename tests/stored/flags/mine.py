"""A part whose runs the second release stored. Only its comments may change."""

from dataclasses import dataclass
from types import SimpleNamespace

import flax.linen as nn

from attn_research import parts

SETTINGS = SimpleNamespace(gain=1.5)


def activated(x, name):
    return getattr(nn, name)(x) * SETTINGS.gain


@dataclass(frozen=True)
class Loud(parts.FFN):
    def build(self, layer):
        return LoudModule(layer)


class LoudModule(nn.Module):
    layer: parts.Layer

    @nn.compact
    def __call__(self, x):
        config, dense = self.layer.config, self.layer.dense
        return dense(config.d_model)(activated(dense(config.d_ff)(x), config.activation))
