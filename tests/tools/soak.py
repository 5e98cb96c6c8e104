"""Kills a command at seeded random moments, then compares its folder with an untouched one.

python -m tests.tools.soak FOLDER sweep|compare|screen [KILLS]
"""

import collections
import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil

from tests.support import (
    PAIRS,
    SMALL_LANGUAGE_MODEL,
    TINY,
    assert_close,
    attn,
    flags,
    logged,
    record_of,
    start,
    table,
    weights_of,
    write_pairs,
)

KEYS = ("step", "loss", "tokens", "dev_loss")
STEPS = {"train.steps": 40, "train.checkpoint_every": 10, "train.log_every": 7}
TRANSLATING = flags(TINY | STEPS | {"train.evaluate_every": 25})
# The base warms up for too long, so that some ideas win and go on to be judged.
SLOW_BASE = {"optimizer.warmup_steps": 9, "optimizer.peak_rate": 0.02, "model.heads": 2}
TRIAL = ["--max-seeds", 4, "--max-passes", 100, *flags(SMALL_LANGUAGE_MODEL | STEPS | SLOW_BASE)]
IDEAS = ["optimizer.warmup_steps=2", "optimizer.beta1=0.5", "optimizer.beta1=0.99"]
COMMANDS = {
    "sweep": ["sweep", "table3", "--rows", "base,D-ls0", "--seeds", 2, *TRANSLATING],
    "compare": ["compare", *IDEAS[1:], *TRIAL],
    "screen": ["screen", *IDEAS, *TRIAL],
}
# A kill comes up to so many seconds after its moment.
DELAYS = {"start": 6, "save": 0.1, "saved": 2, "finished": 0.3, "report": 1}


def committed(out):
    return set(out.glob("*/*/*/**/manifest.json"))


def saving(out):
    folders = (*out.glob("*/*/*/checkpoints/*"), *out.glob("*/*/*/weights"))
    return {folder for folder in folders if not (folder / "manifest.json").exists()}


def finished(out):
    return {x.parent for x in out.glob("*/*/*/record.json") if b'"done"' in x.read_bytes()}


def reported(out):
    return {x.stat().st_mtime_ns for x in out.glob("results.csv")}


SIGNS = {"save": saving, "saved": committed, "finished": finished, "report": reported}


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


def has_come(moment, before, out):
    """Whatever the moment, a report that has begun is the last chance for a kill."""
    try:
        return any(SIGNS[x](out) - before[x] for x in (moment, "report"))
    except OSError:  # a checkpoint was pruned while it was being listed
        return False


def kill_once(arguments, out, chance):
    """Returns what the kill cut short, or None if the command ended first."""
    before = {name: sign(out) for name, sign in SIGNS.items()}
    moment = chance.choice(["start", "save", "save", "saved", "saved", "finished", "finished"])
    workers = ["--workers", chance.choice([0, 1, 1, 2])]
    began, launcher = time.time(), start(*arguments, *workers, "--out", out, start_new_session=True)
    while moment != "start" and launcher.poll() is None and not has_come(moment, before, out):
        time.sleep(0.02)
    time.sleep(chance.uniform(0, DELAYS["report" if has_come("report", before, out) else moment]))
    if launcher.poll() is not None:
        assert launcher.returncode == 0, launcher.communicate()
        return None
    children = psutil.Process(launcher.pid).children()
    if chance.random() < 0.7:
        os.killpg(launcher.pid, signal.SIGKILL)
    else:
        launcher.kill()  # its workers must notice by themselves
    launcher.communicate(timeout=120)
    _, alive = psutil.wait_procs(children, timeout=2)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)

    if has_come("report", before, out):
        return "the report"
    touched = [x for x in out.glob("*/*/*/record.json") if x.stat().st_mtime > began]
    if not touched:
        return "the start"
    stage = "tuning" if max(touched, key=os.path.getmtime).parts[-4] == "tuning" else "judging"
    return stage + ", in a save" * has_come("save", before, out)


def assert_same(harmed, calm):
    """Spare runs differ with the number of workers, and count for nothing."""
    asked, found = (
        {x.relative_to(out) for x in finished(out) if not (x / ".spare").exists()}
        for out in (calm, harmed)
    )
    assert found == asked
    for run in asked:
        ours, theirs = record_of(harmed / run), record_of(calm / run)
        assert (ours["metrics"], ours["sentences"]) == (theirs["metrics"], theirs["sentences"]), run
        assert logged(harmed / run, *KEYS) == logged(calm / run, *KEYS), run
        if (calm / run / "weights").exists():
            assert_close(weights_of(harmed / run), weights_of(calm / run), 0)
    for name in {"differences.csv", "screening.csv"} & {x.name for x in calm.iterdir()}:
        assert table(harmed / name) == table(calm / name)


def soak(folder, command, kills, seed=0):
    """Counts the kills by what they cut short. A folder that ends is followed by a new one."""
    splits = {"train": PAIRS[:60], "dev": PAIRS[60:67], "test": PAIRS[67:74]}
    arguments = [*COMMANDS[command], "--data", write_pairs(folder / "text", **splits)]
    attn(*arguments, "--out", folder / "calm")
    chance, landed = random.Random(seed), collections.Counter()
    for number in itertools.count():
        harmed, stage = folder / f"harmed-{number}", "the start"
        while landed.total() < kills and stage not in (None, "the report"):
            before = progress(harmed)
            landed.update(filter(None, [stage := kill_once(arguments, harmed, chance)]))
            after = progress(harmed)
            assert all(after.get(run, 0) >= step for run, step in before.items())
        attn(*arguments, "--out", harmed)
        assert_same(harmed, folder / "calm")
        if landed.total() == kills:
            return landed


if __name__ == "__main__":
    landed = soak(Path(sys.argv[1]).resolve(), sys.argv[2], int((sys.argv[3:] or [100])[0]))
    print(f"{landed.total()} kills left the bits of the untouched folder:", dict(landed))
