"""`attn check` on variants that are broken on purpose."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

from attn_research.layers import Bidirectional, Kernel, Plain, Positions, sinusoids
from attn_research.testing import _TINY, BrokenVariant, check_variant

ONE_LAYER = dataclasses.replace(_TINY, layers=1)


@dataclass(frozen=True)
class ForgetsTheMask(Kernel):
    def attend(self, params, q, k, v, context):
        return Plain().attend(params, q, k, v, context.replace(mask=Bidirectional()))


@dataclass(frozen=True)
class ForgetsSegments(Kernel):
    def attend(self, params, q, k, v, context):
        queries, keys = (
            each.replace(segments=jnp.minimum(each.segments, 1))
            for each in (context.queries, context.keys)
        )
        return Plain().attend(params, q, k, v, context.replace(queries=queries, keys=keys))


@dataclass(frozen=True)
class CountsPadding(Kernel):
    """Its gate starts at 0, so the fault appears only with training."""

    def init(self, key, sizes):
        return {"gate": jnp.zeros(())}

    def attend(self, params, q, k, v, context):
        return Plain().attend(params, q, k, v, context) * (1 + params["gate"] * k.shape[2])


@dataclass(frozen=True)
class IgnoresPositions(Positions):
    def embed(self, params, x, positions):
        return x + sinusoids(jnp.arange(x.shape[1])[None], x.shape[-1])


@dataclass(frozen=True)
class RootOfZero(Kernel):
    def attend(self, params, q, k, v, context):
        weights = context.softmax(context.logits(q, k))
        return context.average(jax.lax.sqrt(weights), v)


@pytest.mark.parametrize(
    ("variant", "named", "innocent"),
    [
        (ForgetsTheMask(), "leak from the future", "neighbours"),
        (ForgetsSegments(), "leak from neighbours", "future"),
        pytest.param(CountsPadding(), "leak from padding", "future", marks=pytest.mark.slow),
        (IgnoresPositions(), "cached decoding differs", "future"),
        pytest.param(RootOfZero(), "non-finite gradients", "leak", marks=pytest.mark.slow),
    ],
)
def test_each_fault_is_named(variant, named, innocent):
    with pytest.raises(BrokenVariant, match=named) as caught:
        check_variant(variant, model=ONE_LAYER)
    assert innocent not in str(caught.value)


def test_a_variant_that_a_record_could_not_describe_is_refused():
    class Loose(Positions):
        pass

    with pytest.raises(ValueError, match="frozen=True"):
        check_variant(Loose())
    with pytest.raises(ValueError, match="not an instance"):
        check_variant(Loose)
