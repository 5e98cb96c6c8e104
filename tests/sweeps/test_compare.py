"""Trials with real training, and test scores after the fact."""

import math
import shutil

import jax
import pytest

from attn_research import (
    SCALES,
    Sweep,
    UserError,
    evaluate_run,
    override,
    run_sweep,
    train,
    write_report,
)
from attn_research.runs import datasets
from attn_research.text.data import vocabulary
from tests.support import (
    PAIRS,
    SMALL_LANGUAGE_MODEL,
    attn,
    flags,
    record_of,
    start,
    table,
    wait_until,
    write_pairs,
)

HERE = {"workers": 0, "mesh": "data=1"}
IDEA = """
import dataclasses
from attn_research.layers import Window

@dataclasses.dataclass(frozen=True)
class Near(Window):
    size: int = 2
"""


@pytest.fixture(scope="module")
def base(corpus):
    return override(SCALES["mini"], SMALL_LANGUAGE_MODEL | {"data.source": str(corpus)})


def test_a_new_rate_or_seed_compiles_nothing_and_bits_are_per_byte(base, tmp_path, caplog):
    first = train(base, out=tmp_path / "first", mesh="data=1")
    other = override(base, {"seed": 1, "optimizer.peak_rate": 0.01, "optimizer.final_rate": 0.001})
    with jax.log_compiles():
        train(other, out=tmp_path / "other", mesh="data=1")
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    nats = sum(loss for loss, _ in first.sentences["ppl"])
    size = len("".join(f"{line}\n" for _, line in PAIRS[60:67]).encode())
    assert first.metrics["dev_bits_per_byte"] == pytest.approx(nats / size / math.log(2))


def test_a_folder_keeps_its_tokenizer_when_a_release_would_learn_another(
    base, tmp_path, monkeypatch
):
    options = {"out": tmp_path / "old", "seeds": 1} | HERE
    old = run_sweep(Sweep(base=base, rows={}), **options).rows[0].record
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(vocabulary, "SAMPLE_EXAMPLES", 20)
    assert datasets.prepared(base).facts["tokenizer_hash"] != old.data["tokenizer_hash"]
    assert train(base, out=tmp_path / "old/runs/base/seed-0", mesh="data=1") == old
    more = run_sweep(Sweep(base=base, rows={}), **options | {"seeds": 2})
    assert [record.data for record in more.rows[0].done] == [old.data] * 2
    assert "the vocabulary is that of the runs in this folder" in " ".join(str(more).split())


def test_the_test_set_is_scored_later_and_no_score_outlives_its_text(base, corpus, tmp_path):
    text, out = shutil.copytree(corpus, tmp_path / "text"), tmp_path / "out"
    base = override(base, {"data.source": str(text)})
    sweep = Sweep(base=base, rows={"slow": {"optimizer.peak_rate": 0.001}}, seeds=3)
    run_sweep(sweep, out=out, **HERE)
    shutil.rmtree(out / "runs/slow/seed-2/weights")
    run, scored = out / "runs/base/seed-0", override(base, {"score_test": True})
    dev = record_of(run)["metrics"]

    assert "seed 2, has no test scores" in str(write_report(out, split="test"))
    first = evaluate_run(run, split="test", mesh="data=1")
    metrics = record_of(run)["metrics"]
    assert metrics.items() > dev.items()
    assert metrics["test_ppl"] == pytest.approx(first["test_ppl"])
    assert record_of(run)["data"]["test_hash"] == first["signatures"]["text"]
    lines, [line] = table(out / "results.csv"), table(out / "differences.csv")
    ratios = [float(lines[n + 3]["test_ppl"]) / float(lines[n]["test_ppl"]) for n in (0, 1)]
    assert float(line["difference"]) == pytest.approx(100 * (math.prod(ratios) ** 0.5 - 1), 1e-3)
    assert (line["split"], line["seeds"]) == ("test", "2")
    assert train(scored, out=tmp_path / "scored", mesh="data=1").metrics == pytest.approx(metrics)

    write_pairs(text, test=PAIRS[80:84])
    with pytest.raises(UserError, match="was scored on another test set"):
        train(scored, out=tmp_path / "scored", mesh="data=1")
    run_sweep(sweep, out=out, **HERE)
    assert record_of(run)["metrics"] == dev
    assert evaluate_run(run, split="test", mesh="data=1")["test_ppl"] != first["test_ppl"]


@pytest.mark.slow
def test_compare_takes_a_variant_from_a_file_to_a_verdict_across_a_kill(corpus, tmp_path):
    (tmp_path / "idea.py").write_text(IDEA)
    arguments = [
        "compare",
        "idea.py:Near",
        "--scale",
        "mini",
        "--data",
        corpus,
        "--max-seeds",
        3,
        *flags(SMALL_LANGUAGE_MODEL),
    ]
    out = tmp_path / "runs/compare-mini"
    launcher = start(*arguments, "--workers", 1, cwd=tmp_path)
    wait_until(lambda: len(list(out.glob("tuning/*/*/record.json"))) > 2, launcher)
    launcher.kill()
    assert "runs to train" in launcher.communicate()[1]
    early = [x for x in out.glob("tuning/*/*/record.json") if record_of(x.parent)["metrics"]]
    written = [path.stat().st_mtime_ns for path in early]

    done = attn(*arguments, cwd=tmp_path)
    assert written == [path.stat().st_mtime_ns for path in early] != []
    assert "peak rates of" in " ".join(done.stdout.split())
    [line] = table(out / "differences.csv")
    assert (line["row"], line["seeds"], bool(line["verdict"])) == ("idea.py:Near", "3", True)
    tuned = table(out / "tuning.csv")
    for row in ("base", "idea.py:Near"):
        own = [x for x in tuned if x["row"] == row]
        assert min(own, key=lambda x: float(x["dev_loss"] or "inf"))["chosen"] == "True"

    assert "--code FILE.py" in attn("report", out, "--split", "test", status=2).stderr
    (tmp_path / "idea.py").write_text(IDEA + "    def widest(self):\n        return 1\n")
    assert "has been edited" in attn(*arguments, cwd=tmp_path, status=2).stderr
