"""The public batches and step, against what a run logs and stores."""

import jax
import numpy as np
import optax
import pytest

from attn_research import SCALES, TokenBatches, TrainingStep, UserError, override, start_from, train
from tests.support import PAIRS, SMALL_LANGUAGE_MODEL, logged, record_of


def assert_repeats(run, config):
    batches = TokenBatches(config)
    step = TrainingStep(config, vocab_size=batches.vocab_size)
    state, each = step.initial_state(), []
    for batch in batches:
        state, metrics = step(state, batch)
        each.append(jax.device_get(metrics))
    lines, before = logged(run, "step", "loss", "nll", "gradient_norm"), 0
    assert lines[-1][0] == len(each)
    for after, *expected in lines:  # a line's losses are means since the line before
        since = each[before:after]
        tokens = [x["tokens"] for x in since]
        means = [np.average([x[name] for x in since], weights=tokens) for name in ("loss", "nll")]
        assert [*means, since[-1]["gradient_norm"]] == pytest.approx(expected, rel=1e-5)
        before = after

    @jax.jit
    def summed_loss(params, batch):
        logits = step.model.apply({"params": params}, batch.target, batch.source)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return (losses * batch.weights).sum()

    dev = batches.held_out()
    loss = sum(summed_loss(state.params, x) for x in dev) / sum(x.weights.sum() for x in dev)
    assert loss == pytest.approx(record_of(run)["metrics"]["dev_loss"], rel=1e-5)
    with pytest.raises(UserError, match="schedule ends at train.steps=12"):
        step(state, batches[0])


@pytest.mark.slow
def test_the_plain_step_repeats_an_extended_run_with_dropout_and_smoothing(run, config, tmp_path):
    assert config.model.dropout and config.train.label_smoothing
    extended = override(config, start_from(run, extend=True))
    train(extended, out=tmp_path, mesh="data=1")
    assert_repeats(tmp_path, extended)


@pytest.mark.slow
def test_the_plain_step_repeats_a_language_model_in_uneven_microbatches(corpus, tmp_path):
    changes = {"data.source": str(corpus), "seed": 3, "train.microbatches": 3, "model.dropout": 0.2}
    config = override(SCALES["mini"], SMALL_LANGUAGE_MODEL | changes | {"train.log_every": 1})
    train(config, out=tmp_path, mesh="data=1")
    assert_repeats(tmp_path, config)


def test_batches_hold_the_text_and_end_with_the_run(config):
    batches = TokenBatches(config)

    def pairs(batch):
        decode = batches.tokenizer.decode
        return [
            (
                decode(batch.source.ids[row][batch.source.segments[row] == segment].tolist()),
                decode(batch.labels[row][segments == segment].tolist()),
            )
            for row, segments in enumerate(batch.target.segments)
            for segment in range(1, segments.max() + 1)
        ]

    assert {pair for batch in batches for pair in pairs(batch)} == set(PAIRS[:60])
    assert sorted(x for y in batches.held_out("test") for x in pairs(y)) == sorted(PAIRS[67:72])
    assert pairs(batches[-1]) == pairs(batches[11]) != pairs(batches[0])
    with pytest.raises(IndexError, match="train.steps is 12"):
        batches[12]
    with pytest.raises(UserError, match="the choices are"):
        batches.held_out("train")
