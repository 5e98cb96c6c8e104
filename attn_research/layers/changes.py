"""Changes to self-attention that stack, and running one layer's changes in their order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float

from attn_research.layers.learnable import Learnable, Params
from attn_research.layers.past import offer
from attn_research.layers.places import Places

Heads = Float[Array, "batch heads length width"]
Logits = Float[Array, "batch heads queries keys"]
Shared = dict[str, Any]  # what earlier layers of a stack handed on, for the same positions


class AttentionChange(Learnable):
    """A change to self-attention. Subclass as a frozen dataclass, and write any of the hooks.

    Each layer has its own set of the parameters that `init(key, sizes)` returns. `queries`,
    `keys`, `values` and `output` may also name `places`, after their other arguments.

    Examples:
        >>> @dataclass(frozen=True)
        ... class BoundedKeys(AttentionChange):
        ...     def keys(self, params, k):
        ...         return jnp.tanh(k)
        >>> config = ModelConfig(attention=(BoundedKeys(), Sinks()))
    """

    def queries(self, params: Params, q: Heads) -> Heads:
        """Before any rotation."""
        return q

    def keys(self, params: Params, k: Heads) -> Heads:
        """Before any rotation, with one head for each of `kv_heads`."""
        return k

    def values(self, params: Params, v: Heads, shared: Shared) -> Heads:
        """With one head for each of `kv_heads`. It may read `shared` and write to it."""
        return v

    def logits(self, params: Params, logits: Logits) -> Logits:
        """On any tile of the scaled logits, before the position bias and the mask."""
        return logits

    def pair_logits(self, params: Params, queries: Places, keys: Places) -> Logits | float:
        """Added to any tile of the logits. `queries.between(keys, name)` reads the data's own."""
        return 0.0

    def sink(self, params: Params) -> Float[Array, " heads"] | None:
        """A logit that joins each head's softmax and has no value."""
        return None

    def output(self, params: Params, heads: Heads, x: Float[Array, "batch length d"]) -> Heads:
        """Before the output projection. `x` is the sublayer's input."""
        return heads


class Hooks:
    def __init__(self, changes: Sequence[AttentionChange], params: Sequence[Params]) -> None:
        self._changes, self._params = changes, [dict(each) for each in params]
        self._heard: set[str] = set()

    def chain(self, hook: str, x: Array, *others: Any, params: Any = None, **offered: Any) -> Array:
        for change, own in zip(self._changes, params or self._params, strict=True):
            x = offer(getattr(change, hook), own, x, *others, **offered).astype(x.dtype)
        return x

    def adjust(self) -> Callable[[Array], Array] | None:
        def adjust(params: list[Params], logits: Array) -> Array:
            self._heard.add("logits")
            return self.chain("logits", logits, params=params)

        return Partial(adjust, self._params) if self._having("logits") else None

    def pair_bias(self) -> Callable[[Places, Places], Array] | None:
        def bias(params: list[Params], queries: Places, keys: Places) -> Any:
            self._heard.add("pair_logits")
            both = zip(self._changes, params, strict=True)
            return sum(change.pair_logits(own, queries, keys) for change, own in both)

        return Partial(bias, self._params) if self._having("pair_logits") else None

    def sinks(self) -> Callable[[], Array] | None:
        def sinks(logits: Array) -> Array:
            self._heard.add("sink")
            return logits

        each = (change.sink(own) for change, own in zip(self._changes, self._params, strict=True))
        found = [logits for logits in each if logits is not None]
        return Partial(sinks, jax.nn.logsumexp(jnp.stack(found), axis=0)) if found else None

    @contextlib.contextmanager
    def honoured_by(self, kernel: object) -> Iterator[None]:
        """A kernel with its own logits or softmax would otherwise drop a change without a word."""
        self._heard.clear()
        yield
        ways = {"logits": "logits", "pair_logits": "logits", "sink": "softmax"}
        for hook, way in ways.items():
            if (changes := self._having(hook)) and hook not in self._heard:
                raise ValueError(
                    f"{kernel} ignores {changes[0]}, as it does not call context.{way}"
                )

    def _having(self, hook: str) -> list[AttentionChange]:
        default = getattr(AttentionChange, hook)
        return [change for change in self._changes if getattr(type(change), hook) is not default]
