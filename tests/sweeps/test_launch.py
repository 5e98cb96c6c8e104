"""The launcher and its workers, as real processes."""

import csv
import json
import shutil
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from attn_research import SCALES, Sweep, UserError, override, run_sweep
from attn_research.sweeps import executors
from attn_research.sweeps.lookup import load_value
from tests.support import (
    ATTN,
    LONG,
    TINY,
    assert_close,
    attn,
    environment,
    flags,
    logged,
    record_of,
    start,
    wait_until,
    weights_of,
)


def command(corpus, out, *more, settings=TINY):
    return ["sweep", "table3", "--data", corpus, "--out", out, *flags(settings), *more]


def results(out):
    with (out / "results.csv").open() as file:
        return {(line["row"], int(line["seed"])): line for line in csv.DictReader(file)}


def is_training(folder):
    return (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size > 0


@pytest.mark.slow
def test_two_launchers_share_a_folder_and_later_seeds_train_only_what_is_new(corpus, tmp_path):
    arguments = command(corpus, tmp_path, "--rows", "base,D-ls0", "--workers", "1")
    launchers = [start(*arguments, "--seeds", "1") for _ in range(2)]
    for launcher in launchers:
        output, notices = launcher.communicate()
        assert launcher.returncode == 0, notices
        assert "none: the baseline did not beat a trivial model" in output
    records = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*/record.json")}
    for path in records:
        assert (path.parent / "log.txt").read_text().count("parameters on") == 1

    plan = attn("plan", *arguments[1:-2], "--seeds", "2", "--json")
    assert [row["runs_left"] for row in json.loads(plan.stdout)] == [1, 1]
    assert "2 of 4 runs to train" in attn(*arguments, "--seeds", "2").stderr
    assert records == {path: path.stat().st_mtime_ns for path in records}
    lines = results(tmp_path)
    assert [line["status"] for line in lines.values()] == ["done"] * 4
    assert len({line["dev_ppl"] for line in lines.values()}) == 4
    base, row, other = (
        tmp_path / "runs" / x for x in ("base/seed-0", "D-ls0/seed-0", "base/seed-1")
    )
    assert logged(base, "tokens") == logged(row, "tokens") != logged(other, "tokens")
    assert float(lines["base", 0]["dev_ppl"]) == record_of(base)["metrics"]["dev_ppl"]

    changed = attn(*arguments, "--rows", "A-h4", "--set", "train.steps=13", status=2)
    assert "train.steps was 12 and is now 13" in changed.stderr
    for weights in tmp_path.glob("runs/*/*/weights"):
        shutil.rmtree(weights)
    assert "0 of 4 runs to train" in attn(*arguments, "--seeds", "2").stderr


@pytest.mark.slow
def test_killed_workers_and_launchers_lose_nothing(corpus, tmp_path):
    def arguments(out, workers=1):
        options = "--rows", "base", "--seeds", 2, "--workers", workers
        return command(corpus, out, *options, settings=LONG)

    out = tmp_path / "harmed"
    first, second = out / "runs/base/seed-0", out / "runs/base/seed-1"
    launcher = start(*arguments(out))
    wait_until(lambda: is_training(first), launcher)
    psutil.Process(launcher.pid).children()[0].kill()
    wait_until(lambda: is_training(second), launcher)
    assert record_of(first)["status"] == "failed"
    assert "memory" in record_of(first)["error"]
    launcher.send_signal(signal.SIGINT)
    assert "Run the same command to continue" in launcher.communicate()[1]
    assert (launcher.returncode, record_of(second)["status"]) == (130, "interrupted")

    launcher = start(*arguments(out))
    wait_until(lambda: record_of(first)["status"] == "running", launcher)
    [worker] = psutil.Process(launcher.pid).children()
    launcher.kill()
    launcher.communicate()  # returns once the worker, which shares stderr, has gone too
    _, unreaped = psutil.wait_procs([worker], timeout=10)  # its files close before its exit ends
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in unreaped)
    assert record_of(first)["status"] == "running"

    attn(*arguments(out))
    attn(*arguments(tmp_path / "calm", workers=0))
    for folder in (first, second):
        assert_close(weights_of(folder), weights_of(tmp_path / "calm/runs/base" / folder.name), 0)


@pytest.mark.slow
def test_shards_merge_into_one_report(corpus, tmp_path):
    options = "--rows", "base", "--seeds", 3, "--workers", 0
    for n in range(2):
        attn(*command(corpus, tmp_path / str(n), *options, "--shard", f"{n}/2"))
    assert list(results(tmp_path / "1")) == [("base", 1)]
    attn("report", tmp_path / "0", tmp_path / "1", "--out", tmp_path / "all")
    assert list(results(tmp_path / "all")) == [("base", n) for n in range(3)]


def test_a_failed_or_diverged_run_is_recorded_and_the_sweep_goes_on(config, tmp_path):
    rows = {"huge": {"model.d_ff": 2**30}, "wild": {"optimizer.peak_rate": 1e30}}
    options = {"seeds": 1, "workers": 0, "mesh": "data=1"}
    report = run_sweep(Sweep(base=config, rows=rows), out=tmp_path, **options)
    statuses = {row: line["status"] for (row, _), line in results(tmp_path).items()}
    assert statuses == {"base": "done", "huge": "failed", "wild": "diverged"}
    assert "GiB" in str(report)


@pytest.mark.slow
def test_a_sweep_goes_on_when_nobody_reads_it_and_its_status_still_tells(corpus, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from attn_research import Sweep\nsweep = Sweep(rows={'huge': {'model.d_ff': 2**30}})"
    )
    arguments = ["sweep", "mine.py", *command(corpus, "out", "--seeds", 1, "--workers", 0)[2:]]
    launcher = start(*arguments, cwd=tmp_path)
    launcher.stderr.readline()
    launcher.stderr.close()
    launcher.stdout.close()
    assert launcher.wait() == 1
    assert [line["status"] for line in results(tmp_path / "out").values()] == ["done", "failed"]
    closed = ["bash", "-c", 'exec "$@" >&-', "-", *ATTN, "report", "out"]
    done = subprocess.run(closed, cwd=tmp_path, env=environment(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_global_that_cannot_reach_a_worker_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, threading, types\n"
        "from attn_research.layers import Window\n"
        "SETTINGS = types.SimpleNamespace(lock=threading.Lock(), size=3)\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Mine(Window):\n"
        "    size: int = 3\n"
        "    def widest(self):\n"
        "        return SETTINGS.size\n"
        "rows = {'mine': {'model.decoder_mask': Mine()}}\n"
    )
    config = override(
        SCALES["demo"], {"model.decoder_mask": load_value(f"{tmp_path}/mine.py:Mine")}
    )
    with pytest.raises(UserError, match="Mine reads the global SETTINGS, which cannot be sent"):
        executors.Local().check(None, [config])


@pytest.mark.parametrize(
    ("scale", "cores", "expected"),
    [("paper", 16, "257"), ("mini", 2, "257"), ("mini", 12, "257257")],
)
def test_small_models_share_a_gpu_and_large_ones_have_their_own(
    scale, cores, expected, monkeypatch
):
    used, config = [], SCALES[scale]
    monkeypatch.setattr(executors, "local_gpus", lambda: ("2", "5", "7"))
    monkeypatch.setattr(executors, "gpu_kind", lambda gpu: "NVIDIA H200")
    monkeypatch.setattr(executors, "usable_cores", lambda: list(range(cores)))
    monkeypatch.setattr(executors, "dispatch", lambda *given: used.extend(given[-1]))
    job = SimpleNamespace(step_flops=config.task.cost(config).flops / config.train.steps)
    queue = SimpleNamespace(most_runs=9, jobs={0: job}, at_a_time=dict.fromkeys(range(9), 1))
    (executor := executors.local_executor(None, None)).check(None, [config])
    executor.run(queue, None)
    settings = [worker.environment() for worker in used]
    assert "".join(each["CUDA_VISIBLE_DEVICES"] for each in settings) == expected
    assert ("XLA_PYTHON_CLIENT_MEM_FRACTION" in settings[0]) == (len(expected) > 3)
    assert executors.local_executor(None, "data=3").gpus == ()
