"""Trackers: a function, a real MLflow store, and W&B's offline files."""

import dataclasses
import json
import shutil
import sys
import threading
from types import SimpleNamespace

import pytest

from attn_research import Sweep, UserError, run_sweep, train
from attn_research.cli.main import main
from attn_research.runs import tracking
from attn_research.runs.record import Record
from attn_research.runs.tracking import Tracked
from attn_research.training.metrics_log import read_metrics
from tests.support import logged, record_of


@pytest.fixture(autouse=True)
def local_and_private(monkeypatch, tmp_path):
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        **{f"WANDB_{x}DIR": str(tmp_path) for x in ("", "CACHE_", "CONFIG_", "DATA_")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def killed_and_resumed(run, folder, track):
    """Commands find the run at step 9, then back at its checkpoint, and then twice finished."""
    shutil.copytree(run, folder)
    record, lines = Record.read(run), (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    running = dataclasses.replace(record, status="running", metrics={})
    for state, count in ((running, 3), (running, 2), (record, 4), (record, 4)):
        state.write(folder)
        (folder / "metrics.jsonl").write_text("".join(lines[:count]))
        with tracking.tracking(track, lambda: [Tracked(folder, "base seed 0", "base", "trial")]):
            pass


def test_a_function_hears_each_step_once_while_the_run_trains(config, tmp_path, monkeypatch):
    from attn_research.runs.run import Run

    updates, heard, finish = [], threading.Event(), Run.finish

    def track(update):
        updates.append(update)
        if update.steps:
            heard.set()

    monkeypatch.setattr(tracking, "_EVERY", 0.01)
    monkeypatch.setattr(Run, "finish", lambda *given: heard.wait(60) and finish(*given))
    record = train(config, out=tmp_path / "one", mesh="data=1", track=track)
    assert [line for each in updates for line in each.steps] == read_metrics(tmp_path / "one")
    assert [each.status for each in updates] == ["running"] * (len(updates) - 1) + ["done"]
    assert (updates[-1].name, updates[-1].scores) == ("one", record.metrics)


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs"])
def test_a_tracker_that_fails_costs_one_warning(fault, config, run, tmp_path, caplog, monkeypatch):
    over = threading.Event()
    faults = {"raises": lambda x: 1 / 0, "exits": sys.exit, "hangs": lambda x: over.wait()}
    if fault == "hangs":
        monkeypatch.setattr(tracking, "_PATIENCE", 0.0)
        monkeypatch.setattr(tracking, "_EVERY", 0.01)
    folder = shutil.copytree(run, tmp_path / "one")
    assert train(config, out=folder, mesh="data=1", track=faults[fault]).status == "done"
    over.set()
    assert caplog.text.count("tracking has stopped") == 1


def test_an_unknown_or_missing_tracker_is_refused_at_once(config, tmp_path, monkeypatch, capsys):
    with pytest.raises(UserError, match="did you mean 'mlflow'"):
        run_sweep(Sweep(rows={}, base=config), out=tmp_path / "out", track="mlflw")
    monkeypatch.setitem(sys.modules, "wandb", None)
    for command in (["train"], ["compare", "swiglu", "--scale", "mini", "--workers", "0"]):
        assert main([*command, "--out", "out", "--track", "wandb"]) == 2
        assert 'pip install ".[wandb]"' in capsys.readouterr().err


@pytest.mark.slow
def test_mlflow_has_each_run_and_step_once(run, tmp_path, caplog):
    mlflow = pytest.importorskip("mlflow")
    killed_and_resumed(run, tmp_path / "one", "mlflow")
    assert "tracking has stopped" not in caplog.text
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name("trial").experiment_id
    [found] = client.search_runs([experiment])
    history = client.get_metric_history(found.info.run_id, "loss")
    assert sorted([x.step, x.value] for x in history) == logged(run, "step", "loss")
    [final] = client.get_metric_history(found.info.run_id, "final/dev_ppl")
    assert final.value == record_of(run)["metrics"]["dev_ppl"]
    assert (found.info.run_name, found.info.status) == ("base seed 0", "FINISHED")
    assert (found.data.params["model.d_model"], found.data.tags["row"]) == ("16", "base")

    shutil.rmtree(tmp_path / "one")  # and another run takes its place
    killed_and_resumed(run, tmp_path / "one", "mlflow")
    assert len(client.search_runs([experiment])) == 2


@pytest.mark.slow
def test_wandb_has_each_step_once_under_one_id(run, tmp_path, caplog):
    wandb = pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record as Entry

    try:
        killed_and_resumed(run, tmp_path / "one", "wandb")
    finally:
        wandb.teardown()
    assert "tracking has stopped" not in caplog.text
    entries = [Entry.FromString(x) for path in tmp_path.rglob("*.wandb") for x in entries_in(path)]
    names = {(x.run.run_id, x.run.display_name) for x in entries if x.HasField("run")}
    assert [name for _, name in names] == ["base seed 0"]

    def values(items):
        return {x.key or x.nested_key[0]: json.loads(x.value_json) for x in items}

    history = [values(x.history.item) for x in entries if x.HasField("history")]
    assert sorted([x["_step"], x["loss"]] for x in history) == logged(run, "step", "loss")
    summary = values(item for x in entries for item in x.summary.update)
    assert summary["final/dev_ppl"] == record_of(run)["metrics"]["dev_ppl"]


def test_a_run_deleted_from_wandb_is_sent_again_under_a_new_id(run, tmp_path, monkeypatch, caplog):
    """A stand-in for the service, which refuses an id for as long as it may be restored."""
    steps, configs, refused, online = {}, [], set(), True

    def init(id, config, **_):
        if id in refused or not online:
            raise ConnectionError(f"run {id} was previously created and deleted")
        configs.append(config)
        sent = steps.setdefault(id, [])
        return SimpleNamespace(
            step=max(sent, default=-1) + 1,
            log=lambda line, step, commit: sent.append(step),
            summary={},
            finish=lambda exit_code: None,
        )

    user = SimpleNamespace(settings=SimpleNamespace(mode="online", project=None, entity=None))
    errors = SimpleNamespace(CommError=ConnectionError)
    wandb = SimpleNamespace(init=init, setup=lambda: user, Settings=dict, errors=errors)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    folder = shutil.copytree(run, tmp_path / "one")
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)

    def command(count):
        (folder / "metrics.jsonl").write_text("".join(lines[:count]))
        with tracking.tracking("wandb", lambda: [Tracked(folder, "one")]):
            return steps

    command(1)
    online = False
    command(2)
    online = True
    assert list(command(2).values()) == [[3, 6]]
    refused.update(steps)
    command(3)
    assert list(command(4).values()) == [[3, 6], [3, 6, 9, 12]]
    assert caplog.text.count("tracking has stopped") == 1
    assert configs[0]["model"]["d_model"] == 16


def entries_in(path):
    """A short LevelDB log: a header, and then a checksum, a length and a type before each entry."""
    content, at = path.read_bytes(), 7
    assert len(content) < 2**15, "an entry may span two blocks"
    while at < len(content):
        size = int.from_bytes(content[at + 4 : at + 6], "little")
        yield content[at + 7 : (at := at + 7 + size)]
