"""Verdicts that a broken or unfair trial must not earn. The records are made up."""

import dataclasses
import io
import math
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from attn_research import Sweep, UserError, compare, override, write_report
from attn_research.cli import sweeps as commands
from attn_research.cli.main import main
from attn_research.core.scripts import load_file
from attn_research.report import findings, formats, page, plots, questions, spreadsheets
from attn_research.report.latex import latex
from attn_research.report.summary import read_report
from attn_research.report.write import report_on
from attn_research.runs import datasets
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps import comparison, sizing, timing
from attn_research.sweeps import folder as folders
from attn_research.sweeps.launch import launch
from attn_research.sweeps.selection import Selection, Trial
from tests.support import SMALL_LANGUAGE_MODEL, flags, table
from tests.sweeps.test_trial import FAIR, Pretend, formula, trial  # noqa: F401

# ruff: noqa: F811
SEEDS = Trial(match="params", max_seeds=3)
PART = """
from dataclasses import dataclass
from attn_research.layers import Window

@dataclass(frozen=True)
class Near(Window):
    size: int = 5

sharp = {"model.temperature": 0.5}
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(folders, "check_config", lambda config: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, to, **__: to.write(b"<svg/>"))


def wins(job):
    """Every row is clearly better than the base, at the base's best rate."""
    rate = job.config.optimizer.peak_rate
    return 3 + 0.1 * math.log2(rate / 0.006) ** 2 - 0.2 * (job.row != "base")


def verdicts(folder):
    lines = spreadsheets.differences(read_report([folder])).lines
    return {line["row"]: (line["verdict"], line["caveat"]) for line in lines}


def texts(folder):
    """In every format, with lines joined."""
    report = read_report([folder])
    labels = plots.differences(report).axes[0].get_yticklabels()
    found = {
        "terminal": formats.terminal(report),
        "markdown": formats.markdown(report),
        "html": page.render(report, dict.fromkeys(page.PLOTS)).replace("&#39;", "'"),
        "latex": latex(report).replace(r"$\times$", "×").replace("\\\\", " "),
        "plot": " ".join(label.get_text() for label in labels),
    }
    return {name: " ".join(text.split()) for name, text in found.items()}


def rewrite(folder, pattern, **changes):
    for path in folder.glob(f"{pattern}/record.json"):
        record = Record.read(path.parent)
        merged = {
            name: getattr(record, name) | changes.get(name, {}) for name in ("data", "config")
        }
        dataclasses.replace(record, **changes | merged).write(path.parent)


def config_of(folder, row):
    return read_report([folder]).row(row).record.config


def test_a_base_that_learnt_nothing_gives_no_verdict_and_gets_no_more_seeds(trial, tmp_path):
    ran = trial("rms-norm", executor=Pretend(lambda job: formula(job) and formula(job) + 3))
    assert "base seed 2" in ran and "base seed 3" not in ran
    assert verdicts(tmp_path) == {"rms-norm": (None, "the baseline did not beat a trivial model")}
    assert all("did not beat a trivial model" in text for text in texts(tmp_path).values())
    assert not dict(questions.answers(read_report([tmp_path])))[
        "Was the baseline tuned?"
    ].startswith("Yes")


@pytest.mark.parametrize(
    ("loss", "whose"),
    [
        (lambda rate: 3 + 0.0005 * math.log2(rate / 0.006) ** 2, "base"),  # flat
        (lambda rate: 2 - 0.1 * math.log(rate), "base"),  # best at the highest
        (lambda rate: 4 + 0.1 * math.log(rate), "rotary"),  # best at the lowest
    ],
)
def test_a_search_with_no_best_rate_gives_no_verdict(trial, tmp_path, loss, whose):
    def losses(job):
        return loss(job.config.optimizer.peak_rate) if job.row == whose else wins(job)

    trial("rotary", "pre-norm", executor=Pretend(losses))
    found = verdicts(tmp_path)
    assert found["rotary"][0] is None and "search found no best rate" in found["rotary"][1]
    assert found["pre-norm"][0] == (None if whose == "base" else "better")


def test_a_row_with_a_failed_seed_is_unstable_and_shows_no_traceback(trial, tmp_path):
    trial("rotary", "pre-norm", executor=Pretend(wins), trial=Trial(max_seeds=3))
    error = (
        'XlaRuntimeError: INTERNAL: Traceback (most recent call last):\n  File "/home/ada/x.py", '
        "line 3, in f\n    check(x)\nValueError: NaN in /home/ada/dump.npy\n"
    )
    rewrite(tmp_path, "runs/rotary/seed-2", status="failed", error=error, metrics={})
    assert verdicts(tmp_path) == {
        "rotary": ("unstable", "1 of 3 seeds failed"),
        "pre-norm": ("better", ""),
    }
    found = texts(tmp_path)
    assert "failed: ValueError: NaN in dump.npy." in found["latex"]
    assert not [x for x in found.values() if "Traceback" in x or "/home" in x]
    rewrite(tmp_path, "runs/base/seed-2", status="failed", error="leak from the future, in layer 2")
    assert verdicts(tmp_path)["pre-norm"][0] is None
    answers = dict(questions.answers(read_report([tmp_path])))
    assert answers["Could it see the answer?"].startswith("Yes for base")


def test_a_row_of_edited_code_is_marked_by_the_next_command(trial, tmp_path, monkeypatch):
    monkeypatch.setattr("attn_research.runs.edits.digests", lambda slots: ("untraced", ""))
    (file := tmp_path / "mine.py").write_text(PART)
    out, near, sharp = tmp_path / "out", f"{file}:Near+swiglu", f"{file}:sharp"

    def after(*changes):
        trial(
            *changes or ["rotary"],
            out=out,
            executor=Pretend(wins),
            trial=Trial(match="params", max_seeds=2),
        )
        return verdicts(out)

    after(near, sharp, {"loose": (loose := load_file(file).Near)(3)})
    assert after() == dict.fromkeys([near, sharp, "rotary"], ("better", "")) | {
        "loose": ("better", "its code not checked for edits")
    }
    monkeypatch.setattr(sys.modules["__main__"], "Near", loose, raising=False)
    assert after()["loose"] == ("better", "")
    file.write_text(PART.replace("0.5", "0.25").replace("= 5\n", "= 5\n    def f(self): ...\n"))
    monkeypatch.setattr(sys.modules["__main__"], "Near", load_file(file).Near)
    found = after()
    assert {found[x] for x in (near, sharp, "loose")} == {(None, "its runs are of earlier code")}
    file.write_text(PART)
    assert after()[near] == ("better", "")
    file.unlink()
    assert after()[near] == ("better", "its code not checked for edits")


def test_a_verdict_names_a_larger_budget_in_every_format(trial, tmp_path):
    trial("train.steps=6000", "model.layers=6", "rotary", executor=Pretend(wins), trial=SEEDS)
    longer = "with 4× the compute and 4× the tokens"
    base, deep = (row.record for row in read_report([tmp_path]).rows[:3:2])
    compute, params = deep.flops / base.flops, deep.params / base.params
    assert verdicts(tmp_path) == {
        "train.steps=6000": ("better", longer),
        "model.layers=6": (
            "better",
            f"with {compute:.3g}× the compute and {params:.3g}× the parameters",
        ),
        "rotary": ("better", ""),
    }
    found = texts(tmp_path)
    assert all(f"better, {longer}" in found[x] for x in ("terminal", "markdown", "html"))
    number = re.search(rf"\$\^{{(\d)}}\${longer}", found["latex"])[1]
    assert rf"$\blacktriangle$$^{{{number}}}$" in found["latex"] and longer in found["plot"]
    assert (
        f"is better than base, {longer}: "
        in findings.sentences(report := read_report([tmp_path]))[0]
    )
    assert (
        "train.steps=6000 (4× the compute"
        in dict(questions.answers(report))["Is it just more compute?"]
    )
    rewrite(tmp_path, "runs/*/*", data={"train_tokens": 1500 * 1024 // 3})
    assert verdicts(tmp_path)["rotary"] == ("better", "after 3 passes over the text")


def test_flops_are_matched_over_the_whole_training(trial, tmp_path):
    rows = "train.batch_tokens=2048", "model.layers=6", "swiglu", "swiglu+train.steps=3000"
    trial(*rows, executor=Pretend(wins), trial=(flops := Trial(match="flops", max_seeds=3)))
    report = read_report([tmp_path])
    shares = [row.record.flops / report.baseline.record.flops for row in report.rows[1:]]
    assert shares == pytest.approx([1, 1, 1, 2], rel=0.006)
    config = config_of(tmp_path, rows[0])
    assert (config["train"]["steps"], config["optimizer"]["warmup_steps"]) == (750, 50)
    assert config_of(tmp_path, "swiglu")["train"]["steps"] == 1500
    assert trial(*rows, trial=flops) == []


def test_what_a_row_sets_is_not_matched_away(trial, tmp_path):
    rows = "swiglu+model.d_ff=256", "model.layers=6+train.steps=1500"
    trial(*rows, executor=Pretend(wins), trial=Trial(match="flops", max_seeds=3))
    assert config_of(tmp_path, rows[0])["model"]["d_ff"] == 256
    assert config_of(tmp_path, rows[1])["train"]["steps"] == 1500
    assert "× the compute" in verdicts(tmp_path)[rows[1]][1]


def test_rows_that_an_earlier_release_matched_go_on_or_are_refused(trial, tmp_path, monkeypatch):
    flops, rows = Trial(match="flops", max_seeds=3), ("model.layers=6", "swiglu+model.d_ff=256")
    with monkeypatch.context() as earlier:
        earlier.setattr(Selection, "set_by", lambda *_: set())
        earlier.setattr(sizing, "equal_steps", lambda row, *_: row.train.steps)
        trial(*rows, executor=Pretend(wins), trial=flops)
    assert trial(rows[0], trial=flops) == []
    assert "× the compute" in verdicts(tmp_path)[rows[0]][1]
    with pytest.raises(UserError, match="sets model.d_ff, but its runs .* were matched"):
        trial(rows[1], trial=flops)


def test_time_is_measured_once_and_sets_the_steps(trial, tmp_path, monkeypatch):
    ratios, timed = iter([1.25, 2.0]), Trial(match="time", max_seeds=3)
    monkeypatch.setattr(timing, "relative_time", lambda *_: next(ratios))
    trial("rotary", executor=Pretend(wins), trial=timed)
    assert config_of(tmp_path, "rotary")["train"]["steps"] == 1200
    trial("swiglu+train.steps=1500", executor=Pretend(wins), trial=timed)
    assert trial("rotary", trial=timed) == []
    found = verdicts(tmp_path)
    assert (
        found["rotary"] == ("better", "") and "2× the time" in found["swiglu+train.steps=1500"][1]
    )
    (elsewhere := Pretend()).cores = None
    with pytest.raises(UserError, match="--workers 0 and no Slurm"):
        trial("pre-norm", executor=elsewhere, trial=timed)


def test_the_time_of_a_step_is_the_median_of_the_turns(config, monkeypatch):
    """The clock is made up, and the steps are real."""
    lengths = [9, 1, *[3, 2] * 14, 50, 2]  # the row's turn, then the base's
    clock = iter([tick for length in lengths for tick in (0, length)])
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": clock.__next__}))
    both = config, datasets.prepared(config)
    assert timing.relative_time(both, both, None) == 1.5


def test_more_seeds_after_a_look_are_a_round_and_a_dropped_row_keeps_its_share(config, tmp_path):
    def level(rows, seeds):
        sweep = Sweep(base=override(config, {"optimizer.peak_rate": 0.006}), rows=rows)
        launch(
            Selection(sweep, seeds=seeds), tmp_path, Pretend(lambda job: 3 + (job.row == "a") / 9)
        )
        return read_report([tmp_path]).row("a").differences["ppl"].level

    rows = {"a": {"model.pre_norm": True}, "b": {"model.heads": 1}}
    assert level(rows, 1) is None
    assert level(rows, 3) == level(rows, 3) == level({"a": rows["a"]}, 3) == 1 - 0.05 / 2
    assert level({"a": rows["a"]}, 3) == level(rows, 3) == 1 - 0.05 / 2
    assert level(rows, 5) == level(rows, 5) == 1 - 0.05 * 0.2 / 2


@pytest.mark.parametrize(("kept", "share"), [("records", 0.2), ("condensed", 0.2), ("cut off", 1)])
def test_more_seeds_for_an_earlier_releases_records_are_a_round_too(config, tmp_path, kept, share):
    sweep = Sweep(base=config, rows={"a": {"model.pre_norm": True}})
    executor, out = Pretend(lambda job: 3 + (job.row == "a") / 9), tmp_path / "out"
    launch(Selection(sweep, seeds=3), out, executor)
    dataclasses.replace(Outline.read(out), seeds={}).write(out)
    if kept == "condensed":
        write_report(out, out=(out := tmp_path / "sent"), records=True)
        (out / "report.md").unlink()
    elif kept == "cut off":
        place = out / "runs/a/seed-2"
        dataclasses.replace(Record.read(place), status="running").write(place)
    launch(Selection(sweep, seeds=4), out, executor)
    assert read_report([out]).row("a").differences["ppl"].level == 1 - 0.05 * share


def test_two_commands_started_together_lose_nothing(trial, tmp_path, monkeypatch):
    class Together(Pretend):
        def check(self, mesh, configs):
            """By now both have found the folder empty."""
            super().check(mesh, configs)
            both_have_read.wait(60)

    def command(change, out):
        trial(change, out=out, executor=Together(wins), trial=Trial(match="params", max_seeds=2))
        report_on(out)

    def write_only_the_table(folder):
        (folder / "differences.csv").write_text(
            spreadsheets.differences(read_report([folder])).csv()
        )

    monkeypatch.setattr("attn_research.report.write.write_report", write_only_the_table)
    both_have_read, changes = threading.Barrier(2), ["swiglu", "rotary"]
    for out in (tmp_path / str(n) for n in range(20)):
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(command, changes, [out] * 2))
        outline = Outline.read(out)
        assert set(outline.changes) - {"base"} == set(outline.in_rounds) == set(changes)
        assert outline.matched_from == {"swiglu": 256}
        assert {x["row"] for x in table(out / "differences.csv") if x["verdict"]} == set(changes)


def test_a_report_leaves_nothing_of_another_sweeps(trial, tmp_path):
    first, second, out = (tmp_path / name for name in ("first", "second", "out"))
    trial("pre-norm", out=first, trial=dataclasses.replace(FAIR, max_seeds=2, sizes=(2,)))
    trial("rotary", out=second, trial=Trial(max_seeds=2))
    write_report(first, out=out)
    assert (out / "sizes/2/tuning.csv").exists()
    write_report(second, out=out)
    write_report(second, out=(alone := tmp_path / "alone"))
    assert {x.name for x in out.rglob("*")} == {x.name for x in alone.rglob("*")}
    with pytest.raises(UserError, match="holds the records of another sweep"):
        write_report(second, out=first)


@pytest.mark.parametrize("typed", [None, "\n", "y\n"])
def test_a_command_asks_before_days_of_training(corpus, tmp_path, monkeypatch, capsys, typed):
    monkeypatch.setattr(commands, "_executor", lambda _: Pretend(wins))
    monkeypatch.setattr("attn_research.report.write.write_report", lambda folder: "")
    if typed is not None:
        monkeypatch.setattr(
            sys, "stdin", type("Keys", (io.StringIO,), {"isatty": lambda _: True})(typed)
        )
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    settings = flags(SMALL_LANGUAGE_MODEL | {"train.steps": 10**9, "optimizer.peak_rate": 0.006})
    words = [
        "compare",
        "rotary",
        "--scale",
        "mini",
        "--data",
        corpus,
        "--out",
        tmp_path,
        "--max-passes",
        1e12,
    ]
    words = list(map(str, [*words, *settings]))
    status, said = main(words), capsys.readouterr().err
    assert ("Start? [y/N]" in said) == (typed is not None) and "hours on this CPU" in said
    if typed != "y\n":
        assert (status, "--yes" in said, list(tmp_path.iterdir())) == (2, True, [])
        assert main([*words, "--yes"]) == 0
    monkeypatch.setattr(sys, "stdin", None)
    assert main(words) == 0  # nothing is left to train


def test_a_base_must_beat_the_counted_unigram_model_and_not_only_chance(trial, tmp_path):
    trial("rotary", executor=Pretend(wins), trial=SEEDS)
    rewrite(tmp_path, "runs/base/*", trivial=2.99)
    assert verdicts(tmp_path)["rotary"][0] is None
    assert "20.09 does not beat the 19.89 of a counted unigram" in texts(tmp_path)["latex"]
    rewrite(tmp_path, "runs/base/*", trivial=None)
    assert verdicts(tmp_path)["rotary"][0] == "better"


def test_another_context_gets_equal_tokens_where_whole_rows_allow_it(trial, tmp_path):
    rows = "task.context=80", "task.context=128", "task.context=200"
    trial(
        *rows, executor=Pretend(wins), trial=SEEDS, **{"train.steps": 5, "train.batch_tokens": 128}
    )
    base, *others = (row.record for row in read_report([tmp_path]).rows)
    assert [(x.config["train"]["steps"], x.tokens) for x in (base, *others)] == [
        (5, 640),
        (4, 640),
        (5, 640),
        (3, 600),
    ]


def test_compare_reads_a_text_over_four_times_only_if_asked(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "Local", lambda *_, **__: Pretend(wins))
    monkeypatch.setattr("attn_research.report.write.write_report", lambda folder: None)
    settings = SMALL_LANGUAGE_MODEL | {"train.steps": 100, "optimizer.peak_rate": 0.006}
    options = {
        "data": corpus,
        "out": tmp_path,
        "settings": settings,
        "max_seeds": 2,
        "scale": "mini",
    }
    with pytest.raises(UserError, match="would read its training text .* --max-passes") as refusal:
        compare("rotary", **options)
    assert not list(tmp_path.iterdir())
    compare(
        "rotary", max_passes=int(re.findall(r"max_passes=(\d+)", str(refusal.value))[0]), **options
    )
    compare("pre-norm", **options)  # as the folder has begun so
    with pytest.raises(UserError, match="row train.steps=200 would read"):
        compare("train.steps=200", **options)


def test_the_report_says_what_was_checked_and_what_was_not(trial, tmp_path):
    def answers():
        found = dict(questions.answers(read_report([tmp_path])))
        return found["Could it see the answer?"], found["Was the text fresh?"]

    trial("rotary", executor=Pretend(wins), trial=SEEDS)
    rewrite(tmp_path, "runs/rotary/*", checks={}, code={"programs": {}}, data={"also_in_train": {}})
    assert verdicts(tmp_path)["rotary"] == ("better", "not checked for leaks")
    seen, fresh = answers()
    assert seen.startswith("Not known for rotary") and "Not for base" in seen
    assert fresh.startswith("Not known")
    shared = {"also_in_train": {"dev": 3}, "left_out": {"dev": 0}}
    rewrite(tmp_path, "runs/*/*", checks={"causality": "2 layers"}, data=shared)
    seen, fresh = answers()
    assert seen.startswith("No.") and "(2 layers)" in seen
    assert fresh.startswith("Not all: 3 dev lines are also in the training text")
    rewrite(tmp_path, "runs/*/*", data={"left_out": {"dev": 3}})
    assert answers()[1].startswith("Yes. What 3 dev lines shared")
    rewrite(tmp_path, "runs/*/*", config={"start": {"source": "gpt2", "digest": "a"}})
    assert answers()[1].startswith("Not known for the starting weights")


def test_the_report_holds_the_bases_recipe(trial, tmp_path, corpus):
    trial("rotary", executor=Pretend(wins), trial=SEEDS, **{"optimizer.clip_norm": 0.75})
    for text in map(texts(tmp_path).get, ("markdown", "html")):
        text = text.replace("\\", "")
        assert all(x in text for x in ("clip_norm=0.75", "beta2=0.98", "context=64", "steps=1500"))
        assert str(corpus.parent) not in text
