"""Short forms of the soak and the fuzzer, and a disk that fills."""

import pytest

from tests.support import TINY, assert_close, attn, flags, record_of, start, wait_until, weights_of
from tests.tools.fuzz import PARSERS, fuzz
from tests.tools.soak import soak


@pytest.mark.parametrize("parser", PARSERS)
def test_fuzzed_input_ends_in_results_or_our_own_errors(parser):
    assert min(fuzz(parser, lambda count: count < 2000)) > 10


@pytest.mark.slow
def test_a_sweep_survives_sigkill(tmp_path):
    kills, _ = soak(tmp_path, kills=4)
    assert kills >= 2


@pytest.mark.slow
def test_writes_that_start_to_fail_lose_nothing_already_saved(corpus, tmp_path):
    """A limit on file size makes Orbax's own writes fail, as a full disk does."""
    settings = TINY | {"train.steps": 300, "train.checkpoint_every": 150, "train.log_every": 100}
    arguments = [
        "train",
        "--data",
        corpus,
        *flags(settings | {"train.evaluate_every": 300}),
        "--out",
    ]
    attn(*arguments, tmp_path / "calm")
    process, out = start(*arguments, tmp_path / "full"), tmp_path / "full"
    wait_until((out / "metrics.jsonl").exists, process)
    process.terminate()
    assert "Run the same command to continue" in process.communicate()[1]
    saved = {path: path.read_bytes() for path in out.glob("checkpoints/**/*") if path.is_file()}

    assert "cannot save" in attn(*arguments, out, status=1, ulimit="-f 30").stderr
    assert record_of(out)["status"] == "failed"
    assert saved == {path: path.read_bytes() for path in saved} != {}
    assert "resuming" in attn(*arguments, out).stderr
    assert_close(weights_of(out), weights_of(tmp_path / "calm"), 0)
