"""The settings of a model."""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array
from jaxtyping import Float, PRNGKeyArray

from attn_research.layers.config import BlockConfig
from attn_research.layers.kernels.accelerated import Automatic, CuDNN, Splash
from attn_research.layers.kernels.plain import Kernel, Plain
from attn_research.layers.masks import Bidirectional, Causal, Mask
from attn_research.layers.positions import Positions, Rotary, Sinusoidal
from attn_research.layers.shorthand import with_shorthand
from attn_research.layers.slots import Activated, BlockSettings, Features, Layer, Part

Logits = Float[Array, "batch length vocab"]
Project = Callable[[Features], Logits]
Weight = Float[Array, "*shape"]

MAX_LAYERS = 1000
KERNEL_SLOTS = ("encoder_kernel", "decoder_kernel", "cross_kernel")
_NEED_AN_ENCODER = ("encoder_mask", "encoder_kernel", "cross_kernel", "encoder_layers")


class Output(Part, abc.ABC):
    """What turns the decoder's features into logits.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Bounded(Output):
        ...     def build(self, config):
        ...         return lambda features, project: project(jnp.tanh(features))
        >>> config = ModelConfig(output=Bounded())
    """

    @abc.abstractmethod
    def build(self, config: "ModelConfig") -> Callable[[Features, Project], Logits]:
        """Called on the features, and on the function that multiplies by the output matrix."""


class ExtraHead(Part, abc.ABC):
    """A further loss on the decoder's features. It trains the model, and enters no score.

    Examples:
        >>> @dataclass(frozen=True)
        ... class AlsoTheOneAfter(ExtraHead):
        ...     def build(self, layer):
        ...         return lambda x, targets: 0.3 * targets.ahead(1).loss(x)
        >>> config = ModelConfig(extra_heads=(AlsoTheOneAfter(),))
    """

    @abc.abstractmethod
    def build(self, layer: Layer) -> Callable[..., Any]:
        """Called on the features, and on whichever of `targets`, `places` and `train` it names.

        It returns a loss for each position. `layer` is the decoder's last.
        """


class WholeModel(Part, abc.ABC):
    """A causal language model of your own, in place of the whole Transformer.

    Examples:
        >>> @dataclass(frozen=True)
        ... class Bigrams(WholeModel):
        ...     def build(self, config, vocab_size):
        ...         return nn.Embed(vocab_size, vocab_size)
        >>> config = ModelConfig(decoder_only=True, whole=Bigrams())
    """

    @abc.abstractmethod
    def build(self, config: "ModelConfig", vocab_size: int) -> Callable[..., Any]:
        """Called on `[batch, length]` token ids, and on `train` or `deterministic` if it names one.

        It returns each position's logits. `config.d_ff` should set its size.
        """


class Initialisation(Part, abc.ABC):
    """How the first weights are drawn.

    Examples:
        >>> @dataclass(frozen=True)
        ... class ZeroOutputs(Initialisation):
        ...     def initial(self, path, usual, key, config):
        ...         return 0 * usual if path.endswith("/out/kernel") else usual
        >>> config = ModelConfig(initialisation=ZeroOutputs())
    """

    @abc.abstractmethod
    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: "ModelConfig") -> Weight:
        """The first value of a parameter such as "decoder/blocks_0/feed_forward/out/kernel".

        `usual` is what its own module drew, and `key` is for this parameter alone.
        """


@dataclass(frozen=True)
class Linear(Output):
    """Section 3.4: the features times the output matrix.

    Examples:
        >>> config = ModelConfig(output=Linear())
    """

    def build(self, config: "ModelConfig") -> Callable[[Features, Project], Logits]:
        return lambda features, project: project(features)


@dataclass(frozen=True)
class Xavier(Initialisation):
    """Each module keeps what it drew. As in the authors' code, matrices are Xavier-uniform.

    Examples:
        >>> config = ModelConfig(initialisation=Xavier())
    """

    def initial(self, path: str, usual: Weight, key: PRNGKeyArray, config: "ModelConfig") -> Weight:
        return usual


@with_shorthand
@dataclass(frozen=True, kw_only=True)
class ModelConfig(BlockConfig):
    """A `BlockConfig`, and the rest of a model. The defaults are the paper's base model.

    Args:
        layers: In each stack.
        decoder_only: Whether there is no encoder. To translate, it then reads the source first.
        positions: The scheme of both stacks.
        encoder_mask: Of its self-attention.
        decoder_mask: Applied on top of the causal mask, never instead of it.
        encoder_kernel: Of its self-attention.
        decoder_kernel: Of its self-attention.
        cross_kernel: Of cross-attention.
        scale_embeddings: Whether they are multiplied by sqrt(d_model).
        learn_embedding_scale: Whether that factor, or else 1, is only where a learned one starts.
        tie_output: Whether the embeddings are also the output matrix.
        logit_scale: What the output logits are multiplied by.
        encoder_layers: None is `layers`.
        output: What turns features into logits.
        extra_heads: Further losses, for training alone.
        initialisation: What changes the first weights.
        whole: A model of your own. Of the other fields, only the sizes and `dropout` may be set.

    Examples:
        >>> ModelConfig(layers=2, encoder_layers=12, pre_norm=True).depths
        {'encoder': 12, 'decoder': 2}
    """

    layers: int = 6
    decoder_only: bool = False
    positions: Positions = Sinusoidal()
    encoder_mask: Mask = Bidirectional()
    decoder_mask: Mask = Causal()
    encoder_kernel: Kernel = Automatic()
    decoder_kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    scale_embeddings: bool = True
    learn_embedding_scale: bool = False
    tie_output: bool = True
    logit_scale: float = 1.0
    encoder_layers: int | None = None
    output: Output = Linear()
    extra_heads: tuple[ExtraHead, ...] = ()
    initialisation: Initialisation = Xavier()
    whole: WholeModel | None = None

    def __post_init__(self, _original: Any) -> None:
        super().__post_init__(_original)
        for name in ("layers", "encoder_layers"):
            if (depth := getattr(self, name)) is not None and not 1 <= depth <= MAX_LAYERS:
                raise ValueError(f"{name} must be from 1 to {MAX_LAYERS}, not {depth}")
        if len(self.pattern) > (depth := min(self.depths.values())):
            raise ValueError(f"pattern has {len(self.pattern)} entries for {depth} layers")
        for positions in (each.positions for each in self.pattern if each.positions is not None):
            if type(positions).embed is not Positions.embed:
                raise ValueError(f"pattern cannot hold {positions}, which is added to the input")
        for part in (self.output, *self.extra_heads, self.initialisation, self.whole):
            if isinstance(part, Part):
                part.check(self)
        if self.logit_scale <= 0:
            raise ValueError(f"logit_scale must be above 0, not {self.logit_scale}")
        if isinstance(self.positions, Rotary) and self.d_k % 2:
            raise ValueError(f"d_k must be even for rotary positions, not {self.d_k}")
        for name in _NEED_AN_ENCODER:
            if self.decoder_only and getattr(self, name) != getattr(ModelConfig, name):
                raise ValueError(f"{name} has no effect on a decoder-only model")
        if self.whole is not None:
            for name, value in beside_a_whole_model().items():
                if getattr(self, name) != value:
                    raise ValueError(f"{name} must be {value} beside {type(self.whole).__name__}")

    @property
    def depths(self) -> dict[str, int]:
        encoder = {} if self.decoder_only else {"encoder": self.encoder_layers or self.layers}
        return encoder | {"decoder": self.layers}

    def kernel_slots(self) -> list[str]:
        return [x for x in KERNEL_SLOTS if not (self.decoder_only and x in _NEED_AN_ENCODER)]


def beside_a_whole_model() -> dict[str, Any]:
    """The fields that could not reach such a model, so that changing one would change nothing."""
    free = ("whole", "layers", "d_model", "d_ff", "heads", "d_k", "d_v", "dropout")
    fields = (x for x in dataclasses.fields(ModelConfig) if x.name not in free)
    return {x.name: x.default for x in fields} | {"decoder_only": True}


def is_standard(part: object) -> bool:
    """Whether it is one of this package's own, which read their settings and need no tracing."""
    return type(part).__module__.startswith("attn_research.layers.") and not isinstance(
        part, Activated
    )


def has_standard_blocks(config: BlockSettings) -> bool:
    parts = config.mixer, config.feed_forward, config.normaliser, config.wiring, config.stacking
    return all(map(is_standard, parts))


def for_any_device(config: ModelConfig) -> ModelConfig:
    """The same function and parameters, without the kernels that need an accelerator."""

    def plain(spec: Any, slots: tuple[str, ...]) -> Any:
        fused = (slot for slot in slots if type(getattr(spec, slot)) in (Splash, CuDNN))
        return dataclasses.replace(spec, **dict.fromkeys(fused, Plain()))

    pattern = tuple(plain(each, ("kernel",)) for each in config.pattern)
    return dataclasses.replace(plain(config, KERNEL_SLOTS), pattern=pattern)
