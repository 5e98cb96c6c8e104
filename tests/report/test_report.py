"""Reports from records that were written here, with figures that are known."""

import dataclasses
import math
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from attn_research import SCALES, UserError, override, write_report
from attn_research.core.specs import to_json
from attn_research.report import claims, findings, formats, notes, plots, speed, wording
from attn_research.report.failure_plots import failures
from attn_research.report.summary import read_report
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.record import Record
from attn_research.runs.sweep_folder.layout import run_folder
from attn_research.runs.sweep_folder.outline import Outline
from attn_research.text.data.store import write_examples
from attn_research.text.metrics.measures import BLEU, PPL
from attn_research.trial.intervals import Difference
from tests.support import table

HOSTILE = ["<script>alert(1)</script>", "=1+1", "a_b 100% $x$ & #1", "../..", "_[x]|*y*"]


def write_sweep(folder, rows, claimed=(), tokenizers=None, published=None, name="Texts"):
    """`rows` maps a name to each seed's loss a token; None is a run that diverged."""
    for number, (row, losses) in enumerate(rows.items()):
        for seed, loss in enumerate(losses):
            config = override(SCALES["demo"], {"model.d_ff": 128 + number, "seed": seed})
            data = {"name": name, "examples": {"dev": 30}, "train_hash": "a"}
            data |= {"dev_hash": "b", "tokenizer_hash": (tokenizers or {}).get(row, "c")}
            results = {"status": "diverged", "error": "the loss is not finite"}
            if loss is not None:
                matches = 1000 - round(100 * loss)
                results = {
                    "status": "done",
                    "metrics": {"dev_ppl": math.exp(loss), "dev_bleu": matches / 10},
                    "sentences": {
                        "ppl": [[10 * loss, 10]] * 30,
                        "bleu": [[1000, 1000, *[matches] * 4, *[1000] * 4]] * 30,
                    },
                    "curve": [[1, 5, 5], [2, loss, loss]],
                }
            (path := run_folder(folder, row, seed)).mkdir(parents=True)
            identity = {"fingerprint": row_fingerprint(config), "config": to_json(config)}
            identity |= {"peak_rate": 0.01, "chance": math.log(640), "tokens": 9000, "flops": 1e9}
            Record(**identity, data=data, params=1234, position_params=0, **results).write(path)
    Outline(
        title="Title",
        scale="demo",
        baseline="base",
        rows={row: (published or {}).get(row, {"BLEU": 25.8}) for row in rows},
        published_on="WMT14",
        command="attn sweep mine.py",
        claims=[{"text": str(expects), "expects": expects} for expects in claimed],
    ).write(folder)
    return folder


def test_claims_share_the_error_rate_with_each_other_and_not_with_other_rows(tmp_path):
    base, gains = np.array([2.0, 2.2, 1.9, 2.1]), np.array([0.1, 0.2, 0.15, 0.05])
    assert 0.025 < stats.ttest_1samp(gains, 0).pvalue < 0.05
    noise = np.array([0.1, -0.1, 0.2, -0.2])
    rows = {"base": base, "up": base - gains, "noise": base + noise, "down": base + 1}

    def outcomes(name, *claimed):
        report = read_report([write_sweep(tmp_path / name, rows, claimed)])
        assert report.row("up").differences["ppl"].verdict == "no clear difference"
        return [outcome for _, outcome in claims.judge(report)]

    assert outcomes("alone", {"up": "better"}) == ["agrees"]
    assert outcomes("shared", {"up": "better"}, {"noise": "better"}) == ["unclear"] * 2
    assert outcomes("passed on", {"up": "better"}, {"down": "worse"}) == ["agrees"] * 2
    assert outcomes("two chances", {"up": "worse", "noise": "worse"}) == ["unclear"]


def test_figures_verdicts_and_claims(tmp_path):
    base = [2.0, 2.2, 1.9, 2.1]  # whose noise the pairing of seeds takes out
    rows = {"base": base, "up": [1.0, 1.2, 0.9], "down": [3.0, 3.2], "tie": base, "one": [0.5]}
    claimed = [
        {"up": "better", "down": "worse"},
        {"up": {"ppl": "worse"}},
        {"tie": "same"},
        {"tie": "better"},
        {"down": "same"},
        {"broken": "worse"},
        {"one": "better"},
    ]
    report = write_report(write_sweep(tmp_path, rows | {"broken": [None]}, claimed))
    outcomes = [outcome for _, outcome in claims.judge(report)]
    assert outcomes == [
        "agrees",
        "disagrees",
        "agrees",
        "unclear",
        "disagrees",
        "unclear",
        "unclear",
    ]
    found = {(line["row"], line["metric"]): line for line in table(tmp_path / "differences.csv")}
    assert float(found["up", "ppl"]["difference"]) == pytest.approx(100 * np.expm1(-1))
    assert float(found["down", "bleu"]["difference"]) == pytest.approx(-10)
    verdicts = [found[row, m]["verdict"] for row in ("up", "down", "tie") for m in ("ppl", "bleu")]
    assert verdicts == ["better"] * 2 + ["worse"] * 2 + ["equal"] * 2
    assert [found["one", "ppl"][key] for key in ("low", "verdict")] == [""] * 2
    results = table(tmp_path / "results.csv")
    assert [line["model.d_ff"] for line in results[3:5]] == ["128", "129"]
    assert float(results[0]["peak_rate"]) == 0.01
    assert len(results) == 15
    texts = [(tmp_path / n).read_text("utf-8") for n in ("report.html", "report.md", "table.tex")]
    for text in (" ".join(each.split()) for each in (*texts, str(report))):
        for phrase in ("Texts", "not levels", "cooldown is not in the paper", "1 diverged"):
            assert phrase in text
        assert "tie scores exactly as base" in text
    assert "--rows base,one --max-seeds 12" in str(report)
    assert "Texts" in (tmp_path / "differences.svg").read_text("utf-8")
    assert "http" not in texts[0]


def test_rank_correlation_is_over_the_rows_that_can_be_compared(tmp_path):
    rows = {"base": [1.9, 2.1], "a": [2.1], "b": [2.2], "c": [2.3], "d": [2.4], "apart": [2.5]}
    theirs = {"base": 2, "a": 1, "b": 3, "c": 40, "d": 50, "apart": 60, "broken": 0}
    published = {row: {"PPL": x, "BLEU": x} for row, x in theirs.items()}
    folder = write_sweep(tmp_path, rows | {"broken": [None]}, (), {"apart": "z"}, published)
    # Two neighbours are swapped, so Σd² = 2 in 1 − 6 Σd² / (n³ − n). BLEU falls as the loss rises.
    expected = "+0.90 in PPL (5 rows) and −0.94 in BLEU (6 rows)"
    assert expected in " ".join(str(write_report(folder)).split())
    for row in ("d", "apart"):
        shutil.rmtree(folder / "runs" / row)
    assert "Spearman" not in str(write_report(folder))


def test_made_up_text_says_nothing_about_the_papers_claims(tmp_path):
    rows = {name: [2.0 + n, 2.1 + n] for n, name in enumerate(["base", *"abcde"])}
    published = {name: {"PPL": n} for n, name in enumerate(rows)}
    for name, judged in {"Texts": True, "the synthetic corpus": False}.items():
        folder = write_sweep(tmp_path / name, rows, [{"a": "worse"}], None, published, name)
        text = str(write_report(folder))
        assert ("agrees" in text, "Spearman" in text, "worse" in text) == (judged, judged, True)


def test_a_row_with_most_seeds_diverged_is_never_better(tmp_path):
    for seeds in range(2, 7):
        for diverged in range(seeds // 2 + 1, seeds + 1):
            rows = {"base": [2.0] * seeds, "wild": [None] * diverged + [0.1] * (seeds - diverged)}
            report = read_report([write_sweep(tmp_path / f"{seeds}-{diverged}", rows)])
            verdicts = {found.verdict for found in report.rows[1].differences.values()}
            assert verdicts == {"unstable"}


def test_any_row_can_be_the_baseline(tmp_path):
    rows = {"base": [2.0, 2.2], "a": [3.0, 3.2], "b": [2.5, 2.7]}
    report = write_report(write_sweep(tmp_path, rows, [{"a": "worse"}]), baseline="a")
    lines = [x for x in table(tmp_path / "differences.csv") if x["metric"] == "bleu"]
    found = [(x["row"], round(float(x["difference"])), x["verdict"], x["baseline"]) for x in lines]
    assert found == [("base", 10, "better", "a"), ("b", 5, "better", "a")]
    assert claims.judge(report) == []
    with pytest.raises(UserError, match="did you mean 'base'"):
        write_report(tmp_path, baseline="bse")
    with pytest.raises(UserError, match="both its weights and a test set"):
        write_report(tmp_path, split="test")


def test_the_brevity_penaltys_share_of_a_difference(tmp_path):
    write_sweep(tmp_path, {"base": [2.0, 2.0], "short": [1.0, 1.0]})
    for folder in tmp_path.glob("runs/short/*"):
        record = Record.read(folder)
        record.sentences["bleu"][:] = [[800, 1000, *[900] * 4, *[1000] * 4]] * 30
        record.write(folder)
    write_report(tmp_path)
    line = table(tmp_path / "differences.csv")[1]
    assert float(line["from_brevity"]) == pytest.approx(90 * math.exp(1 - 1000 / 800) - 90)
    assert float(line["difference"]) - float(line["from_brevity"]) == pytest.approx(10)


@pytest.mark.parametrize(
    ("part", "key", "value", "reason"),
    [
        ("train", "steps", 9, "train.steps is 9 where base has 500"),
        ("model", "d_ff", 128, "model.d_ff does not differ from base's"),
        (None, "train_hash", "z", "its training text is not base's"),
    ],
)
def test_a_row_copied_from_another_experiment_gets_no_verdict(tmp_path, part, key, value, reason):
    write_sweep(tmp_path, {"base": [2.0, 2.0], "copied": [1.0, 1.0]})
    changes = {"base": {}, "copied": {"model.d_ff": 129}}
    dataclasses.replace(Outline.read(tmp_path), changes=changes).write(tmp_path)
    assert read_report([tmp_path]).rows[1].differences["ppl"].verdict == "better"
    for folder in tmp_path.glob("runs/copied/*"):
        record = Record.read(folder)
        (record.config[part] if part else record.data)[key] = value
        record.write(folder)
    assert reason in " ".join(str(write_report(tmp_path)).split())
    assert table(tmp_path / "differences.csv") == []


def edit(folder, **changes):
    dataclasses.replace(Record.read(folder), **changes).write(folder)


def test_a_start_from_other_weights_is_stated_and_its_source_may_move(tmp_path):
    write_sweep(tmp_path, {"base": [2.0, 2.1], "warm": [1.0, 1.1]})
    start = {"source": "runs/moved", "digest": "d", "skip": "", "after_tokens": 0}
    for folder in tmp_path.glob("runs/warm/*"):
        edit(folder, config=Record.read(folder).config | {"start": start})

    def declaring(**other):
        changes = {"warm": {"model.d_ff": 129, "start": start | other}}
        outline = Outline.read(tmp_path)
        dataclasses.replace(outline, changes=changes, in_rounds=["warm"]).write(tmp_path)
        return read_report([tmp_path])

    report = declaring(source="runs/first")
    assert "tokens of Texts, starting from runs/moved, with" in findings.sentences(report)[0]
    assert any(x.startswith("Every seed of warm starts from the same") for x in notes.notes(report))
    assert declaring(digest="e").row("warm").undeclared


def test_times_are_compared_only_between_runs_of_like_device_and_lanes(tmp_path):
    write_sweep(tmp_path, {"base": [2.0] * 3, "slow": [1.0] * 3, "alone": [3.0] * 3})
    runs = {
        "base": [("H100", 8, 1.0), ("H100", 8, 3.0), ("H100", 2, 50.0)],
        "slow": [("H100", 8, 5.0), ("cpu", 8, 70.0), ("H100", 1, 90.0)],
        "alone": [("cpu", 1, 9.0)] * 3,
    }
    for row, each in runs.items():
        for seed, (device, lanes, seconds) in enumerate(each):
            place = {"device": device, "devices": 1, "precision": "bfloat16", "code": "a"}
            place["processor"] = ""
            timed = {"step": 100, "train_seconds": seconds}
            edit(run_folder(tmp_path, row, seed), environments=[place | {"lanes": lanes}], **timed)
    report = read_report([tmp_path])
    assert speed.step_times(report).seconds == {"base": 0.02, "slow": 0.05}
    assert "its share of 8 runs trained together. There was no such run of alone" in str(
        notes.notes(report)
    )
    assert [row.differences["ppl"].verdict for row in report.rows[1:]] == ["better", "worse"]


@pytest.mark.parametrize(("device", "timed"), [("cpu", {}), ("H100", {"moved": 0.09})])
def test_times_from_two_processors_are_compared_only_if_neither_did_the_work(
    tmp_path, device, timed
):
    write_sweep(tmp_path, {"base": [2.0] * 2, "moved": [3.0] * 2, "stayed": [1.0] * 2})
    runs = {
        "base": [("old", 2.0), ("old", 2.0)],
        "moved": [("new", 9.0), ("new", 9.0)],
        "stayed": [("old", 4.0), ("old", 4.0)],
    }
    for row, each in runs.items():
        for seed, (processor, seconds) in enumerate(each):
            place = {"device": device, "devices": 1, "precision": "float32", "code": "a"}
            places = [place | {"processor": processor, "lanes": 1}]
            folder = run_folder(tmp_path, row, seed)
            edit(folder, environments=places, step=100, train_seconds=seconds)
    times = speed.step_times(read_report([tmp_path]))
    assert times.seconds == {"base": 0.02, "stayed": 0.04} | timed


def test_a_collapsed_seed_is_named_and_plotted(tmp_path):
    write_sweep(tmp_path, {"base": [2.0, 2.3], "brittle": [2.1, 2.6, 2.2], "poor": [4.0, 4.1]})
    for folder in tmp_path.glob("runs/*/*"):
        loss = math.log((record := Record.read(folder)).metrics["dev_ppl"])
        columns = {"step": [1, 2], "loss": [5, loss], "part/<b>$x": [1, None]}
        edit(folder, metrics=record.metrics | {"dev_loss": loss}, diagnostics=columns)
    report = write_report(tmp_path)
    assert [(x.row, x.run) for x in failures(report)] == [("brittle", "seed 1")]
    assert "brittle, seed 1, collapsed: its perplexity is 13.46" in str(notes.notes(report))
    assert "Why did it fail?" in (tmp_path / "report.html").read_text("utf-8")
    assert "brittle, seed 1: collapsed" in (tmp_path / "failures.svg").read_text("utf-8")


def test_many_rows_are_summed_up_by_verdict_and_drawn_in_order(tmp_path):
    effects = {f"r{n}": 0.03 * (n - 4) for n in range(10)} | {"far": 3.0}
    write_sweep(tmp_path, {row: [2 + x] * 3 for row, x in ({"base": 0} | effects).items()})
    dataclasses.replace(Outline.read(tmp_path), in_rounds=list(effects)).write(tmp_path)
    report = read_report([tmp_path])
    better, worse, equal, *_ = findings.summary(report)
    assert better.endswith("perplexity: r0 (−11.3%), r1 (−8.6%), r2 (−5.8%) and r3 (−3.0%).")
    assert worse.startswith("Worse than base in perplexity: far (+1908.6%), r9 (+16.2%)")
    assert equal == "Equal to base within ±1.0% in perplexity: r4."
    assert findings.sentences(report)[0] in formats.markdown(report).replace("\\", "")
    report.rows.reverse()
    axes = plots.differences(report).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == list(effects)
    assert [text.get_text() for text in axes.texts] == ["+1908.6% →"]


def test_an_emptied_file_of_translations_costs_only_its_samples(tmp_path):
    write_sweep(tmp_path, {"base": [2.0]})
    write_examples(tmp_path / "runs/base/seed-0/dev.json", [("a", "b"), ("c", "d")])
    (tmp_path / "runs/base/seed-0/dev.output.txt").touch()
    write_report(tmp_path)
    assert "first dev sentences" not in (tmp_path / "report.html").read_text("utf-8")


def test_an_interval_is_not_rounded_until_it_seems_to_disagree_with_its_verdict():
    assert wording.interval(BLEU, Difference(1.004, 3, 1.0)) == "[+0.004, +2.004]"
    assert wording.interval(BLEU, Difference(1.3, 3, 1.0)) == "[+0.3, +2.3]"
    wide = Difference(0, 2, 2.4, "no clear difference")
    assert (wording.interval(PPL, wide), wording.detectable(PPL, wide)) == ("too wide", "none")
    assert wording.interval(PPL, Difference(0, 2, 2.2, "no clear difference")) == "[−88.9, +802.5]"


def test_without_a_second_seed_there_is_no_verdict(tmp_path):
    text = str(write_report(write_sweep(tmp_path, {"base": [2.0], "far": [5.0]})))
    assert "No interval or verdict for far" in text
    assert "worse" not in text


def test_perplexities_over_different_tokens_are_not_compared(tmp_path):
    folder = write_sweep(tmp_path, {"base": [2.0, 2.1], "other": [1.0]}, tokenizers={"other": "z"})
    report = write_report(folder)
    assert list(report.rows[1].differences) == ["bleu"]
    assert "not compared in PPL" in str(report)


def test_bleu_by_another_tokeniser_is_not_compared_even_for_one_seed(tmp_path):
    write_sweep(tmp_path, {"base": [2.0, 2.1], "other": [1.0, 1.1]})
    for n, folder in enumerate(sorted(tmp_path.glob("runs/*/*"))):
        signatures = {"bleu": f"tok:{'zh' if n == 3 else '13a'}|version:2.{n}"}
        assert n == 0 or "bleu" in read_report([tmp_path]).rows[1].differences
        dataclasses.replace(Record.read(folder), signatures=signatures).write(folder)
    assert list(read_report([tmp_path]).rows[1].differences) == ["ppl"]


def test_shards_merge_and_no_run_counts_twice(tmp_path):
    whole = write_sweep(tmp_path / "whole", {"base": [2.0, 2.1], "a": [3.0]})
    first, second = (shutil.copytree(whole, tmp_path / name) for name in ("first", "second"))
    shutil.rmtree(first / "runs/a")
    shutil.rmtree(second / "runs/base/seed-1")
    assert str(write_report(first, second, out=tmp_path / "merged")) == str(write_report(whole))
    shutil.copytree(whole / "runs/a/seed-0", whole / "runs/a/seed-1")
    with pytest.raises(UserError, match="holds the run of seed 0"):
        write_report(whole)
    shutil.copytree(whole / "runs/base/seed-1", whole / "runs/a/seed-1", dirs_exist_ok=True)
    with pytest.raises(UserError, match="not one row"):
        write_report(whole)


def test_names_and_sentences_stay_text(tmp_path):
    folder = write_sweep(
        tmp_path / "sweep", {"base": [2.0, 2.1]} | {n: [3.0] for n in [*HOSTILE, r"$\x$"]}
    )
    write_examples(folder / "runs/base/seed-0/dev.json", [("<script>a", "<script>b")])
    (folder / "runs/base/seed-0/dev.output.txt").write_text("<script>c\n")
    write_report(folder)
    assert len(list(folder.glob("runs/*/seed-0"))) == 7
    page = (folder / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;c" in page
    assert [line["row"] for line in table(folder / "results.csv")][2:5] == [
        HOSTILE[0],
        "'=1+1",
        HOSTILE[2],
    ]
    assert r"\_\[x]\|\*y\*" in (folder / "report.md").read_text("utf-8")
    assert r"a\_b 100\% \$x\$ \& \#1" in (folder / "table.tex").read_text("utf-8")
    if shutil.which("pdflatex"):
        preamble = r"\documentclass{article}\usepackage{amssymb,booktabs,graphicx}"
        (folder / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True
        )
        assert done.returncode == 0, done.stdout.decode()
