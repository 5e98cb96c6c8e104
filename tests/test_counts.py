"""A record counts what was really used."""

import collections
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest

from attn_research import SCALES, OptimizerConfig, TokenBatches, UserError, override, parts
from attn_research.layers import Learned, RelativeBuckets, Sinusoidal
from attn_research.runs import datasets, identity
from attn_research.training.optimizer import Rates, make_optimizer
from tests.support import PAIRS, SMALL_LANGUAGE_MODEL


@pytest.fixture
def base(corpus):
    return override(SCALES["mini"], SMALL_LANGUAGE_MODEL | {"data.source": str(corpus)})


def cost(base, **changes):
    config = override(base, {f"model.{name}": x for name, x in changes.items()})
    return config.task.cost(config)


@dataclass(frozen=True)
class WithATable(Sinusoidal):
    def init(self, key, sizes):
        return {"table": jnp.zeros((1000, sizes.d_model))}


@pytest.mark.parametrize(
    ("positions", "more", "apart"),
    [(WithATable(), 16_000, 0), (RelativeBuckets(), 32 * 2, 0), (Learned(64), 0, 64 * 16)],
)
def test_only_the_papers_table_of_positions_stays_apart(base, positions, more, apart):
    found = cost(base, positions=positions)
    assert (found.params - cost(base).params, found.position_params) == (more, apart)


@dataclass(frozen=True)
class Iterated(parts.FFN):
    turns: int = 0

    def build(self, layer):
        def loop(x):
            return jax.lax.while_loop(lambda x: x.max() > 1, lambda x: x @ jnp.eye(16) / 2, x)

        return parts.flop_share(self.turns)(loop) if self.turns else loop


def test_a_loop_of_unknown_length_is_refused_unless_it_says_its_turns(base):
    with pytest.raises(UserError, match="while loop.*flop_share"):
        cost(base, feed_forward=Iterated())
    few, many = (cost(base, feed_forward=Iterated(n)) for n in (1, 6))
    assert many.flops - few.flops == pytest.approx(5 * 6 * 16 * 16 * few.units)


@pytest.mark.parametrize("context", [16, 20, 50])
def test_a_records_tokens_are_those_of_its_batches(base, context):
    config = override(base, {"task.context": context})
    record = identity.new_record(config, dataset := datasets.prepared(config))
    assert record.tokens == sum(batch.weights.sum() for batch in TokenBatches(config))
    assert config.task.passes(config, dataset) == record.tokens / record.data["train_tokens"]


def test_the_trivial_loss_is_that_of_counted_tokens(base):
    dataset = datasets.prepared(base)
    record, tokenizer = identity.new_record(base, dataset), dataset.tokenizer

    def tokens(pairs):
        return [
            x for ids in tokenizer.encode([de for _, de in pairs]) for x in (*ids, tokenizer.eos)
        ]

    seen = collections.Counter(dataset.side("target").tokens.tolist())
    total, dev = seen.total() + tokenizer.vocab_size, tokens(PAIRS[60:67])
    expected = -sum(math.log((seen[x] + 1) / total) for x in dev) / len(dev)
    assert record.trivial == pytest.approx(expected)
    assert record.trivial < record.chance


def test_muon_names_the_matrices_that_it_leaves_to_adam(caplog):
    own = {"kernel": jnp.ones((8, 8)), "stack": jnp.ones((2, 8, 8)), "taps": jnp.ones((4, 8))}
    optimizer = make_optimizer(OptimizerConfig(method=parts.Muon()), Rates(1.0, 0.0), steps=1)
    jax.eval_shape(optimizer.init, {"embedding": jnp.ones((9, 8)), "blocks_0": own})
    assert [text.split()[2] for text in caplog.messages] == ["blocks_*/stack"]
