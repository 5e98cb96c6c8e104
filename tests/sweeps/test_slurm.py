"""Run under tests/tools/with-slurm.sh, which starts a cluster of its own."""

import os
import subprocess

import pytest

from attn_research.sweeps.slurm import minutes
from tests.support import TINY, flags, logged, record_of, start, wait_until


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_time_limits_are_read_as_sbatch_reads_them():
    limits = {"90": 90, "5:30": 6, "4:00:00": 240, "2-12": 3600, "1-0:30": 1470}
    assert {limit: minutes(limit) for limit in limits} == limits


@pytest.mark.slow
@pytest.mark.skipif("ATTN_IN_NAMESPACE" not in os.environ, reason="needs with-slurm.sh")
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
            *flags(settings | {"train.evaluate_every": 400}),
        ),
    )
    runs = [tmp_path / f"runs/base/seed-{seed}" for seed in range(2)]
    pending = {0: ("scontrol", "requeue", "1_0"), 1: ("scancel", "--signal=USR2", "1_1")}

    def interrupt_those_that_train():
        for seed in [seed for seed in pending if (runs[seed] / "metrics.jsonl").exists()]:
            slurm(*pending.pop(seed))
        return not pending

    wait_until(interrupt_those_that_train, launcher)
    output, notices = launcher.communicate(timeout=400)
    logs = [path.read_text() for path in sorted((tmp_path / "slurm").glob("*_log.err"))]
    assert launcher.returncode == 0, (notices, logs)
    assert "dev set of 7 lines" in output
    for run, log in zip(runs, logs, strict=True):
        assert record_of(run)["status"] == "done"
        assert "resuming" in log
        assert logged(run, "step") == [[step] for step in range(100, 401, 100)]
