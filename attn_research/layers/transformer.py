"""Figure 1: one layer, the two stacks of them, and the embeddings and output around those.

The layer's boxes are in sublayers.py, Equation 1 is in attention.py, and 3.5 is in positions.py.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from attn_research.layers.cache import KeyValues
from attn_research.layers.calling import PastStackInputs, call, mix, rehearsed
from attn_research.layers.changes import Shared
from attn_research.layers.config import BlockConfig
from attn_research.layers.dropout import ResidualDropout
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.kernels.plain import Kernel
from attn_research.layers.learnable import Params, Sizes, declare_params
from attn_research.layers.logs import log_size
from attn_research.layers.loss import (
    Labels,
    PerToken,
    Targets,
    cross_entropy,
    cross_entropy_of_features,
)
from attn_research.layers.masks import Bidirectional, Causal, Mask
from attn_research.layers.model_config import Logits, ModelConfig, has_standard_blocks
from attn_research.layers.past import Past, decoding, offer
from attn_research.layers.places import Places, places_for
from attn_research.layers.positions import NoPositions, Positions, Sinusoidal
from attn_research.layers.slots import Features, Layer, LayerOverride, Sublayer, Transform
from attn_research.layers.sublayers import Memory, MultiHeadAttention
from attn_research.layers.tokens import Batch, Tokens
from attn_research.layers.whole import WholeDecoder

_SUBLAYERS = ("self_attention", "cross_attention", "feed_forward")


class Block(nn.Module, kw_only=True):
    """One layer: self-attention, cross-attention if there is a memory, then feed-forward.

    Args:
        config: Its sizes and parts.
        mask: Of self-attention.
        positions: Of self-attention.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention.
        position_params: Set by a stack, whose layers share them.
        index: Its place in the stack, from 0.
        layers: The stack's depth.
        dtype: For matrix products.

    Examples:
        >>> block = Block(config=BlockConfig(d_model=16))
        >>> list(jax.eval_shape(block.init, jax.random.key(0), jnp.ones((1, 5, 16)))["params"])
        ['feed_forward', 'feed_forward_norm', 'self_attention', 'self_attention_norm']
    """

    config: BlockConfig
    mask: Mask = Bidirectional()
    positions: Positions = NoPositions()
    kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    position_params: Params | None = None
    index: int = 0
    layers: int = 1
    dtype: DTypeLike = jnp.float32
    split_by_rows = ("__call__",)  # on a mesh

    @property
    def layer(self) -> Layer:
        names = "config index layers mask positions kernel position_params dtype"
        return Layer(**{name: getattr(self, name) for name in names.split()})

    def setup(self) -> None:
        config, layer = self.config, self.layer
        if config.pattern:
            raise ValueError("pattern has no effect on one block; give the config to a stack")
        self.self_attention: Any = config.mixer.build(layer)
        cross = Layer(config=config, index=self.index, kernel=self.cross_kernel, dtype=self.dtype)
        self.cross_attention = MultiHeadAttention.of(cross, kv_heads=None, changes=())
        self.feed_forward = config.feed_forward.build(layer)
        for name in _SUBLAYERS:
            setattr(self, f"{name}_norm", config.normaliser.build(layer))
            setattr(self, f"{name}_second_norm", config.normaliser.build(layer))
        self.wiring = config.wiring.build(layer)
        self.dropout = ResidualDropout(config.dropout)

    def __call__(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        shared: Shared | None = None,
        train: bool = False,
    ) -> Features:
        """`places` marks padding and packed examples; `shared` goes from layer to layer."""
        attend = functools.partial(
            self.cross_attention, memory=memory, memory_places=memory_places, train=train
        )
        cross = None if memory is None else attend
        return self._run(x, places_for(x, places), cross, shared, train)

    def extend(
        self, x: Features, places: Places, memory: KeyValues | None, shared: Shared
    ) -> Features:
        """The same block for new positions only, given the projected memory."""
        attend = self.cross_attention.attend
        cross = None if memory is None else functools.partial(attend, source=memory, cached=True)
        return self._run(x, places, cross, shared, False)

    @nn.nowrap
    def _run(
        self, x: Features, places: Places, cross: Any, shared: Shared | None, train: bool
    ) -> Features:
        given: Any = {"places": places, "shared": {} if shared is None else shared, "train": train}

        def sublayer(name: str, function: Transform) -> Sublayer:
            norms = getattr(self, f"{name}_norm"), getattr(self, f"{name}_second_norm")
            first, second = (functools.partial(offer, norm, **given) for norm in norms)
            dropout = functools.partial(self.dropout, train=train)
            return Sublayer(name, function, first, second, dropout)

        self_attention = functools.partial(mix, self.self_attention, self.layer, **given)
        feed_forward = functools.partial(call, self.feed_forward, **given)
        sublayers = [sublayer("self_attention", self_attention)]
        if cross is not None:
            sublayers.append(sublayer("cross_attention", functools.partial(cross, places=places)))
        return offer(self.wiring, x, [*sublayers, sublayer("feed_forward", feed_forward)], **given)


class Stack(nn.Module, kw_only=True):
    """Section 3.1: positions, dropout, N layers, and a further norm if the wiring asks for one."""

    config: BlockConfig
    layers: int
    mask: Mask
    positions: Positions = Sinusoidal()
    kernel: Kernel = Automatic()
    cross_kernel: Kernel = Automatic()
    dtype: DTypeLike = jnp.float32
    remat: bool = False

    def setup(self) -> None:
        config, causal = self.config, self.mask.reach()[0] >= 0
        if len(config.pattern) > self.layers:
            raise ValueError(f"pattern has {len(config.pattern)} entries for {self.layers} layers")
        sizes = Sizes(config.d_model, config.heads, config.d_k, config.d_v, causal)
        self.position_params = declare_params(self, "position_table", self.positions, sizes)
        layers = [self._layer(index, dict(self.position_params)) for index in range(self.layers)]
        self.blocks = [Block(cross_kernel=self.cross_kernel, **vars(layer)) for layer in layers]
        self.stacking = config.stacking.build(layers[0]) if layers else lambda x, blocks: x
        self.dropout = ResidualDropout(config.dropout)
        last = self._layer(max(0, self.layers - 1), None)
        self.final_norm = config.normaliser.build(last) if config.wiring.final_norm else lambda x: x

    def __call__(
        self,
        x: Features,
        places: Places | None = None,
        *,
        memory: Memory | None = None,
        memory_places: Places | None = None,
        train: bool = False,
    ) -> Features:
        """`places` marks padding and packed examples; `train` needs a "dropout" key in `rngs`."""
        places = places_for(x, places)

        def run(block: Block, x: Any, places: Places, shared: Shared) -> Features:
            def pure(block: Block, x: Any, memory: Any, shared: Shared) -> tuple[Features, Shared]:
                seen = {"memory": memory, "memory_places": memory_places, "shared": dict(shared)}
                return block(x, places, **seen, train=train), seen["shared"]

            x, handed = (nn.remat(pure) if self.remat else pure)(block, x, memory, shared)
            shared.clear()
            shared.update(handed)
            log_size(self, f"activation/{self.name}.{block.index}", x, places)
            return x

        return self._through(run, self.dropout(self._place(x, places), train=train), places, train)

    @nn.nowrap
    def _through(self, run: Callable[..., Any], x: Features, places: Places, train: bool) -> Any:
        """The blocks as the stacking joins them, and the final norm. `run` calls one block."""
        given: Any = {"places": places, "shared": {}, "train": train}

        def ready(block: Block) -> Callable[..., Features]:
            return lambda x, places=places: run(block, x, places, given["shared"])

        x = offer(self.stacking, x, list(map(ready, self.blocks)), **given)
        return offer(self.final_norm, x, **given)

    @nn.nowrap
    def _layer(self, index: int, position_params: Params | None) -> Layer:
        """After the pattern's entry for it."""
        config = self.config
        own = config.pattern[index % len(config.pattern)] if config.pattern else LayerOverride()
        return Layer(
            config=config.of_layer(own) if config.pattern else config,
            index=index,
            layers=self.layers,
            mask=self.mask if own.mask is None else self.mask & own.mask,
            positions=own.positions or self.positions,
            position_params=position_params if own.positions is None else None,
            kernel=own.kernel or self.kernel,
            dtype=self.dtype,
        )

    def _place(self, x: Features, places: Places) -> Features:
        if x.shape[-1] != self.config.d_model:
            raise ValueError(f"the input has {x.shape[-1]} features, not {self.config.d_model}")
        # The residual stream stays in float32; `dtype` is for the matrix products.
        x = x.astype(jnp.float32)
        return self.positions.embed(dict(self.position_params), x, places.positions)


class Encoder(Stack, kw_only=True):
    """A stack that sees its whole input.

    Args:
        config: Each block's sizes and parts.
        layers: How many blocks there are.
        mask: Of self-attention.
        positions: The scheme, whose parameters the blocks share.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention, if it is called with a `memory`.
        dtype: For matrix products. The residual stream stays in float32.
        remat: Whether the backward pass recomputes each block.

    Examples:
        >>> encoder = Encoder(config=BlockConfig(d_model=16), layers=1, positions=Rotary())
        >>> x = jnp.ones((1, 5, 16))
        >>> jax.eval_shape(encoder.init_with_output, jax.random.key(0), x)[0].shape
        (1, 5, 16)
    """

    mask: Mask = Bidirectional()


class Decoder(Stack, kw_only=True):
    """A causal stack, which can also run a few positions at a time from a cache.

    Args:
        config: Each block's sizes and parts.
        layers: How many blocks there are.
        mask: Of self-attention. It replaces `Causal()`, so write `Causal() & Window(8)`.
        positions: The scheme, whose parameters the blocks share.
        kernel: Of self-attention.
        cross_kernel: Of cross-attention, if it is called with a `memory`.
        dtype: For matrix products. The residual stream stays in float32.
        remat: Whether the backward pass recomputes each block.

    Examples:
        >>> decoder = Decoder(config=BlockConfig(heads=2, d_k=4, d_v=4), layers=3)
        >>> [cache.keys.shape for cache in decoder.empty_cache(batch=1, length=8)]
        [(1, 2, 8, 4), (1, 2, 8, 4), (1, 2, 8, 4)]
    """

    mask: Mask = Causal()

    @nn.nowrap
    def empty_cache(self, *, batch: int, length: int, memory: bool = False) -> tuple[Any, ...]:
        """Each state that a step needs, with a `memory` or without: for attention, a `Cache`."""
        layers = [self._layer(index, None) for index in range(self.layers)]
        if all(has_standard_blocks(x.config) and not x.config.attention for x in layers):
            return tuple(x.config.mixer.empty_state(x, batch=batch, length=length) for x in layers)

        def step(stack: Decoder) -> None:
            x = jnp.zeros((batch, 1, self.config.d_model))
            stack._extended(x, Places.of(x), stack.project_memory(x) if memory else None)

        return rehearsed(self, step, batch, length, self.config.d_model)

    def project_memory(self, memory: Memory, places: Places | None = None) -> tuple[KeyValues, ...]:
        """Each layer's keys and values for cross-attention, computed once for all steps."""
        places = places_for(memory, places)
        return tuple(block.cross_attention.project(memory, places) for block in self.blocks)

    def extend(
        self,
        x: Features,
        places: Places,
        cache: tuple[Any, ...],
        memory: tuple[KeyValues, ...] | None = None,
    ) -> tuple[Features, tuple[Any, ...]]:
        """The output for new positions only, and the cache with them in it."""
        x = self._place(x, places_for(x, places))
        if cache and isinstance(cache[0], PastStackInputs):
            x, inputs = cache[0].rerun(functools.partial(self._extended, memory=memory), x, places)
            return x, (inputs,)
        with decoding(past := Past(cache)):
            return self._extended(x, places, memory), tuple(past.states)

    def _extended(self, x: Features, places: Places, memory: Any) -> Features:
        def run(block: Block, x: Features, places: Places, shared: Shared) -> Features:
            return block.extend(x, places, memory[block.index] if memory else None, shared)

        return self._through(run, x, places, False)


class Transformer(nn.Module, kw_only=True):
    """Figure 1, or the same model without its encoder."""

    config: ModelConfig
    vocab_size: int
    dtype: DTypeLike = jnp.float32
    remat: bool = False
    split_by_rows = ("_embed",)  # on a mesh

    def setup(self) -> None:
        config = self.config
        if config.whole is not None:
            self.decoder: Any = WholeDecoder(config, self.vocab_size)
            self.output_part: Any = lambda logits, project: logits.astype(jnp.float32)
            return
        init = nn.initializers.normal(stddev=config.d_model**-0.5)
        shape = (self.vocab_size, config.d_model)
        # Section 3.4: one matrix embeds both languages and projects the output.
        self.embedding = self.param("embedding", init, shape)
        self.output = self.embedding if config.tie_output else self.param("output", init, shape)
        scale: Any = math.sqrt(config.d_model) if config.scale_embeddings else 1.0
        if config.learn_embedding_scale:
            scale = self.param("embedding_scale", nn.initializers.constant(scale), (1,))
        self.embedding_scale = scale
        self.output_part = config.output.build(config)
        self.encoder = Encoder(
            config=config,
            layers=config.encoder_layers or config.layers,
            mask=config.encoder_mask,
            positions=config.positions,
            kernel=config.encoder_kernel,
            dtype=self.dtype,
            remat=self.remat,
        )
        self.decoder = Decoder(
            config=config,
            layers=config.layers,
            mask=Causal() & config.decoder_mask,
            positions=config.positions,
            kernel=config.decoder_kernel,
            cross_kernel=config.cross_kernel,
            dtype=self.dtype,
            remat=self.remat,
        )
        if config.extra_heads:
            last = self.decoder._layer(config.layers - 1, dict(self.decoder.position_params))
            self.extra_heads = [head.build(last) for head in config.extra_heads]

    def __call__(
        self, target: Tokens, source: Tokens | None = None, *, train: bool = False
    ) -> Logits:
        """For each target position, the logits of the token that follows it."""
        features = self.features(target, source, train=train)
        if self.is_initializing():  # so that the extra heads get parameters, and count as FLOPs
            self.extra_losses(features, Batch(target, target.ids, jnp.ones(target.ids.shape)))
        return self.logits(features)

    def features(
        self, target: Tokens, source: Tokens | None = None, *, train: bool = False
    ) -> Features:
        if (source is None) != self.config.decoder_only:
            raise ValueError(
                "an encoder-decoder needs a source, and a decoder-only model takes none"
            )
        return self.decoder(
            self._embed(target),
            target.places,
            memory=None if source is None else self.encode(source, train=train),
            memory_places=None if source is None else source.places,
            train=train,
        )

    def encode(self, source: Tokens, *, train: bool = False) -> Features:
        return self.encoder(self._embed(source), source.places, train=train)

    def logits(self, features: Features) -> Logits:
        logits = self.output_part(features, self._project)
        if logits.shape != (wanted := (*features.shape[:-1], self.vocab_size)):
            raise ValueError(
                f"{self.config.output} gives logits of shape {logits.shape}, not {wanted}"
            )
        return logits

    def cross_entropy(
        self, features: Features, labels: Labels, smoothing: Any = 0.0
    ) -> tuple[PerToken, PerToken]:
        """Smoothed and unsmoothed. The paper's output has a shortcut."""
        if self.config.output != ModelConfig.output or self.config.whole is not None:
            return cross_entropy(self.logits(features), labels, smoothing)
        scaled = (features * self.config.logit_scale).astype(self.dtype)
        return cross_entropy_of_features(scaled, self.output.astype(self.dtype), labels, smoothing)

    def extra_losses(self, features: Features, batch: Batch, train: bool = False) -> list[Any]:
        """What each extra head gives, which should be a loss for each position."""
        if not self.config.extra_heads:
            return []
        targets = Targets(
            *(batch.labels, batch.weights, batch.target.places),
            embed=lambda ids: self._embed(batch.target.replace(ids=ids)),
            cross_entropy=lambda x, labels: self.cross_entropy(x, labels)[1],
        )
        given = {"targets": targets, "places": targets.places, "train": train}
        return [call(head, features, **given) for head in self.extra_heads]

    def _project(self, features: Features) -> Logits:
        """Section 3.4: the linear transformation before the softmax."""
        features = (features * self.config.logit_scale).astype(self.dtype)
        output = self.output.astype(self.dtype)
        # As a matrix: on a CPU with bfloat16 instructions, JAX 0.7 cannot run the 3-D product.
        tokens = features.reshape(-1, features.shape[-1])
        logits = jnp.einsum("td,vd->tv", tokens, output, preferred_element_type=jnp.float32)
        return logits.reshape(*features.shape[:-1], len(output))

    def project_source(self, source: Tokens) -> tuple[KeyValues, ...]:
        return self.decoder.project_memory(self.encode(source), source.places)

    def empty_cache(self, *, batch: int, length: int) -> tuple[Any, ...]:
        memory = not self.config.decoder_only
        return self.decoder.empty_cache(batch=batch, length=length, memory=memory)

    def extend(
        self, target: Tokens, cache: tuple[Any, ...], memory: tuple[KeyValues, ...] | None = None
    ) -> tuple[Logits, tuple[Any, ...]]:
        """`__call__` for new target positions only."""
        features, cache = self.decoder.extend(self._embed(target), target.places, cache, memory)
        return self.logits(features), cache

    def _embed(self, tokens: Tokens) -> Features:
        """Section 3.4: each token's row of the matrix, multiplied by sqrt(d_model)."""
        if self.config.whole is not None:  # which has embeddings of its own
            return tokens.ids[..., None].astype(jnp.float32)
        return jnp.take(self.embedding, tokens.ids, axis=0, mode="fill") * self.embedding_scale
