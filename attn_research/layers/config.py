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
    def build(self, layer: "Layer") -> Transform:
        """Called once for each norm that the wiring uses."""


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
    def build(self, layer: "Layer") -> Wire:
        """Called on x and the block's sublayers, each of which it must call once."""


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
class BlockConfig:
    """A block's sizes and parts. The defaults are the paper's base model.

    Args:
        d_model: The width of the residual stream.
        d_ff: The feed-forward network's hidden width.
        heads: Of each attention.
        d_k: The width of a head's queries and keys, independent of `d_model / heads`.
        d_v: The width of a head's values.
        dropout: The rate on each sublayer's output, and on a stack's input.
        attention_dropout: The rate on the attention weights.
        activation_dropout: The rate on the feed-forward network's hidden layer.
        temperature: What attention's logits are divided by. None is sqrt(d_k).
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether a second projection multiplies the hidden layer, as in SwiGLU.
        biases: Whether projections and norms have them.
        norm: "layer" or "rms".
        norm_epsilon: Added to the variance.
        pre_norm: Whether norms come before the sublayers.
        kv_heads: Of self-attention. None gives each head its own.
        attention: Changes to self-attention, in their order.
        mixer: In self-attention's place.
        feed_forward: In the feed-forward network's place.
        normaliser: In place of the one that `norm` chooses.
        wiring: In place of the one that `pre_norm` chooses.
        pattern: Repeated from a stack's first layer to its last.

    Examples:
        >>> swiglu = BlockConfig(d_model=64, d_ff=168, activation="silu", gated=True)
    """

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
    kv_heads: int | None = None
    attention: tuple[AttentionChange, ...] = ()
    mixer: Mixer | None = None
    feed_forward: FFN | None = None
    normaliser: Normaliser | None = None
    wiring: Wiring | None = None
    pattern: tuple[LayerOverride, ...] = ()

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
    """What a part knows of the block that it is built for.

    Args:
        config: The block's settings.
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

    config: BlockConfig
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
