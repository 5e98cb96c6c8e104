"""A linear regression, which has no tokens, goes through the real loop and the real run folders."""

import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

from attn_research import RunConfig, Sweep, override, run_sweep, train
from attn_research.runs.train import Assignment, train_together
from attn_research.training import checkpoint, dispatch
from attn_research.training.mesh import Layout
from tests.regression import Regression, Table
from tests.support import assert_close, environment, logged, record_of, table

CONFIG = override(
    RunConfig(task=Regression()),
    {"optimizer.peak_rate": 0.1, "optimizer.warmup_steps": 5, "optimizer.decay": "cosine"}
    | {"train.steps": 120, "train.checkpoint_every": 40, "train.log_every": 10},
)
KEYS = ("step", "loss", "examples", "gradient_norm")
KILLED = """
import os, pickle, sys
from attn_research import train
from attn_research.training.lane import Lane

took = Lane.took
Lane.took = lambda lane, *x: os.kill(os.getpid(), 9) if lane.step == 65 else took(lane, *x)
train(pickle.load(sys.stdin.buffer), out=sys.argv[1], mesh="data=1")
"""


def weights(folder):
    return checkpoint.read(folder / "weights")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    train(CONFIG, out=(folder := tmp_path_factory.mktemp("alone")), mesh="data=1")
    return folder


def test_it_finds_the_least_squares_solution_and_its_record_has_no_tokens(alone):
    (x, y), (dev_x, dev_y) = Table().split("train"), Table().split("dev")
    best = np.linalg.lstsq(x.reshape(len(x), -1), y)[0]
    found = weights(alone)["params.kernel"].ravel()
    np.testing.assert_allclose(found, best, atol=0.03)
    record = record_of(alone)
    error = np.mean((dev_x.reshape(len(dev_x), -1) @ found - dev_y) ** 2)
    assert record["metrics"]["dev_mse"] == pytest.approx(error, rel=1e-4)
    assert (record["main_metric"], record["params"]) == ("mse", 8)
    assert record["data"].keys() == {"name", "train_hash", "dev_hash", "examples", "train_tokens"}
    assert "token" not in (alone / "metrics.jsonl").read_text()
    assert logged(alone, "examples")[0] == [10 * 30]


@pytest.mark.parametrize("mesh", ["data=2,fsdp=4", "pmap"])
def test_a_mesh_gives_the_run_of_one_device(alone, tmp_path, mesh):
    """Its 30 rows do not divide among 8 devices, so empty rows fill the batch."""
    train(override(CONFIG, {"train.microbatches": 2}), out=tmp_path, mesh=mesh)
    assert record_of(tmp_path)["environments"][0]["devices"] == 8
    assert_close(logged(tmp_path, *KEYS), logged(alone, *KEYS), 1e-4)
    assert_close(weights(tmp_path), weights(alone), 1e-4)


def test_lanes_are_their_runs_alone_across_a_stop(alone, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "steps_at_once", lambda *_: 5)
    rows = {"same": {}, "other": {"seed": 1}, "wild": {"optimizer.peak_rate": 1e30}}
    signals = [signal.SIGTERM]

    def stop(now):
        if now.step >= 50 and signals:
            signal.raise_signal(signals.pop())

    requests = [Assignment(override(CONFIG, x), tmp_path / name, stop) for name, x in rows.items()]
    with pytest.raises(KeyboardInterrupt, match="and saved"):
        train_together(requests, Table(), Layout.of("data=1"), 3)
    train_together(requests, Table(), Layout.of("data=1"), 3)
    assert [record_of(tmp_path / x)["status"] for x in rows] == ["done", "done", "diverged"]
    assert record_of(tmp_path / "same")["environments"][-1]["lanes"] == 3
    assert_close(logged(tmp_path / "same", *KEYS), logged(alone, *KEYS), 1e-4)
    assert logged(tmp_path / "other", "loss") != logged(alone, "loss")


def test_a_killed_run_resumes_to_the_same_bits(alone, tmp_path, caplog):
    command, config = [sys.executable, "-c", KILLED, tmp_path], pickle.dumps(CONFIG)
    killed = subprocess.run(command, input=config, env=environment(), capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert logged(tmp_path, "step")[-1] == [60]
    with caplog.at_level("INFO", "attn_research"):
        train(CONFIG, out=tmp_path, mesh="data=1")
    assert "from step 40" in caplog.text
    assert logged(tmp_path, *KEYS) == logged(alone, *KEYS)
    assert_close(weights(tmp_path), weights(alone), 0)


def test_a_trial_tunes_and_judges_it_by_its_own_metric(tmp_path):
    sweep = Sweep(base=CONFIG, rows={"decayed": {"optimizer.weight_decay": 3.0}})
    options = {"tune": True, "max_seeds": 3, "workers": 0, "mesh": "data=1"}
    report = run_sweep(sweep, out=tmp_path, **options)
    [line] = table(tmp_path / "differences.csv")
    assert (line["metric"], line["verdict"]) == ("mse", "worse")
    assert "perplexity" not in str(report).lower()
