"""Reports from records that were written here, with figures that are known."""

import csv
import math
import shutil
import subprocess

import numpy as np
import pytest

from attn_research import SCALES, RunConfig, UserError, override, write_report
from attn_research.data.store import write_examples
from attn_research.report import claims
from attn_research.report.folder import Outline, run_folder
from attn_research.report.table import _HOW_IT_RAN
from attn_research.runs.identity import row_fingerprint
from attn_research.runs.record import Record
from attn_research.specs import to_json
from attn_research.specs.serialise import operational_paths

HOSTILE = ["<script>alert(1)</script>", "=1+1", "a_b 100% $x$ & #1", "../..", "_[x]|*y*"]


def write_sweep(folder, rows, claimed=(), tokenizers=None, published=None):
    """`rows` maps a name to each seed's loss a token; None is a run that diverged."""
    for number, (row, losses) in enumerate(rows.items()):
        for seed, loss in enumerate(losses):
            config = override(SCALES["demo"], {"model.d_ff": 128 + number, "seed": seed})
            data = {"name": "the synthetic corpus", "examples": {"dev": 30}, "train_hash": "a"}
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
            Record(**identity, data=data, params=1234, position_params=0, **results).write(path)
    Outline(
        title="Title",
        scale="demo",
        baseline="base",
        rows={row: (published or {}).get(row, {"BLEU": 25.8}) for row in rows},
        published_on="WMT14",
        claims=[{"text": str(expects), "expects": expects} for expects in claimed],
    ).write(folder)
    return folder


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_figures_verdicts_and_claims(tmp_path):
    rows = {"base": [2.0, 2.01, 1.99] * 2, "up": [1.0], "down": [3.0, 3.0], "tie": [2.0] * 6}
    claimed = [
        {"up": "better", "down": "worse"},
        {"up": {"ppl": "worse"}},
        {"tie": "same"},
        {"tie": "better"},
        {"down": "same"},
        {"broken": "worse"},
    ]
    report = write_report(write_sweep(tmp_path, rows | {"broken": [None]}, claimed))
    outcomes = [outcome for _, outcome in claims.judge(report)]
    assert outcomes == ["agrees", "disagrees", "agrees", "unclear", "disagrees", "unclear"]
    found = {(line["row"], line["metric"]): line for line in table(tmp_path / "differences.csv")}
    assert float(found["up", "ppl"]["difference"]) == pytest.approx(100 * np.expm1(-1))
    assert float(found["down", "bleu"]["difference"]) == pytest.approx(-10)
    verdicts = [found[row, m]["verdict"] for row in ("up", "down", "tie") for m in ("ppl", "bleu")]
    assert verdicts == ["better"] * 2 + ["worse"] * 2 + ["no clear difference"] * 2
    assert len(table(tmp_path / "results.csv")) == 16
    texts = [(tmp_path / n).read_text("utf-8") for n in ("report.html", "report.md", "table.tex")]
    for text in (" ".join(each.split()) for each in (*texts, str(report))):
        for phrase in ("synthetic", "not levels", "cooldown is not in the paper", "1 diverged"):
            assert phrase in text
        assert "1†" in text or r"1$^\dagger$" in text
    assert "synthetic" in (tmp_path / "differences.svg").read_text("utf-8")
    assert "http" not in texts[0]


def test_rank_correlation_is_over_the_rows_that_can_be_compared(tmp_path):
    rows = {"base": [1.0, 3.0], "a": [2.1], "b": [2.2], "c": [2.3], "d": [2.4], "apart": [2.5]}
    theirs = {"base": 2, "a": 1, "b": 3, "c": 40, "d": 50, "apart": 60, "broken": 0}
    published = {row: {"PPL": x, "BLEU": x} for row, x in theirs.items()}
    folder = write_sweep(tmp_path, rows | {"broken": [None]}, (), {"apart": "z"}, published)
    # Two neighbours are swapped, so Σd² = 2 in 1 − 6 Σd² / (n³ − n). BLEU falls as the loss rises.
    expected = "+0.90 in PPL (5 rows) and −0.94 in BLEU (6 rows)"
    assert expected in " ".join(str(write_report(folder)).split())
    for row in ("d", "apart"):
        shutil.rmtree(folder / "runs" / row)
    assert "Spearman" not in str(write_report(folder))


def test_without_a_second_seed_there_is_no_verdict(tmp_path):
    text = str(write_report(write_sweep(tmp_path, {"base": [2.0], "far": [5.0]})))
    assert "Seed noise is unknown" in text
    assert "worse" not in text


def test_perplexities_over_different_tokens_are_not_compared(tmp_path):
    folder = write_sweep(tmp_path, {"base": [2.0, 2.1], "other": [1.0]}, tokenizers={"other": "z"})
    report = write_report(folder)
    assert list(report.rows[1].differences) == ["bleu"]
    assert "not compared in PPL" in str(report)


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


def test_the_table_hides_just_the_seed_and_the_fields_that_change_no_result():
    assert set(_HOW_IT_RAN) == {"seed", *operational_paths(RunConfig())}


def test_a_row_with_no_score_does_not_pass_for_a_second_data_set(tmp_path):
    write_report(write_sweep(tmp_path, {"base": [2.0], "unstable": [None]}))
    named = "Measured on the synthetic corpus en-de (dev set of 30 lines), at demo scale."
    assert named in (tmp_path / "report.md").read_text("utf-8")
