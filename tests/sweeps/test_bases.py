"""Any base, what a change is set against, further dials and the ladder. The records are made up."""

import dataclasses
import json
import math
import shutil

import numpy as np
import pytest
from scipy import stats

from attn_research import SCALES, UserError, load_sweep, override, write_report
from attn_research.cli.main import main
from attn_research.parts.catalogue import CATALOGUE
from attn_research.report import (
    agreement,
    agreement_plot,
    findings,
    questions,
    spreadsheets,
)
from attn_research.report.published import PUBLISHED
from attn_research.report.summary import read_report
from attn_research.runs import scales
from attn_research.runs.record import SHORT_LOSS
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.sweeps import folder as folders
from attn_research.sweeps import ladder, shipped
from attn_research.sweeps.comparison import default_folder, selection_of
from attn_research.sweeps.launch import launch
from attn_research.sweeps.selection import Selection, Trial
from attn_research.trial.rows import Flaw
from tests.sweeps.test_trial import Killed, Pretend, language_model

DEFAULT = Trial().as_compare()
OWN = """
from dataclasses import dataclass
from attn_research.parts import SoftCap

@dataclass(frozen=True)
class Capped(SoftCap):
    tune = ("cap",)
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch, corpus):
    """`proxy` is shipped for the tests' text, and has one layer, which is quicker to count."""
    monkeypatch.setattr(folders, "check_config", lambda config: None)
    monkeypatch.setattr("attn_research.runs.edits.digests", lambda slots: ("untraced", ""))
    small = {"data.source": str(corpus), "data.pair": "en-de", "data.vocab_size": 400}
    one_layer = override(SCALES["proxy"], small | {"model.layers": 1})
    monkeypatch.setitem(scales._ON_TEXT, "proxy", one_layer)


def with_effects(effects):
    """Each row is best at the base's rate. On the short budget, an effect is thrice as large."""

    def loss(job):
        away = math.log2(job.config.optimizer.peak_rate / SCALES["proxy"].optimizer.peak_rate)
        return 3 + 0.1 * away**2 + effects.get(job.row, 0)

    def record(job, loss):
        made = language_model(job, loss)
        short = (
            {SHORT_LOSS: 4 + 3 * effects.get(job.row, 0)} if job.config.train.short_budget else {}
        )
        return dataclasses.replace(made, metrics=made.metrics | short)

    return Pretend(loss, record=record)


def compared(out, *changes, executor, base=None, settings=(), **options):
    trial = dataclasses.replace(DEFAULT, max_passes=None, **options)
    launch(
        selection_of(changes, "proxy", dict(settings), trial, "attn compare", base), out, executor
    )
    return read_report([out])


@pytest.mark.parametrize("base", [None, "llama+muon+qk-norm+moe+z-loss"])
def test_every_built_in_change_is_set_against_a_model_without_it(base):
    for name, changes in CATALOGUE.items():
        settings = {"model.layers": 4}
        selection = selection_of([name], "proxy", settings, DEFAULT, "", base)
        ours, theirs = (selection.config(row) for row in selection.pairs[name])
        assert ours == override(selection.config("base"), changes), name
        assert override(theirs, changes) != theirs, name


def test_a_change_that_the_base_has_uses_its_runs_and_names_both_sides(tmp_path):
    executor = with_effects({"sinusoids": 0.05, "alibi": 0.1})
    report = compared(tmp_path, "rotary", executor=executor)
    assert {name.split()[0] for name in executor.ran} == {"base", "sinusoids"}
    assert not [name for name in executor.ran if name.startswith("base at")]
    [sentence] = findings.sentences(report)
    assert sentence.startswith(
        "rotary is better than sinusoids, though proxy misjudges positions: −4.9%"
    )
    assert "fades with the budget: it is −13.9% on 25% of the steps" in sentence
    assert "Large models show −1.0% to +0.1% against sinusoids" in sentence
    assert dict(questions.answers(report))["Was the baseline tuned?"].startswith("Yes, beforehand")

    report = compared(tmp_path, "alibi", executor=executor)
    assert {x for x in executor.ran if not x.startswith("alibi")} == {
        "base seed 2",
        "sinusoids seed 2",
    }
    lines = spreadsheets.differences(report).lines
    assert [(x["row"], x["baseline"], x["verdict"]) for x in lines] == [
        ("rotary", "sinusoids", "better"),
        ("alibi", "sinusoids", "worse"),
    ]
    assert findings.sentences(report)[1].endswith("which is the reverse.")
    other = read_report([tmp_path], baseline="alibi")
    assert {row.name: row.against.name for row in other.compared} == dict.fromkeys(
        ["base", "sinusoids"], "alibi"
    )


def test_a_verdict_says_if_proxy_misjudges_its_kind_of_change(tmp_path, monkeypatch):
    def misjudged():
        lines = spreadsheets.differences(read_report([tmp_path])).lines
        return {x["row"]: x["caveat"].partition("though proxy misjudges ")[2] for x in lines}

    kinds = {"sinks": "", "no-biases+alibi": "positions and biases"}
    kinds |= {"model.positions=Rotary(base=100)": "positions", "moe": "experts", "geglu": ""}
    kinds["model.pattern=(LayerOverride(mixer=GatedDeltaNet()),)"] = "mixers"
    kinds |= {"model.normaliser=DynamicTanh()": "stand-ins for a norm", "dynamic-tanh": ""}
    kinds["wsd"] = "cooldowns"
    compared(tmp_path, *kinds, executor=with_effects(dict.fromkeys(kinds, -0.1)))
    assert misjudged() == kinds
    monkeypatch.setattr("attn_research.report.misjudged._LARGEST", 0)
    assert misjudged() == dict.fromkeys(kinds, "")


@pytest.mark.parametrize("other", [{"base": "muon"}, {"settings": {"train.steps": 99}}])
def test_a_shipped_rate_and_noise_serve_no_other_base(tmp_path, other):
    report = compared(tmp_path, "sinks", executor=with_effects({"sinks": -0.1}), **other)
    assert (len(report.tuning["base"]), report.outline.noise) == (3, {})
    assert findings.sentences(report)[0].startswith(
        "sinks is better than base, by at least this much"
    )


def test_a_shipped_rate_serves_no_other_text():
    text = dataclasses.make_dataclass("Text", ["facts"])({"train_hash": "mine"})
    assert shipped.shipped_for(SCALES["proxy"], text).is_tuned
    mine = override(SCALES["proxy"], {"data.source": "mine"})
    assert shipped.shipped_for(mine, text) == shipped.Shipped({}, is_tuned=False)
    assert default_folder("proxy", "llama+a/b.py:X").name == "compare-proxy-llama-b-X"


def test_experts_are_matched_on_flops_unless_asked_otherwise(tmp_path):
    for match, same, other in [("auto", "flops", "params"), ("params", "params", "flops")]:
        report = compared(
            tmp_path / match, "moe", executor=with_effects({"moe": -0.1}), match=match
        )
        base, moe = (vars(row.record) for row in report.rows)
        assert moe[same] == pytest.approx(base[same], 0.01) != moe[other]
        assert moe[other] != pytest.approx(base[other], 0.1)


def test_a_parts_own_field_is_tuned_and_the_base_gets_as_many_dials(tmp_path):
    (file := tmp_path / "own.py").write_text(OWN)
    plain, change, out = with_effects({}).loss, f"{file}:Capped(cap=10.0)", tmp_path / "out"

    def loss(job):
        away = [math.log2(part.cap / 40) for part in job.config.model.attention]
        return plain(job) + sum(0.05 * x**2 - 0.1 for x in away) - job.config.optimizer.beta2 / 1e3

    report = compared(out, change, executor=Pretend(loss), base="muon")
    assert report.row(change).record.config["model"]["attention"][0]["cap"] == 40
    assert report.row(change).differences["ppl"].estimate == pytest.approx(-0.1)
    tried = {
        x.get("optimizer.beta2") for x in spreadsheets.tuning(report).lines if x["row"] == "base"
    }
    assert tried == {0.98, 0.99, 0.995}
    compared(out, change, executor=(again := Pretend(loss)), base="muon")
    assert again.ran == []
    for path, message in {
        "optimizer.beta1": "not tuned in optimizer.beta1",
        "optimiser.b": "names no number",
    }.items():
        with pytest.raises(UserError, match=message):
            compared(out, change, executor=again, base="muon", also_tune=[path])
    for path, message in {"model.d_ff": "only buy more", "model.dropout": "first value"}.items():
        with pytest.raises(UserError, match=message):
            compared(tmp_path / "new", "sinks", executor=again, also_tune=[path])


def test_the_published_sweep_scores_itself_as_scipy_does(tmp_path):
    names = ["swiglu", "gelu", "muon", "sinks", "rotary", "no-biases", "qk-norm"]
    effects = {"relu": 0.04, "gelu": 0.03, "muon": 0.06, "sinusoids": 0.09, "qk-norm": -0.02}
    trial = dataclasses.replace(DEFAULT, max_passes=None, max_seeds=3)
    selection = Selection(load_sweep("published"), rows=names, trial=trial)
    launch(selection, tmp_path, with_effects(effects))
    report = read_report([tmp_path])
    lines = {x["change"]: x for x in spreadsheets.agreement(report).lines}
    ours = 100 * np.expm1([-0.04, -0.01, 0.06, 0, -0.09, 0, -0.02])
    medians = [PUBLISHED[name].median for name in names]
    assert [lines[name]["forecast"] for name in names] == pytest.approx(ours)
    order, error = stats.spearmanr(ours, medians).statistic, np.abs(ours - medians).mean()
    said = findings.summary(report)[-1]
    assert f"at {order:+.2f} (Spearman), and the error is {error:.1f} points" in said
    assert said.endswith("Reversed: muon.")
    assert report.row("muon").differences["ppl"].level == pytest.approx(0.998)
    [axes] = agreement_plot.forecasts(report).axes
    labels = [x.get_text() for x in axes.get_yticklabels()]
    dots = {labels[x.get_ydata()[0]]: x.get_xdata()[0] for x in axes.lines if x.get_marker() == "o"}
    bars = {labels[x.get_ydata()[0]]: x.get_xdata() for x in axes.lines if x.get_linewidth() > 5}
    assert [dots[name] for name in names] == pytest.approx(ours)
    assert [tuple(bars[name]) for name in names] == [PUBLISHED[name][:3:2] for name in names]


def test_a_second_command_keeps_the_other_side_that_the_first_has_yet_to_train(tmp_path):
    def start(row):
        trial = dataclasses.replace(DEFAULT, max_passes=None)
        selection = Selection(load_sweep("published"), rows=[row], trial=trial)
        with pytest.raises(Killed):
            launch(selection, tmp_path, Pretend(limit=0))

    start("rotary")
    start("sinks")
    outline = Outline.read(tmp_path)
    assert outline.pairs["rotary"] == ["base", "sinusoids"]
    assert "sinusoids" in outline.rows and outline.references == ["sinusoids"]


def test_a_score_waits_for_every_change_and_names_those_that_it_leaves_out(tmp_path):
    names = ["swiglu", "gelu", "muon", "sinks", "rotary", "qk-norm"]
    trial = dataclasses.replace(DEFAULT, max_passes=None, max_seeds=2)
    selection = Selection(load_sweep("published"), rows=names, trial=trial)
    launch(selection, tmp_path, with_effects({"relu": 0.04, "muon": -0.06, "sinusoids": 0.09}))
    report = read_report([tmp_path])
    [said] = agreement.sentences(report)
    assert "the 6 changes that proxy was designed on" in said and "Left out" not in said
    report.row("sinks").flaws = [Flaw("no best rate", "sinks")]
    [said] = agreement.sentences(report)
    assert "the 5 changes" in said and said.endswith("Left out, as no sound trial: sinks.")
    shutil.rmtree(tmp_path / "runs/sinks")
    assert agreement.sentences(read_report([tmp_path])) == []


def test_one_dial_grows_the_base_to_gpt2s_size_and_keeps_each_rows_proportions(monkeypatch):
    monkeypatch.undo()
    base = SCALES["proxy"]

    def in_layers(config):
        m = config.model
        return m.layers * m.d_model * (4 * m.heads * m.d_k + 3 * m.d_ff)

    for size in (0.25, 0.5, 2, 8, 64, 800):
        config = ladder.resized(base, size, "proxy")
        model, tokens = config.model, config.train.steps * config.train.batch_tokens
        assert in_layers(config) == pytest.approx(size * in_layers(base), 0.3)
        assert tokens == pytest.approx(size * base.train.steps * base.train.batch_tokens, 0.01)
        assert model.d_model == model.heads * model.d_k and model.heads % 2 == 0
        assert config.train.batch_tokens % config.task.context == 0
    assert (model.layers, model.d_k, config.task.context) == (16, 64, 1024)
    assert 110e6 < config.task.cost(config).params < 130e6
    row = ladder.resized(override(base, {"model.kv_heads": 1, "model.layers": 6}), 800, "proxy")
    assert (row.model.kv_heads, row.model.layers) == (1, 32)


def test_sizes_end_in_one_conclusion_and_plan_gives_their_costs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("attn_research.report.write._write", lambda report, target: None)

    def loss(job):
        size = job.config.model.d_model / 64
        return 3 - math.log(size) - 0.1 * (job.row == "sinks") / size**2

    compared(tmp_path, "sinks", executor=Pretend(loss), tune=False, sizes=(4,), max_seeds=3)
    [sentence] = findings.sentences(write_report(tmp_path))
    assert "Over sizes 1 to 4 the effect" in sentence
    assert "fade" in sentence.partition("Over sizes")[2] and "better at each" in sentence
    assert main(["plan", "published", "--rows", "sinks", "--sizes", "4", "--json"]) == 0
    small, *_, large = json.loads(capsys.readouterr().out)
    assert (small["size"], large["size"]) == (1, 4)
    assert large["tokens"] == pytest.approx(4 * small["tokens"], 0.01)
