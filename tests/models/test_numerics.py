import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from attn_research import SCALES, UserError, override
from attn_research.layers import Learned, Rotary
from attn_research.layers.loss import cross_entropy
from attn_research.layers.params import init_params
from attn_research.layers.tokens import Tokens
from attn_research.layers.transformer import Transformer
from tests.support import MODEL, assert_close, batch_of, random_model, random_sides

SIDES = random_sides([5, 3, 7], [4, 6, 2])


@pytest.mark.parametrize("decoder_only", [False, True])
def test_a_pair_has_the_same_logits_alone_padded_or_packed(decoder_only):
    model, params = random_model(decoder_only=decoder_only)
    forward = jax.jit(model.apply)

    def logits(sides, row, lengths):
        batch = batch_of(sides, [row], lengths, decoder_only)
        found = forward({"params": params}, batch.target, batch.source)
        return np.asarray(found)[batch.target.segments == row.index(1) + 1]

    alone, packed = logits(SIDES, [1], (3, 6)), logits(SIDES, [0, 1, 2], (16, 14))
    assert_close(logits(SIDES, [1], (16, 14)), alone)
    assert_close(packed, alone)
    for side in (0, 1):
        tokens = SIDES[side].tokens.copy()
        tokens[[0, -2]] = 1  # in the neighbours on both sides
        edited = [dataclasses.replace(s, tokens=tokens) if s is SIDES[side] else s for s in SIDES]
        np.testing.assert_array_equal(logits(edited, [0, 1, 2], (16, 14)), packed)


@pytest.mark.gpu
def test_the_gradient_from_a_future_token_is_exactly_zero():
    model, params = random_model(tie_output=False)
    source, target = Tokens.padded([[4, 5]]), Tokens.padded([[6, 7, 8, 9, 10]])

    def third_position(embedding):
        return model.apply({"params": params | {"embedding": embedding}}, target, source)[0, 2, 0]

    reach = np.abs(jax.jit(jax.grad(third_position))(params["embedding"])).sum(-1)
    assert (reach[4:9] > 0).all()
    assert (reach[9:] == 0).all()


def test_bfloat16_keeps_positions_softmax_norms_and_loss_in_float32():
    model, params = random_model()
    half = model.clone(dtype=jnp.bfloat16)
    source = Tokens.padded([[4], [4]])
    target = Tokens(np.full((2, 1), 5), np.array([[256], [257]]), np.ones((2, 1), int))

    def loss(params):
        logits = half.apply({"params": params}, target, source)
        return logits, cross_entropy(logits, target.ids, 0.1)

    logits, _ = jax.jit(loss)(params)
    assert_close(logits, jax.jit(model.apply)({"params": params}, target, source), 0.06)
    assert np.abs(logits[0] - logits[1]).max() > 0.1
    program = str(jax.make_jaxpr(loss)(params)).splitlines()
    delicate = [
        line for line in program if any(f"= {op}" in line for op in ("exp", "rsqrt", "sin"))
    ]
    assert len(delicate) > 10
    assert all(":f32[" in line for line in delicate)
    assert any(":bf16[" in line and "dot_general" in line for line in program)


def test_initial_weights_follow_the_authors_code():
    config = dataclasses.replace(MODEL, layers=2, d_model=512, heads=8, d_k=64, d_v=64, d_ff=256)
    params = init_params(Transformer(config=config, vocab_size=200), jax.random.key(0))
    first, second = params["encoder"].values()
    assert params["embedding"].std() == pytest.approx(512**-0.5, rel=0.02)
    assert first["self_attention"]["query"]["kernel"].std() == pytest.approx(0.031, rel=0.02)
    assert first["self_attention"]["out"]["kernel"].std() == pytest.approx(0.044, rel=0.02)
    hidden = first["feed_forward"]["hidden"]["kernel"]
    assert hidden.std() == pytest.approx(math.sqrt(2 / 768), rel=0.02)
    assert not np.array_equal(hidden, second["feed_forward"]["hidden"]["kernel"])

    other = dataclasses.replace(config, positions=Learned(8), layers=1)
    shared = init_params(Transformer(config=other, vocab_size=200), jax.random.key(0))
    assert_close(shared["encoder"]["blocks_0"], first, 0)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"optimizer.warmup_steps": 0}, "optimizer.warmup_steps"),
        ({"model.heads": 0}, "model.heads"),
        ({"model.dropout": 1.0}, "model.dropout"),
        ({"model.d_k": 3, "model.positions": Rotary()}, "model.d_k"),
        ({"train.average_last": 1000}, "train.average_last"),
        ({"decode.beam": 0}, "decode.beam"),
    ],
)
def test_impossible_settings_are_refused_by_name(changes, field):
    with pytest.raises(UserError, match=field):
        override(SCALES["demo"], changes)
