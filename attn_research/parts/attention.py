"""Changes to self-attention."""

import math
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from attn_research.layers import Context, Kernel, Places, Sizes
from attn_research.layers.attention import Attended, Keys, Queries, Values, Weights
from attn_research.layers.changes import AttentionChange, Heads, Logits, Shared
from attn_research.layers.kernels.accelerated import Automatic
from attn_research.layers.learnable import Params
from attn_research.layers.slots import Features


def _unit_rms(x: Heads, epsilon: float, axes: int | tuple[int, ...] = -1) -> Heads:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axes, keepdims=True) + epsilon)


@dataclass(frozen=True)
class QKNorm(AttentionChange):
    """Dehghani et al. 2023, in Qwen3's form: RMSNorm on each head's queries and keys.

    Args:
        epsilon: Added to the mean square.
        across_heads: Whether one norm spans all the heads, as in OLMo 2.

    Examples:
        >>> config = ModelConfig(attention=(QKNorm(),))
    """

    epsilon: float = 1e-6
    across_heads: bool = False

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        heads = {"query_scale": sizes.heads, "key_scale": sizes.kv_heads or sizes.heads}
        return {x: jnp.ones(sizes.d_k * (n if self.across_heads else 1)) for x, n in heads.items()}

    def queries(self, params: Params, q: Heads) -> Heads:
        return self._normed(q, params["query_scale"])

    def keys(self, params: Params, k: Heads) -> Heads:
        return self._normed(k, params["key_scale"])

    def _normed(self, x: Heads, scale: Float[Array, " features"]) -> Heads:
        if self.across_heads:
            return _unit_rms(x, self.epsilon, (1, 3)) * scale.reshape(x.shape[1], 1, -1)
        return _unit_rms(x, self.epsilon) * scale


@dataclass(frozen=True)
class SoftCap(AttentionChange):
    """Gemma 2, 2024: logits become cap · tanh(logits / cap).

    Args:
        cap: The bound on a logit's size.

    Examples:
        >>> print(SoftCap(cap=30).logits({}, jnp.array([[[[0.0, 1000.0]]]])))
        [[[[ 0. 30.]]]]
    """

    cap: float = 50.0

    def __post_init__(self) -> None:
        if self.cap <= 0:
            raise ValueError(f"cap must be above 0, not {self.cap}")

    def logits(self, params: Params, logits: Logits) -> Logits:
        return self.cap * jnp.tanh(logits / self.cap)


@dataclass(frozen=True)
class Sinks(AttentionChange):
    """gpt-oss, 2025: a learned logit in each head's softmax, so that it can attend to nothing.

    Examples:
        >>> config = ModelConfig(attention=(Sinks(),))
    """

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        return {"sinks": jnp.zeros(sizes.heads)}

    def sink(self, params: Params) -> Float[Array, " heads"]:
        return params["sinks"]


@dataclass(frozen=True)
class DistanceBias(AttentionChange):
    """Each head learns a bias as a function of the data's own distances, as in Graphormer.

    The function is linear between evenly spaced knots, and level beyond the last.

    Args:
        array: The name of the data's array of `[examples, length, length]`.
        farthest: The distance at the last knot.
        knots: How many there are, from a distance of 0.

    Examples:
        >>> config = ModelConfig(attention=(DistanceBias(farthest=12.0),))
    """

    array: str = "distances"
    farthest: float = 16.0
    knots: int = 17

    def __post_init__(self) -> None:
        if self.farthest <= 0 or self.knots < 2:
            raise ValueError(f"farthest must be above 0 and knots at least 2, not as in {self}")

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        # They are stored flat, so that weight decay passes them by.
        return {"heights": jax.random.normal(key, (self.knots * sizes.heads,))}

    def pair_logits(self, params: Params, queries: Places, keys: Places) -> Logits:
        place = queries.between(keys, self.array) * (self.knots - 1) / self.farthest
        shares = nn.relu(1 - abs(place.clip(0, self.knots - 1)[..., None] - jnp.arange(self.knots)))
        return jnp.moveaxis(shares @ params["heights"].reshape(self.knots, -1), -1, 1)


@dataclass(frozen=True)
class OutputGate(AttentionChange):
    """Qiu et al. 2025: each head's output is multiplied by sigmoid(x W).

    Examples:
        >>> config = ModelConfig(attention=(QKNorm(), OutputGate()))
    """

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        shape = (sizes.d_model, sizes.heads * sizes.d_v)
        return {"kernel": nn.initializers.xavier_uniform()(key, shape)}

    def output(self, params: Params, heads: Heads, x: Features) -> Heads:
        gate = x.astype(heads.dtype) @ params["kernel"].astype(heads.dtype)
        gate = gate.reshape(*x.shape[:2], heads.shape[1], -1).swapaxes(1, 2)
        return heads * jax.nn.sigmoid(gate)


@dataclass(frozen=True)
class ValueResidual(AttentionChange):
    """Zhou et al. 2024: a layer attends to the mean of its own values and the first layer's.

    Examples:
        >>> config = ModelConfig(attention=(ValueResidual(),))
    """

    def values(self, params: Params, v: Heads, shared: Shared) -> Heads:
        return (v + shared.setdefault("first_values", v)) / 2


@dataclass(frozen=True)
class Differential(Kernel):
    """Ye et al. 2024: (1 - λ₀) · RMSNorm((softmax₁ - λ softmax₂) V), for pairs of heads.

    Args:
        epsilon: Of the RMSNorm.

    Examples:
        >>> config = ModelConfig(decoder_kernel=Differential())
    """

    epsilon: float = 1e-5

    def init(self, key: PRNGKeyArray, sizes: Sizes) -> Params:
        if sizes.heads % 2:
            raise ValueError(f"differential attention pairs the heads, and there are {sizes.heads}")
        drawn = 0.1 * jax.random.normal(key, (4, sizes.d_k))
        return dict(zip(("q1", "k1", "q2", "k2"), drawn, strict=True))

    def attend(self, params: Params, q: Queries, k: Keys, v: Values, context: Context) -> Attended:
        paired = jnp.concatenate(jnp.split(v, 2, axis=1), axis=-1)
        both = Automatic().attend({}, q, k, jnp.tile(paired, (1, 2, 1, 1)), context)
        start, difference = self._start(context), self._difference(params, both, context)
        out = (1 - start) * _unit_rms(difference, self.epsilon)
        return out.swapaxes(1, 2).reshape(len(q), q.shape[2], q.shape[1], -1).swapaxes(1, 2)

    def weights(self, params: Params, q: Queries, k: Keys, context: Context) -> Weights:
        """The two softmaxes of each pair, before they are subtracted."""
        return context.softmax(context.logits(q, k))

    def _start(self, context: Context) -> float:
        return 0.8 - 0.6 * math.exp(-0.3 * context.layer)

    def _difference(self, params: Params, both: Array, context: Context) -> Array:
        first, second = (jnp.exp((params[f"q{n}"] * params[f"k{n}"]).sum()) for n in (1, 2))
        positive, negative = jnp.split(both, 2, axis=1)
        return positive - (first - second + self._start(context)) * negative
