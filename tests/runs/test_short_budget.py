"""The shorter budget that branches off a run."""

import pytest

from attn_research import override, train
from attn_research.runs.record import SHORT_LOSS
from tests.runs.test_train import stop_early
from tests.support import record_of


def test_it_scores_as_a_shorter_run_does_and_leaves_the_long_one_as_it_was(config, run, tmp_path):
    steps = config.train.steps
    both = override(config, {"train.short_budget": 0.75})
    for stop in (1, steps - 3):  # before the two part, and after the short one has ended
        stop_early(both, tmp_path / "both", step=stop)
    found = train(both, out=tmp_path / "both", mesh="data=1").metrics
    alone = override(config, {"train.steps": round(0.75 * steps)})
    expected = train(alone, out=tmp_path / "alone", mesh="data=1").metrics["dev_loss"]
    assert found.pop(SHORT_LOSS) == pytest.approx(expected, abs=1e-5)
    assert found == record_of(run)["metrics"]
    assert found["dev_loss"] != pytest.approx(expected, abs=1e-3)
