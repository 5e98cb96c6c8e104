"""`attn screen`, and probes, through the launcher and the report, with made-up records."""

import dataclasses
import json
import math
import random

import pytest

from attn_research import UserError
from attn_research.cli import sweeps as commands
from attn_research.cli.main import main
from attn_research.report import findings, formats, write
from attn_research.report.summary import read_report
from attn_research.runs.record import Record
from tests.support import table
from tests.sweeps.test_trial import Pretend, language_model

# By the warm-up: the gain on the dev text, that on the test text, and the best rate.
IDEAS = {1: (0.1, 0.1, 0.012), 2: (0.1, 0, 0.012), 3: (0.1, 0.1, 0.024), 4: (-0.3, -0.3, 0.012)}
PLACEBOS = [f"optimizer.warmup_steps={n}" for n in range(11, 15)]


def idea(number):
    return f"optimizer.warmup_steps={number}"


def record(job, loss):
    dev, test, _ = IDEAS.get(job.config.optimizer.warmup_steps, (0, 0, 0))
    found = language_model(job, loss and loss - dev)
    if not (loss and job.config.score_test):
        return found
    metrics = found.metrics | {"test_ppl": math.exp(loss - test)}
    sentences = found.sentences | {"test_ppl": [[loss - test, 1]] * 4}
    return dataclasses.replace(found, metrics=metrics, sentences=sentences)


def loss(job):
    optimizer = job.config.optimizer
    best = IDEAS.get(optimizer.warmup_steps, (0, 0, 0.012))[2]
    luck = random.Random(job.name).gauss(0, 0.001)
    return 3 + 0.09 * math.log2(optimizer.peak_rate / best) ** 2 + luck


@pytest.fixture
def attn(corpus, tmp_path, monkeypatch, capsys):
    def run(command, *changes, status=0, **options):
        executor = Pretend(**{"loss": loss, "record": record, **options})
        monkeypatch.setattr(commands, "_executor", lambda _: executor)
        data = ["--data", str(corpus), "--pair", "en-de", "--set", "data.vocab_size=400"]
        words = [command, *changes, "--scale", "mini", "--max-passes", "1e6", "--json", *data]
        assert main([*words, "--out", str(tmp_path / "out")]) == status
        printed = capsys.readouterr()
        return (json.loads(printed.out), executor.ran) if printed.out else printed.err

    return run


def fates(printed):
    return {line["row"]: line["fate"] for line in printed["screening"]}


def test_ideas_are_dropped_or_confirmed_on_other_text_and_broken_ones_stop_no_other(
    attn, tmp_path, monkeypatch
):
    (tmp_path / "bad.py").write_text("import no_such_module")
    broken = ["swigul", f"{tmp_path}/bad.py:X", f"{idea(1)}+model.layers=3", idea(5)]
    ideas = [*map(idea, IDEAS), *PLACEBOS, *broken]
    printed, ran = attn("screen", *ideas, fails=f"{idea(5)} at rate 0.012", status=1)
    assert fates(printed) == {
        **dict.fromkeys([idea(1), idea(3)], "confirmed"),
        idea(2): "not confirmed",
        **dict.fromkeys([idea(4), *PLACEBOS], "dropped"),
        **dict.fromkeys(broken, "broken"),
    }
    assert [sum(x.startswith(f"{idea(n)} ") for x in ran) for n in (1, 4)] == [3 + 1, 2]
    assert {x["split"] for x in printed["differences"] if x["seeds"]} == {"test"}
    lines = {line["row"]: line for line in table(tmp_path / "out/differences.csv")}
    assert float(lines[idea(3)]["difference"]) == pytest.approx(100 * math.expm1(-0.1), abs=0.3)
    assert (lines[idea(4)]["verdict"], lines[idea(4)]["caveat"]) == ("", "dropped in the screening")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for text in ("Of 12 ideas, 2 proved better", "did you mean", "no_such_module", "same as row"):
        assert text in page
    assert len(table(tmp_path / "out/screening.csv")) == len(ideas)

    monkeypatch.setattr(write, "_write", lambda report, target: None)  # plots are slow
    monkeypatch.setitem(IDEAS, 6, IDEAS[1])
    later, ran = attn("screen", idea(5), idea(6))
    assert {name.split()[0] for name in ran} == {idea(5), idea(6)}
    assert fates(later) == fates(printed) | {idea(5): "dropped", idea(6): "confirmed"}
    assert later["differences"][0] == printed["differences"][0]
    assert attn("screen", idea(6))[1] == []
    assert "holds a screen" in attn("compare", idea(1), status=2)
    with pytest.raises(UserError, match="its own baseline"):
        read_report([tmp_path / "out"], baseline=idea(1))


def test_a_screen_with_no_sound_idea_is_a_mistake(attn, tmp_path):
    assert "did you mean 'swiglu'" in attn("screen", "swigul", status=2)
    assert not (tmp_path / "out").exists()


def test_the_seeds_that_solve_a_probe_are_counted_and_the_others_are_kept(
    attn, tmp_path, monkeypatch
):
    def solving(job):
        solves = {1: range(12), 2: [2]}.get(job.config.optimizer.warmup_steps, [])
        return loss(job) - 2.8 * (job.config.seed in solves)

    def probe(job, loss):
        return dataclasses.replace(language_model(job, loss), trivial=4.0)

    monkeypatch.setattr(write, "_write", lambda report, target: None)
    monkeypatch.setattr(Record, "is_probe", True)
    printed, _ = attn("compare", idea(1), idea(2), loss=solving, record=probe)
    found = [(x["verdict"], x["seeds"]) for x in printed["differences"]]
    assert found == [("better", 6), ("no clear difference", 12)]  # 3 against 3 could be chance
    assert [x["solved"] for x in printed["rows"]] == [0, 6, 1]
    report = read_report([tmp_path / "out"])
    assert "solved the task on 1 of 12 seeds, and base on 0 of 12" in findings.sentences(report)[1]
    assert "collapsed" not in formats.markdown(report)
