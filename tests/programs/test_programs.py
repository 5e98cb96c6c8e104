"""`attn trial`, around scripts and functions whose loss follows a formula."""

import functools
import json
import math
import os
import random
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from attn_research import UserError, run_trial, write_report
from attn_research.cli.main import main
from attn_research.report import formats, write
from tests.support import environment, start, table, wait_until

SCRIPT = """
import math, os, random, sys, time
seed, rate, gain = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
with open("calls", "a") as calls:
    print(os.getpid(), *sys.argv[1:], file=calls)
print("step 1", flush=True)
if gain == "hang" or os.path.exists("pause") and seed == 1:
    time.sleep(60)
if rate > 0.0065:
    sys.exit(print("nan") or 1)
if gain != "mute":
    luck = random.Random(f"{seed} {gain}").gauss(0, 0.002)
    print(3 - float(gain) + 0.1 * math.log2(rate / 0.004) ** 2 + luck, end="\\n\\n")
"""
TOY = f"{shlex.quote(sys.executable)} -IS toy.py {{seed}} {{rate}}"
TRIAL = ("trial", "--base", f"{TOY} 0", "--tune", "rate=0.004", "--out", "out")


def loss(seed, rate, gain=0.0, decay=0.4):
    luck = random.Random(f"{seed} {gain}").gauss(0, 0.002)
    return 3 - gain + 0.1 * (math.log2(rate / 0.004) ** 2 + math.log2(decay / 0.4) ** 2) + luck


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_files(monkeypatch):
    monkeypatch.setattr(write, "_write", lambda report, target: None)  # plots are slow


def calls(folder):
    path = folder / "calls"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def verdicts(report):
    return {x["row"]: (x["verdict"], x["caveat"]) for x in report.as_dict()["differences"]}


def test_commands_are_judged_or_named_with_their_output_and_no_jax_is_imported(tmp_path):
    rows = {"good": 0.1, "same": 1e-5, "wrong": "x", "mute": "mute", "hang": "hang"}
    changes = [f"{name}={TOY} {gain}" for name, gain in rows.items()]
    code = (
        "import sys; from attn_research.cli.main import main; status = main()\n"
        "sys.exit(status + 10 * any(x in sys.modules for x in ('jax', 'flax')))"
    )
    words = [*TRIAL, "--change", *changes, "--timeout", "3", "--workers", "3", "--json"]
    done = subprocess.run(
        [sys.executable, "-c", code, *words], env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 1, done.stderr
    lines, printed = table(tmp_path / "out/differences.csv"), json.loads(done.stdout)
    assert [(x["row"], x["verdict"]) for x in lines] == [("good", "better"), ("same", "equal")]
    assert float(lines[0]["low"]) < 100 * math.expm1(-0.1) < float(lines[0]["high"])
    assert [x["low"] for x in printed["differences"]] == [float(x["low"]) for x in lines]
    errors = {x["row"]: x["error"] for x in printed["failures"]}
    for row, text in {"wrong": "to float: 'x'", "mute": "no number", "hang": "limit of 3"}.items():
        assert text in errors[row]
        assert "step 1" in errors[row]
        assert f"{row} at rate 0.004: failed: {errors[row]}" in done.stderr
        assert any(note.startswith(row) and text in note for note in printed["notes"])
    text = (tmp_path / "out/report.md").read_text("utf-8")
    assert "there is no sample to resample" in text
    assert not any(word in text for word in ("dev set", "FLOPs", "tokens", "M parameters"))


def test_a_stopped_trial_ends_its_runs_and_goes_on_from_those_that_finished(tmp_path, no_files):
    words = (*TRIAL, "--change", f"good={TOY} 0.1")
    (tmp_path / "pause").touch()
    launcher = start(*words, cwd=tmp_path)
    wait_until(lambda: any(x[1:2] == ["1"] for x in calls(tmp_path)), launcher)
    launcher.send_signal(signal.SIGTERM)
    assert "Run the same command to continue" in launcher.communicate(timeout=30)[1]
    before = calls(tmp_path)
    assert not psutil.pid_exists(int(before[-1][0]))
    (tmp_path / "pause").unlink()
    assert main(words) == 0
    ran = [tuple(call[1:]) for call in calls(tmp_path)]
    assert {x for x in ran if ran.count(x) > 1} == {tuple(before[-1][1:])}
    assert main(words) == 0
    assert len(calls(tmp_path)) == len(ran)


def test_a_folder_takes_further_rows_and_mended_ones_but_no_changed_ones(tmp_path, no_files):
    def trial(base=f"{TOY} 0", rate=0.008, **changes):
        return run_trial(base, changes, out="out", tune={"rate": rate})

    with pytest.raises(UserError, match="(?s)base at rate 0.00566 failed.*to float: 'O'"):
        trial(f"{TOY} O", first=f"{TOY} O.1")
    report = trial(first=f"{TOY} 0.1")
    assert verdicts(report) == {"first": ("better", "")}
    assert [x["status"] for x in report.as_dict()["tuning"]].count("diverged") == 4
    before = len(calls(tmp_path))
    (tmp_path / "toy.py").write_text(SCRIPT + "# edited")
    found = verdicts(trial(second=f"{TOY} -0.1"))
    assert {call[3] for call in calls(tmp_path)[before:]} == {"-0.1"}
    assert found == {
        "first": ("better", ""),
        "second": ("worse", "though toy.py changed between its runs"),
    }
    for options in ({"first": f"{TOY} 0.2"}, {"first": f"{TOY} 0.1", "rate": 0.004}):
        with pytest.raises(UserError, match="holds runs of .* and it is now"):
            trial(**options)
    assert verdicts(write_report("out", out="small", records=True)) == found
    assert verdicts(write_report("small")) == found


def test_functions_give_the_same_report_here_and_in_other_processes(no_files):
    gain = 0.1

    def trial(out, **options):
        base, changes = lambda seed: 3 + seed / 7, {"good": lambda seed: 3 + seed / 7 - gain}
        return run_trial(base, changes, out=out, max_seeds=2, **options).as_dict()["differences"]

    assert (here := trial("here")) == trial("there", workers=2)
    assert here[0]["verdict"] == "better"
    gain = 0.2
    with pytest.raises(UserError, match="holds runs of good as"):
        trial("here")


def test_a_further_setting_is_tuned_and_an_error_in_a_function_stops_no_other(no_files):
    changes = {"good": functools.partial(loss, gain=0.1), "none": lambda seed, rate: None}
    changes["raises"] = lambda seed, rate: 1 / 0
    report = run_trial(loss, changes, out="out", tune={"rate": 0.004, "decay": 0.1})
    assert verdicts(report) == {"good": ("better", "")}
    assert {row.record.config["decay"] for row in report.rows} == {0.4}
    text = formats.markdown(report)
    assert "must return its loss, not None" in text
    assert "it raised ZeroDivisionError" in text


def test_without_a_rate_nothing_is_tuned_and_an_unused_seed_gives_no_verdict(no_files):
    changes = {"fixed": lambda seed: 2.5, "coarse": lambda seed: round(2.5 + seed / 100, 2)}
    report = run_trial(lambda seed: round(3 + seed / 100, 2), changes, out="out")
    assert not report.tuning
    rounded = "from losses that were rounded to 0.01"
    assert verdicts(report) == {
        "fixed": (None, f"its seeds all gave the same loss; {rounded}"),
        "coarse": ("better", rounded),
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--change", TOY], "takes NAME=COMMAND"),
        (["--change", f"{TOY} --x=1"], "has no name"),
        (["--change", f"a={TOY}", f"a={TOY}"], "given twice"),
        (["--change", f"base={TOY}"], "another name"),
        (["--change", "a=pyhton toy.py"], "no program that can be run"),
        (["--change", f"a={TOY} 'x"], "cannot be split"),
        (["--change", f"a={TOY} | tail"], "no shell"),
        (["--change", f"a={TOY} --wd={{wd}}"], "--tune wd=FIRST"),
        (["--change", "a=echo {rate}"], "takes no {seed}"),
        (["--change", "a=echo {seed}"], "takes no {rate}"),
        (["--change", f"a={TOY}", "--tune", "wd=0.1"], "no command has {wd}"),
        (["--change", f"a={TOY} {{wd}}", "--tune", "wd=0"], "above 0"),
        (["--change", f"a={TOY}", "--max-seeds", "1"], "at least 2"),
        (["--change", f"a={TOY}", "--out", "."], "holds toy.py"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, capsys, words, message):
    assert main([*TRIAL, *words]) == 2
    assert message in capsys.readouterr().err
    assert not calls(tmp_path)


@pytest.mark.skipif("ATTN_IN_NAMESPACE" not in os.environ, reason="needs with-slurm.sh")
@pytest.mark.slow
def test_each_run_can_be_a_slurm_job(no_files):
    changes = {"good": f"{TOY} 0.1", "wrong": f"{TOY} x"}
    report = run_trial(f"{TOY} 0", changes, out="out", tune={"rate": 0.004}, slurm={"time": "10"})
    assert verdicts(report)["good"][0] == "better"
    assert [x["row"] for x in report.as_dict()["failures"]] == ["wrong"]
