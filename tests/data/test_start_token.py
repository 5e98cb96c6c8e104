"""A marker at the start of each window."""

import numpy as np
import pytest

from attn_research import SCALES, UserError, override
from attn_research.runs import datasets
from attn_research.text.data.tokenizer import BOS
from tests.support import SMALL_LANGUAGE_MODEL


def test_it_takes_the_first_input_of_each_window_and_no_label(corpus):
    def windows(start_token):
        changes = {"data.source": str(corpus), "data.start_token": start_token}
        config = override(SCALES["proxy"], SMALL_LANGUAGE_MODEL | changes)
        feed = config.task.feed(datasets.prepared(config), config.model, config.data, 0)
        return feed.rows(np.arange(4))

    marked, plain = windows(True), windows(False)
    assert (marked.target.ids[:, 0] == BOS).all() and BOS not in plain.target.ids
    np.testing.assert_array_equal(marked.target.ids[:, 1:], plain.target.ids[:, 1:])
    np.testing.assert_array_equal(marked.labels, plain.labels)
    with pytest.raises(UserError, match="start_token has no effect"):
        override(SCALES["demo"], {"data.start_token": True})
