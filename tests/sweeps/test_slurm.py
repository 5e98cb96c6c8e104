"""Run under tests/tools/with-slurm.sh, which starts a cluster of its own."""

import os
import re
import subprocess

import cloudpickle
import jax
import pytest

from attn_research import UserError
from attn_research.sweeps.cluster import _queued, minutes, parse_options
from attn_research.sweeps.slurm import _Task
from attn_research.training.hosts import slurm_gpus
from tests.support import TINY, flags, logged, record_of, start, wait_until

in_slurm = pytest.mark.skipif("ATTN_IN_NAMESPACE" not in os.environ, reason="needs with-slurm.sh")


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_time_limits_are_read_as_sbatch_reads_them():
    limits = {"90": 90, "5:30": 6, "4:00:00": 240, "2-12": 3600, "1-0:30": 1470}
    assert {limit: minutes(limit) for limit in limits} == limits


def test_a_task_carries_a_derivative_rule_through_submitits_own_pickler():
    doubled = jax.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, gradient: (2 * gradient,))
    assert jax.grad(cloudpickle.loads(cloudpickle.dumps(_Task(doubled))).job)(0.2) == 2


def test_only_sbatchs_switches_go_without_a_value():
    assert parse_options(["exclusive", "cpus_per_task=2"]) == {
        "exclusive": True,
        "cpus-per-task": "2",
    }
    with pytest.raises(UserError, match="KEY=VALUE, not 'comment'"):
        parse_options(["comment"])


def test_a_job_in_a_hidden_partition_counts_as_queued(tmp_path, monkeypatch):
    """A stand-in, since the real squeue hides nothing from the root that the tests run as."""
    (tmp_path / "squeue").write_text('#!/bin/sh\necho 7_0; case "$*" in *--all*) echo 7_1;; esac')
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert _queued({"7_0", "7_1", "7_2"}) == {"7_0", "7_1"}


def test_a_task_reads_its_own_nodes_count_of_tasks():
    task = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_STEP_TASKS_PER_NODE": "2(x2),1,3"}
    task["SLURM_LOCALID"] = "0"
    assert [slurm_gpus(task | {"SLURM_NODEID": n}) for n in "12"] == [[0, 1], [0, 1, 2, 3]]
    assert slurm_gpus(task | {"JAX_LOCAL_DEVICE_IDS": "3"}) is None
    with pytest.raises(UserError, match="3 tasks cannot share this node's 4 GPUs"):
        slurm_gpus(task | {"SLURM_NODEID": "3"})


@in_slurm
@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["-n1 --gpus-per-node=4", "-n2 --gpus-per-node=4", "-n2 --gpus-per-task=2"]
)
def test_the_tasks_of_a_node_use_each_of_its_gpus_once(options):
    tasks, used = {}, []
    for line in slurm("srun", "--label", *options.split(), "env").splitlines():
        task, _, setting = line.partition(": ")
        tasks.setdefault(task, {}).update([setting.partition("=")[::2]])
    for task in tasks.values():
        used += [task["CUDA_VISIBLE_DEVICES"].split(",")[n] for n in slurm_gpus(task)]
    assert sorted(used) == ["0", "1", "2", "3"]


@in_slurm
@pytest.mark.slow
def test_jobs_are_requeued_and_resume(corpus, tmp_path):
    """One job is preempted, and the other is warned of its time limit."""
    settings = TINY | {"train.steps": 400, "train.checkpoint_every": 400, "train.log_every": 100}
    launcher = start(
        *("sweep", "table3", "--rows", "base", "--seeds", 2, "--data", corpus, "--out", tmp_path),
        *(
            "--executor",
            "slurm",
            "--slurm",
            "time=20",
            *("partition=unlisted", "gpus-per-task=1", "cpus-per-task=1", "contiguous"),
            *flags(settings | {"train.evaluate_every": 400}),
        ),
    )
    runs = [tmp_path / f"runs/base/seed-{seed}" for seed in range(2)]
    pending = {0: ("scontrol", "requeue"), 1: ("scancel", "--signal=USR2")}

    def interrupt_those_that_train():
        for seed in [seed for seed in pending if (runs[seed] / "metrics.jsonl").exists()]:
            [array] = set(slurm("squeue", "--noheader", "--all", "--format=%F").split())
            slurm(*pending.pop(seed), f"{array}_{seed}")
        return not pending

    wait_until(interrupt_those_that_train, launcher)
    output, notices = launcher.communicate(timeout=400)
    logs = [path.read_text() for path in sorted((tmp_path / "slurm").glob("*_log.err"))]
    assert launcher.returncode == 0, (notices, logs)
    [script] = (tmp_path / "slurm").glob("*_submission.sh")
    assert re.search("(?m)^srun .* --cpus-per-task=1 ", script.read_text())
    assert "dev set of 7 lines" in output
    for run, log in zip(runs, logs, strict=True):
        assert record_of(run)["status"] == "done"
        assert "resuming" in log
        assert logged(run, "step") == [[step] for step in range(100, 401, 100)]
