"""A block's settings, with the paper's parts as the defaults."""

from dataclasses import InitVar, dataclass
from typing import TYPE_CHECKING, Any

from attn_research.layers.shorthand import PreNorm, RMSNorm, network_setting, with_shorthand
from attn_research.layers.slots import FFN, BlockSettings, Mixer, Normaliser, Part, Wiring
from attn_research.layers.sublayers import Attention, LayerNorm, PositionWise, PostNorm


@with_shorthand
@dataclass(frozen=True, kw_only=True)
class BlockConfig(BlockSettings):
    """A block's sizes and parts. The defaults are the paper's base model.

    Four more arguments are shorthand for parts, and can be read back. `pre_norm=True` is
    `wiring=PreNorm()`, and `norm="rms"` is `normaliser=RMSNorm()`. `activation` and `gated` set
    those fields of each feed-forward network. None in a slot is the paper's part.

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
        biases: Whether projections and norms have them.
        norm_epsilon: Added to the variance.
        kv_heads: Of self-attention. None gives each head its own.
        attention: Changes to self-attention, in their order.
        mixer: In self-attention's place.
        feed_forward: In the feed-forward network's place.
        normaliser: In LayerNorm's place.
        wiring: How the sublayers and their norms are joined.
        stacking: How a stack's blocks are joined.
        pattern: Repeated from a stack's first layer to its last.

    Examples:
        >>> swiglu = BlockConfig(d_model=64, d_ff=168, activation="silu", gated=True)
        >>> swiglu.feed_forward
        PositionWise(activation='silu', gated=True)
    """

    mixer: Mixer = Attention()
    feed_forward: FFN = PositionWise()
    normaliser: Normaliser = LayerNorm()
    wiring: Wiring = PostNorm()
    # `dataclasses.replace` passes this on, so a copy can tell which of its parts are new.
    _original: InitVar[Any] = property(lambda self: self)

    if not TYPE_CHECKING:
        pre_norm = property(lambda self: self.wiring == PreNorm())
        norm = property(lambda self: "rms" if self.normaliser == RMSNorm() else "layer")
        activation = property(lambda self: network_setting(self, "activation"))
        gated = property(lambda self: network_setting(self, "gated"))

    def __post_init__(self, _original: Any) -> None:
        sizes = ("d_model", "d_ff", "heads", "kv_heads", "d_k", "d_v")
        for name in (*sizes, "norm_epsilon", "temperature"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        for name in ("dropout", "attention_dropout", "activation_dropout"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
        if self.heads % (self.kv_heads or 1):
            raise ValueError(f"kv_heads must divide the {self.heads} heads, not be {self.kv_heads}")
        for entry in self.pattern:
            self.of_layer(entry)  # which checks that layer's parts
        for part in (self.mixer, self.feed_forward, self.normaliser, self.wiring, self.stacking):
            if isinstance(part, Part) and not self.pattern:
                part.check(self)
