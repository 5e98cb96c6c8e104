"""Scores from the counts that records hold."""

import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from attn_research.text.metrics import chrf
from attn_research.text.metrics.measures import loss_by_bytes
from attn_research.trial.measures import in_blocks

LINE = st.text("ab c\u3000猫", max_size=12)


@given(st.lists(st.tuples(LINE, LINE.filter(str.strip)), min_size=1, max_size=8))
def test_chrf_is_sacrebleus(pairs):
    hypotheses, references = map(list, zip(*pairs, strict=True))
    found = chrf.chrf_of_counts(np.sum(chrf.block_counts(hypotheses, references), axis=0))
    assert found == pytest.approx(sacrebleu.corpus_chrf(hypotheses, [references]).score)


@given(st.integers(1, 450))
def test_blocks_hold_each_item_once_and_are_about_equal(items):
    sizes = in_blocks(np.ones((items, 1)))[:, 0]
    assert (sizes.sum(), len(sizes)) == (items, min(items, 100))
    assert sizes.max() - sizes.min() <= 1


def test_loss_by_bytes_is_the_same_under_any_tokenizer():
    """A text of two halves, at one nat a byte and at three."""
    for tokens in (4, 32):
        lines = np.array([[256, tokens]] * 4)
        windows = np.array([[128 * cost, tokens / 2] for cost in [1] * 4 + [3] * 4])
        assert loss_by_bytes(windows, lines).tolist() == [[256, 256]] * 2 + [[768, 256]] * 2
    short = loss_by_bytes(np.array([[math.pi, 3]]), np.array([[5, 3]]))
    assert short.tolist() == [[math.pi, 5]]
