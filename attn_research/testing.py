"""Contract checks for a kernel, position scheme or mask of your own."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.data.store import Sequences
from attn_research.errors import UserError, describe
from attn_research.layers import Kernel, Mask, Positions
from attn_research.layers.kernels.plain import KernelUnavailable
from attn_research.models.config import ModelConfig, for_any_device
from attn_research.models.loss import cross_entropy
from attn_research.models.params import init_params
from attn_research.models.tokens import Batch, Tokens
from attn_research.models.transformer import Transformer
from attn_research.parts.slots import changes_for
from attn_research.specs import to_json
from attn_research.specs.fields import own_classes
from attn_research.tasks.pairs import assemble

__all__ = ["BrokenVariant", "check_variant"]

_VOCAB, _TOLERANCE = 50, 2e-4
_TINY = ModelConfig(layers=2, d_model=16, d_ff=16, heads=4, d_k=8, d_v=6, dropout=0.0)


class BrokenVariant(UserError, AssertionError):
    """Its message names each fault."""


def check_variant(variant: Kernel | Positions | Mask, *, model: ModelConfig = _TINY) -> None:
    """Raises BrokenVariant unless the variant keeps the contract in every slot that it fits."""
    changes: dict[str, Any] = {
        path.removeprefix("model."): x for path, x in changes_for(variant, model).items()
    }
    config = dataclasses.replace(model, **changes)
    to_json(config)  # a record must be able to describe it
    _check(config, type(variant).__name__)


def check_config(config: ModelConfig) -> None:
    """What is checked before any training: the user's own variants, in the slots they fill."""
    if names := sorted({kind.__name__ for kind in own_classes(config)}):
        _check_once(
            dataclasses.replace(for_any_device(config), layers=min(config.layers, 2)),
            " and ".join(names),
        )


def _check(config: ModelConfig, name: str) -> None:
    try:
        with jax.default_matmul_precision("highest"):
            faults = list(_Probe(config).faults())
    except KernelUnavailable:
        raise
    except Exception as error:
        raise BrokenVariant(f"{name} cannot run: {describe(error)}") from error
    if faults:
        raise BrokenVariant("\n- ".join([f"{name} breaks the contract:", *faults]))


_check_once = functools.cache(_check)


def _differ(first: Any, second: Any) -> bool:
    return not np.allclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE)


class _Probe:
    """Three pairs, laid out in several ways. The middle one's logits must never change."""

    def __init__(self, config: ModelConfig) -> None:
        self.model = Transformer(config=config, vocab_size=_VOCAB)
        random = np.random.default_rng(0)
        # Moved off their initial values, where a gate that starts at 0 would hide a leak.
        self.params = jax.tree.map(
            lambda x: x + (0.3 * x.std() + 0.05) * random.standard_normal(x.shape, np.float32),
            jax.device_get(init_params(self.model, jax.random.key(0))),
        )
        self.sides = [
            Sequences.of([random.integers(4, _VOCAB, n).tolist() for n in lengths], eos=3)
            for lengths in ((2, 6, 3), (3, 8, 2))
        ]
        self.forward = jax.jit(self._logits)

    def _logits(self, params: Any, batch: Batch, **training: Any) -> Any:
        return self.model.apply({"params": params}, batch.target, batch.source, **training)

    def _batch(self, *rows: list[int], lengths: tuple[int, int] = (17, 19)) -> Batch:
        joined = self.model.config.decoder_only
        return assemble(self.sides[0], self.sides[1], np.array(rows), lengths, joined)

    def _middle(self, batch: Batch, segment: int = 1) -> np.ndarray:
        return np.asarray(self.forward(self.params, batch))[0][batch.target.segments[0] == segment]

    def faults(self) -> Iterator[str]:
        alone = self._batch([1], lengths=(7, 9))
        padded = self._batch([1, -1, -1], [-1, -1, -1])
        packed = self._batch([0, 1, 2], [-1, -1, -1])
        expected, in_padding = self._middle(alone), self._middle(padded)
        if not np.isfinite(expected).all() or not np.isfinite(in_padding).all():
            yield "non-finite output: the logits hold NaN or infinity"
            return
        if self._sees_future(alone, expected):
            yield "leak from the future: changing a later target token changes earlier logits"
        if _differ(expected, in_padding):
            yield "leak from padding: a pair's logits change when its row is padded"
        in_company = self._middle(self._batch([1, -1, -1], [2, 0, -1]))
        if _differ(in_padding, self._middle(packed, 2)) or _differ(in_padding, in_company):
            yield "leak from neighbours: a pair's logits change when others are packed beside it"
        if _differ(expected, self._cached(alone)):
            yield "cached decoding differs from the full pass"
        if not self._gradients_are_finite(packed):
            yield "non-finite gradients, on a packed batch with an empty row"

    def _sees_future(self, batch: Batch, expected: np.ndarray) -> bool:
        for first in range(1, len(expected)):
            ids = np.array(batch.target.ids)
            ids[:, first:] = (ids[:, first:] + 7) % _VOCAB
            edited = batch.replace(target=batch.target.replace(ids=ids))
            if _differ(expected[:first], self._middle(edited)[:first]):
                return True
        return False

    def _cached(self, batch: Batch) -> np.ndarray:
        """Three positions at once and then one at a time, as two beams of one source."""
        apply: Callable[..., Any] = functools.partial(self.model.apply, {"params": self.params})
        project = jax.jit(functools.partial(apply, method="project_source"))
        extend = jax.jit(functools.partial(apply, method="extend"))
        memory = None if batch.source is None else project(batch.source)
        beams: Tokens = jax.tree.map(lambda x: np.repeat(x, 2, axis=0), batch.target)
        length = beams.ids.shape[1]
        cache, parts = apply(batch=2, length=length + 2, method="empty_cache"), []
        for span in (slice(0, 3), *(slice(n, n + 1) for n in range(3, length))):
            logits, cache = extend(jax.tree.map(lambda x, s=span: x[:, s], beams), cache, memory)
            parts.append(np.asarray(logits))
        return np.concatenate(parts, axis=1)

    def _gradients_are_finite(self, batch: Batch) -> bool:
        def loss(params: Any) -> Any:
            logits = self._logits(params, batch, train=True, rngs={"dropout": jax.random.key(0)})
            return jnp.sum(cross_entropy(logits, batch.labels)[0] * batch.weights)

        gradient = jax.device_get(jax.jit(jax.grad(loss))(self.params))
        return all(np.isfinite(x).all() for x in jax.tree.leaves(gradient))
