"""Runs as lanes of one program, with several steps to a dispatch as on an accelerator."""

import shutil
import signal
import threading

import jax
import pytest

from attn_research import LanguageModelling, Sweep, UserError, override, run_sweep
from attn_research.runs import datasets
from attn_research.runs.train import Assignment, claimed, train_together
from attn_research.sweeps import groups
from attn_research.training import checkpoint, dispatch
from attn_research.training.mesh import Layout
from tests.support import assert_close, logged, record_of, weights_of

KEYS = ("step", "loss", "nll", "tokens", "gradient_norm", "learning_rate")
LANES = {
    "other": {"seed": 5, "model.dropout": 0.3, "train.label_smoothing": 0.2},
    "same": {},
    "wild": {"optimizer.peak_rate": 1e30},
}


@pytest.fixture(autouse=True)
def several_steps(monkeypatch):
    monkeypatch.setattr(dispatch, "steps_at_once", lambda *_: 2)


def together(config, folder, names=LANES, on_progress=lambda now: None):
    requests = [Assignment(override(config, LANES[x]), folder / x, on_progress) for x in names]
    return train_together(requests, datasets.prepared(config), Layout.of("data=1"), 4)


@pytest.mark.gpu
def test_each_lane_is_the_run_alone_whatever_befalls_the_others(config, run, tmp_path, monkeypatch):
    def stop(now):
        if now.step == 3:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt, match="and saved"):
        together(config, tmp_path, on_progress=stop)
    statuses = [record_of(tmp_path / name)["status"] for name in LANES]
    assert statuses == ["interrupted", "interrupted", "diverged"]
    newest = checkpoint.newest_whole(tmp_path / "other/checkpoints")
    shutil.rmtree(tmp_path / f"other/checkpoints/{newest}")  # as if killed between the two saves
    with claimed(tmp_path / "same"):
        assert together(config, tmp_path, ["same"]) == [tmp_path / "same"]
    assert together(config, tmp_path) == []
    assert_close(logged(tmp_path / "same", *KEYS), logged(run, *KEYS), 1e-4)
    assert record_of(tmp_path / "same")["metrics"]["dev_loss"] == pytest.approx(
        record_of(run)["metrics"]["dev_loss"], rel=1e-4
    )
    assert record_of(tmp_path / "same")["environments"][-1]["lanes"] == 4

    # Alone, and with its dropout and smoothing as constants of its own program.
    monkeypatch.undo()
    monkeypatch.setattr(
        "attn_research.text.tasks.task._is_given_regularisers", lambda config: False
    )
    alone = Assignment(override(config, LANES["other"]), tmp_path / "alone", lambda now: None)
    train_together([alone], datasets.prepared(config), Layout.of("data=1"), 1)
    assert_close(logged(tmp_path / "other", *KEYS), logged(tmp_path / "alone", *KEYS), 1e-4)
    assert logged(tmp_path / "other", "loss") != logged(run, "loss")
    assert weights_of(tmp_path / "other").keys() == weights_of(run).keys()

    wild = record_of(tmp_path / "wild")
    assert wild["diagnostics"]["step"] == list(range(1, wild["step"] + 1))
    assert wild["diagnostics"]["loss"][-1] is None
    assert wild["diagnostics"]["gradient_norm"][0] > 0


@pytest.mark.slow
def test_a_sweep_keeps_every_device_busy_at_once(config, tmp_path, monkeypatch):
    devices = jax.devices()[:3]  # each compiles its own programs
    monkeypatch.setattr(jax, "devices", lambda *_: devices)
    everyone, used, run = threading.Barrier(3, timeout=120), [], groups.Group.run

    def watched(group, on_progress, device):
        used.append((device, len(group.jobs)))
        everyone.wait()
        return run(group, on_progress, device)

    monkeypatch.setattr(groups.Group, "run", watched)
    tiny = {"model.decoder_only": True, "task": LanguageModelling(8), "train.steps": 2}
    sweep = Sweep(rows={}, base=override(config, tiny))
    run_sweep(sweep, out=tmp_path, seeds=6, workers=0, lanes=4)
    assert sorted(used, key=lambda each: each[0].id) == [(device, 2) for device in devices]
    records = [record_of(folder) for folder in tmp_path.glob("runs/base/*")]
    assert len({record["metrics"]["dev_loss"] for record in records}) == 6
    with pytest.raises(UserError, match="cannot go with a mesh"):
        run_sweep(sweep, out=tmp_path, workers=0, lanes=2, mesh="data=2")
