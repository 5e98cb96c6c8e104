"""Running one attention layer's changes in their order."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from attn_research.layers.changes import AttentionChange
from attn_research.layers.variant import Params


class Hooks:
    def __init__(self, changes: Sequence[AttentionChange], params: Sequence[Params]) -> None:
        self._changes, self._params = changes, [dict(each) for each in params]
        self._heard: set[str] = set()

    def chain(self, hook: str, x: Array, *others: Any, params: Any = None) -> Array:
        for change, own in zip(self._changes, params or self._params, strict=True):
            x = getattr(change, hook)(own, x, *others).astype(x.dtype)
        return x

    def adjust(self) -> Callable[[Array], Array] | None:
        def adjust(params: list[Params], logits: Array) -> Array:
            self._heard.add("logits")
            return self.chain("logits", logits, params=params)

        return Partial(adjust, self._params) if self._having("logits") else None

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
        for hook, way in (("logits", "context.logits"), ("sink", "context.softmax")):
            if (changes := self._having(hook)) and hook not in self._heard:
                raise ValueError(f"{kernel} ignores {changes[0]}, as it does not call {way}")

    def _having(self, hook: str) -> list[AttentionChange]:
        default = getattr(AttentionChange, hook)
        return [change for change in self._changes if getattr(type(change), hook) is not default]
