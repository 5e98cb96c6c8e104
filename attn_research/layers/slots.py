"""The slots of a block: what a part of each must do, and what it is told.

A part is a frozen dataclass of settings. Its `build` is called once for each layer and returns a
Flax module, or a plain function if it has no parameters.
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from attn_research.layers.changes import AttentionChange
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.learnable import Params
from attn_research.layers.masks import Bidirectional, Mask
from attn_research.layers.positions import NoPositions, Positions
from attn_research.layers.products import product

Features = Float[Array, "batch length features"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Norm = Literal["layer", "rms"]
Transform = Callable[[Features], Features]


class Part:
    def check(self, config: "BlockSettings") -> None:
        """Raises ValueError for settings that the part cannot serve."""


class Mixer(Part, abc.ABC):
    """What stands in self-attention's place.

    Examples:
        >>> @dataclass(frozen=True)
        ... class OwnPositionOnly(Mixer):
        ...     def build(self, layer):
        ...         return MultiHeadAttention.of(layer, mask=Window(1))
        >>> OwnPositionOnly().build(Layer(config=BlockConfig())).heads
        8
    """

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
    """What stands in the feed-forward network's place. `config.d_ff` should set its size.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Skipped(FFN):
        ...     def build(self, layer):
        ...         return lambda x: 0 * x
        >>> config = ModelConfig(feed_forward=Skipped())
    """

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called on x, and on whichever of `places`, `shared` and `train` it names."""


class Normaliser(Part, abc.ABC):
    """What stands in LayerNorm's place.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Centred(Normaliser):
        ...     def build(self, layer):
        ...         return lambda x: x - x.mean(-1, keepdims=True)
        >>> config = ModelConfig(normaliser=Centred())
    """

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called once for each norm that the wiring uses.

        What it returns is called on x, and on whichever of `places`, `shared` and `train` it names.
        """


@dataclass(frozen=True)
class Sublayer:
    """What a wiring joins. Call it on x. Its norms have parameters only if the wiring uses them.

    Args:
        name: "self_attention", "cross_attention" or "feed_forward".
        function: What calling it does.
        norm: Its own normaliser.
        second_norm: Another, for a wiring that needs two.
        dropout: At the config's rate, in training.

    Examples:
        >>> f = Sublayer("feed_forward", lambda x: 2 * x, jnp.tanh, jnp.tanh, lambda x: x)
        >>> print(f(jnp.ones((1, 1, 2))))
        [[[2. 2.]]]
    """

    name: str
    function: Transform
    norm: Transform
    second_norm: Transform
    dropout: Transform

    def __call__(self, x: Features) -> Features:
        return self.function(x)


Wire = Callable[[Features, Sequence[Sublayer]], Features]


class Wiring(Part, abc.ABC):
    """How a block's sublayers, norms and residual connections are joined.

    Set `final_norm = True` in a subclass if the stack should end in a further norm.

    Examples:
        >>> @dataclass(frozen=True)
        ... class NoResiduals(Wiring):
        ...     def build(self, layer):
        ...         def wire(x, sublayers):
        ...             for f in sublayers:
        ...                 x = f.norm(f.dropout(f(x)))
        ...             return x
        ...
        ...         return wire
        >>> config = ModelConfig(wiring=NoResiduals())
    """

    final_norm: ClassVar[bool] = False

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called on x, the sublayers, and whichever of `places`, `shared` and `train` it names."""


class Stacking(Part, abc.ABC):
    """How a stack's blocks are joined, between its positions and its final norm.

    Examples:
        >>> @dataclass(frozen=True)
        ... class ThereAndBack(Stacking):
        ...     def build(self, layer):
        ...         def run(x, blocks):
        ...             for block in blocks + blocks[::-1]:
        ...                 x = block(x)
        ...             return x
        ...
        ...         return run
        >>> config = ModelConfig(stacking=ThereAndBack())
    """

    @abc.abstractmethod
    def build(self, layer: "Layer") -> Callable[..., Any]:
        """Called on x, the blocks, and whichever of `places`, `shared` and `train` it names.

        A block is called on x, and on other places if x has them. `layer` is the stack's first.
        """


@dataclass(frozen=True)
class InOrder(Stacking):
    """Section 3.1: each block reads the output of the one before.

    Examples:
        >>> config = ModelConfig(stacking=InOrder())
    """

    def build(self, layer: "Layer") -> Callable[..., Any]:
        def run(x: Features, blocks: Sequence[Transform]) -> Features:
            for block in blocks:
                x = block(x)
            return x

        return run


@dataclass(frozen=True, kw_only=True)
class LayerOverride:
    """One entry of a layer pattern. What it leaves as None is the stack's.

    Args:
        mask: Applied on top of the stack's.
        positions: A scheme that rotates or biases.
        kernel: Of self-attention.
        attention: Changes to self-attention.
        mixer: In self-attention's place.
        feed_forward: In the feed-forward network's place.

    Examples:
        >>> config = ModelConfig(pattern=(LayerOverride(mask=Window(16)), LayerOverride()))
    """

    mask: Mask | None = None
    positions: Positions | None = None
    kernel: Kernel | None = None
    attention: tuple[AttentionChange, ...] | None = None
    mixer: Mixer | None = None
    feed_forward: FFN | None = None


@dataclass(frozen=True, kw_only=True)
class BlockSettings:
    """The fields of a `BlockConfig`, which describes them and gives the slots their defaults."""

    d_model: int = 512
    d_ff: int = 2048
    heads: int = 8
    d_k: int = 64
    d_v: int = 64
    dropout: float = 0.1
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    temperature: float | None = None
    biases: bool = True
    norm_epsilon: float = 1e-6
    kv_heads: int | None = None
    attention: tuple[AttentionChange, ...] = ()
    mixer: Mixer
    feed_forward: FFN
    normaliser: Normaliser
    wiring: Wiring
    stacking: Stacking = InOrder()
    pattern: tuple[LayerOverride, ...] = ()
    if TYPE_CHECKING:  # the shorthand can be given and read back, so a type checker sees fields
        pre_norm: bool = False
        norm: Norm = "layer"
        activation: Activation = "relu"
        gated: bool = False

    def of_layer(self, entry: LayerOverride) -> Self:
        """The settings of a layer that has this entry of the pattern."""
        own = {name: getattr(entry, name) for name in ("attention", "mixer", "feed_forward")}
        own = {name: part for name, part in own.items() if part is not None}
        values: dict[str, Any] = vars(self) | own | {"pattern": ()}
        return type(self)(**values)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layer:
    """What a part knows of the block that it is built for.

    Args:
        config: The block's `BlockConfig`.
        index: Its place in the stack, from 0.
        layers: The stack's depth.
        mask: Of self-attention.
        positions: Of self-attention.
        kernel: Of self-attention.
        position_params: Set by a stack, whose layers share them.
        dtype: For matrix products.

    Examples:
        >>> layer = Layer(config=BlockConfig(biases=False), mask=Causal())
        >>> layer.causal, layer.dense(32).use_bias
        (True, False)
    """

    config: BlockSettings
    index: int = 0
    layers: int = 1
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    position_params: Params | None = None
    dtype: DTypeLike = jnp.float32

    @property
    def causal(self) -> bool:
        """Whether the mask hides every later key."""
        return self.mask.reach()[0] >= 0

    def dense(self, features: int, **options: Any) -> nn.Dense:
        """`nn.Dense` with the model's biases, precision and initialisation."""
        options.setdefault("use_bias", self.config.biases)
        options.setdefault("kernel_init", nn.initializers.xavier_uniform())
        return nn.Dense(features, dtype=self.dtype, dot_general=product, **options)


@dataclass(frozen=True)
class Activated(FFN):
    """Your own feed-forward part, with the `config.activation` and `config.gated` that it reads.

    Setting either of the two beside such a part makes one of these.

    Args:
        part: Your part.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether a second projection multiplies the hidden layer.

    Examples:
        >>> @dataclass(frozen=True)
        ... class OneMatrix(FFN):
        ...     def build(self, layer):
        ...         return nn.Sequential([layer.dense(512), getattr(nn, layer.config.activation)])
        >>> ModelConfig(feed_forward=OneMatrix(), activation="silu").feed_forward
        Activated(part=OneMatrix(), activation='silu', gated=False)
    """

    part: FFN
    activation: Activation = "relu"
    gated: bool = False

    def check(self, config: BlockSettings) -> None:
        self.part.check(config)

    def build(self, layer: Layer) -> Callable[..., Any]:
        config = layer.config.of_layer(LayerOverride(feed_forward=self))
        return self.part.build(dataclasses.replace(layer, config=config))
