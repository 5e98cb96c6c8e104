"""Kills a sweep at seeded random moments, then compares it bit for bit with an untouched one.

python -m tests.tools.soak FOLDER [KILLS]
"""

import csv
import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil

from tests.support import (
    PAIRS,
    TINY,
    assert_close,
    attn,
    flags,
    logged,
    record_of,
    start,
    weights_of,
    write_pairs,
)

ROWS, SEEDS = ("base", "D-ls0"), 2
KEYS = ("step", "loss", "tokens", "dev_loss")


def committed(out):
    return set(out.glob("runs/*/*/**/manifest.json"))


def saving(out):
    folders = (*out.glob("runs/*/*/checkpoints/*"), *out.glob("runs/*/*/weights"))
    return {folder for folder in folders if not (folder / "manifest.json").exists()}


def progress(out):
    """The step that each run could resume from."""
    steps = {}
    for manifest in committed(out):
        done = manifest.parent.name == "weights"
        run, step = (
            (manifest.parents[1], 10**9)
            if done
            else (manifest.parents[2], int(manifest.parent.name))
        )
        steps[run] = max(steps.get(run, 0), step)
    return steps


def kill_once(arguments, out, chance):
    """Returns whether a save was cut short, or None if the sweep ended first."""
    whole, cut, moment = (
        committed(out),
        saving(out),
        chance.choice(["start", "save", "save", "steps"]),
    )
    launcher = start(*arguments, "--out", out, start_new_session=True)
    while moment != "start" and launcher.poll() is None:
        try:
            if saving(out) - cut if moment == "save" else committed(out) - whole:
                break
        except OSError:  # pruned while it was being listed
            continue
        time.sleep(0.01)
    time.sleep(chance.uniform(0, {"start": 6, "save": 0.1, "steps": 1}[moment]))
    if launcher.poll() is not None:
        assert launcher.returncode == 0, launcher.communicate()
        return None
    workers = psutil.Process(launcher.pid).children()
    if chance.random() < 0.7:
        os.killpg(launcher.pid, signal.SIGKILL)
    else:
        launcher.kill()  # its workers must notice by themselves
    launcher.communicate(timeout=120)
    _, alive = psutil.wait_procs(workers, timeout=2)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    return bool(saving(out) - cut)


def soak(folder, kills, seed=0):
    corpus = write_pairs(folder / "text", train=PAIRS[:60], dev=PAIRS[60:67])
    settings = TINY | {
        "train.steps": 10 * kills,
        "train.checkpoint_every": 10,
        "train.log_every": 7,
    }
    arguments = ["sweep", "table3", "--data", corpus, "--rows", ",".join(ROWS), "--seeds", SEEDS]
    arguments += flags(settings | {"train.evaluate_every": 25})
    calm, harmed, chance = folder / "calm", folder / "harmed", random.Random(seed)
    attn(*arguments, "--out", calm)
    outcomes = []
    for _ in range(kills):
        before = progress(harmed)
        outcomes.append(kill_once(arguments, harmed, chance))
        assert all(progress(harmed).get(run, 0) >= step for run, step in before.items())
    attn(*arguments, "--out", harmed)

    with (harmed / "results.csv").open() as file:
        runs = [(line["row"], line["seed"], line["status"]) for line in csv.DictReader(file)]
    assert runs == [(row, str(n), "done") for row in ROWS for n in range(SEEDS)]
    for row, n, _ in runs:
        first, second = (out / "runs" / row / f"seed-{n}" for out in (calm, harmed))
        assert_close(weights_of(second), weights_of(first), 0)
        assert logged(second, *KEYS) == logged(first, *KEYS)
        assert record_of(second)["sentences"] == record_of(first)["sentences"]
    return sum(outcome is not None for outcome in outcomes), outcomes.count(True)


if __name__ == "__main__":
    landed, in_saves = soak(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 50)
    print(f"{landed} kills, {in_saves} of them during a save: the same bits as the untouched sweep")
