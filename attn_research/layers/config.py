"""A block's settings, and the slots that parts fill.

A part is a frozen dataclass of settings. Its `build` is called once for each layer and returns a
Flax module, or a plain function if it has no parameters. An empty slot holds the paper's part.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from attn_research.layers.changes import AttentionChange
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.products import product
from attn_research.layers.variant import Params

Features = Float[Array, "batch length features"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Transform = Callable[[Features], Features]


class Part:
    def check(self, config: "BlockConfig") -> None:
        """Raises ValueError for settings that the part cannot serve."""

    def ignores(self) -> tuple[str, ...]:
        """Settings that it does not read. One that no layer reads must keep its default."""
        return ()


class Mixer(Part, abc.ABC):
    """What stands in self-attention's place."""

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called on x, and on whichever of `places`, `state`, `shared` and `train` it names.

        It returns y, or `(y, state)` if the mixer has a state.
        """

    def empty_state(self, layer: "Layer", *, batch: int, length: int) -> Any:
        """What the mixer remembers before the first of `length` positions.

        Arrays that lead with `batch`, or `Cache`s. Without one, decoding reruns the mixer on all
        that it has read at every step.
        """
        return None


class FFN(Part, abc.ABC):
    """What stands in the feed-forward network's place. `config.d_ff` should set its size."""

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called on x, and on whichever of `places`, `shared` and `train` it names."""


class Normaliser(Part, abc.ABC):
    @abc.abstractmethod
    def build(self, layer: "Layer") -> Transform:
        """Called once for each norm that the wiring uses."""


@dataclass(frozen=True)
class Sublayer:
    """Call it on x. Its norms have parameters only if the wiring uses them."""

    name: str  # "self_attention", "cross_attention" or "feed_forward"
    function: Transform
    norm: Transform
    second_norm: Transform
    dropout: Transform

    def __call__(self, x: Features) -> Features:
        return self.function(x)


Wire = Callable[[Features, Sequence[Sublayer]], Features]


class Wiring(Part, abc.ABC):
    """How a block's sublayers, norms and residual connections are joined."""

    final_norm: ClassVar[bool] = False  # whether the stack ends in a further norm

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Wire:
        """Called on x and the block's sublayers, each of which it must call once."""


@dataclass(frozen=True, kw_only=True)
class LayerOverride:
    """One entry of a layer pattern. Its mask applies on top of the stack's."""

    mask: Mask | None = None
    positions: Positions | None = None
    kernel: Kernel | None = None
    attention: tuple[AttentionChange, ...] | None = None
    mixer: Mixer | None = None
    feed_forward: FFN | None = None


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    """The defaults are the paper's base model."""

    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    d_k: int = 64
    d_v: int = 64
    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    temperature: float | None = None
    activation: Activation = "relu"
    gated: bool = False
    biases: bool = True
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = 1e-6
    pre_norm: bool = False
    kv_heads: int | None = None  # of self-attention; None gives each head its own
    attention: tuple[AttentionChange, ...] = ()
    mixer: Mixer | None = None
    feed_forward: FFN | None = None
    normaliser: Normaliser | None = None
    wiring: Wiring | None = None
    pattern: tuple[LayerOverride, ...] = ()  # repeated from a stack's first layer to its last

    def __post_init__(self) -> None:
        sizes = ("d_model", "d_ff", "heads", "kv_heads", "d_k", "d_v")
        for name in (*sizes, "norm_epsilon", "temperature"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
        if self.norm not in ("layer", "rms"):
            raise ValueError(f"norm must be 'layer' or 'rms', not {self.norm!r}")
        if self.heads % (self.kv_heads or 1):
            raise ValueError(f"kv_heads must divide the {self.heads} heads, not be {self.kv_heads}")
        if self.pre_norm and self.wiring is not None:
            raise ValueError(f"pre_norm has no effect beside the wiring {self.wiring}")
        if self.norm != "layer" and self.normaliser is not None:
            raise ValueError(f"norm has no effect beside the normaliser {self.normaliser}")
        layers = [_ignored(self, entry) for entry in self.pattern or [LayerOverride()]]
        for name, part in layers[0].items():
            unread = all(name in ignored for ignored in layers)
            if unread and getattr(self, name) != getattr(BlockConfig, name):
                raise ValueError(f"{name} has no effect beside {part}")
        for entry in self.pattern:
            layer_config(self, entry)  # which checks that layer's parts
        for part in () if self.pattern else _parts(self, LayerOverride()):
            part.check(self)


def layer_config(config: BlockConfig, entry: LayerOverride) -> BlockConfig:
    """The settings of a layer that has this entry of the pattern."""
    changes = {name: getattr(BlockConfig, name) for name in _ignored(config, entry)}
    own = {name: getattr(entry, name) for name in ("attention", "mixer", "feed_forward")}
    changes |= {name: part for name, part in own.items() if part is not None}
    return dataclasses.replace(config, pattern=(), **changes)


def _parts(config: BlockConfig, entry: LayerOverride) -> list[Part]:
    own = entry.mixer or config.mixer, entry.feed_forward or config.feed_forward
    return [part for part in (*own, config.normaliser, config.wiring) if isinstance(part, Part)]


def _ignored(config: BlockConfig, entry: LayerOverride) -> dict[str, Part]:
    return {name: part for part in _parts(config, entry) for name in part.ignores()}


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer:
    """What a part knows of the block that it is built for."""

    config: BlockConfig
    index: int = 0  # in its stack, from 0
    layers: int = 1  # the stack's depth
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    position_params: Params | None = None  # set by a stack, whose layers share them
    dtype: DTypeLike = jnp.float32  # for matrix products

    @property
    def causal(self) -> bool:
        return self.mask.reach()[0] >= 0

    def dense(self, features: int, **options: Any) -> nn.Dense:
        """`nn.Dense` with the model's biases, precision and initialisation."""
        options.setdefault("use_bias", self.config.biases)
        options.setdefault("kernel_init", nn.initializers.xavier_uniform())
        return nn.Dense(features, dtype=self.dtype, dot_general=product, **options)
