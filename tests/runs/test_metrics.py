"""Metrics and tasks of one's own, from a trained model to the report."""

import dataclasses
import math
import shutil
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.stats import t

from attn_research import (
    SCALES,
    Accuracy,
    Claim,
    GeneratedTask,
    LongContext,
    Metric,
    Sweep,
    UserError,
    evaluate_run,
    load_run,
    load_sweep,
    override,
    run_sweep,
    write_report,
)
from attn_research.layers import Learned
from attn_research.layers.tokens import Tokens
from attn_research.report import claims, condense, failure_plots
from attn_research.report.summary import read_report
from attn_research.runs.record import Record
from attn_research.sweeps import tuning
from attn_research.sweeps.comparison import selection_of
from attn_research.sweeps.executors import Local
from attn_research.sweeps.launch import launch
from attn_research.sweeps.selection import Selection, Trial
from attn_research.text.data.store import read_examples
from attn_research.text.tasks.batches import HeldOutBatches
from tests.support import ROOT, SMALL_LANGUAGE_MODEL, logged, table

CONTEXT = SMALL_LANGUAGE_MODEL["task.context"]


@dataclass(frozen=True)
class RootMeanSquare(Metric):
    """Its figure is no ratio of sums, so a report could not make it from the counts."""

    name = "rms_loss"
    higher_is_better = False
    tie = 0.01

    def counts(self, held_out):
        return [(loss**2, 1) for loss in held_out.loss]

    def figure(self, sums):
        return math.sqrt(sums[0] / sums[1])


@pytest.fixture(scope="module")
def sweep(corpus):
    metrics = (LongContext(3), Accuracy(), RootMeanSquare())
    settings = SMALL_LANGUAGE_MODEL | {"data.source": str(corpus), "metrics": metrics}
    rows = {"short": {"model.positions": Learned(2 * CONTEXT)}}
    claimed = [Claim("named", {"short": {"ppl_3x": "worse", "rms_loss": "same"}})]
    return Sweep(base=override(SCALES["mini"], settings), rows=rows, claims=claimed)


@pytest.fixture(scope="module")
def swept(sweep, tmp_path_factory):
    out = tmp_path_factory.mktemp("metrics")
    run_sweep(sweep, out=out, seeds=2, mesh="data=1", workers=0)
    return out


def test_long_context_and_accuracy_are_those_of_plain_passes_over_the_text(swept):
    folder = swept / "runs/base/seed-0"
    model = load_run(folder, variants=[RootMeanSquare], mesh="data=1")
    [ids] = model.vocabulary.encode([f"\n{''.join(f'{x}{chr(10)}' for _, x in dev(folder))}"])
    forward = jax.jit(model.model.apply)

    def log_probs(start, length):
        window = ids[start : start + length + 1]
        logits = forward({"params": model.params}, Tokens.padded([window[:-1]], 3 * CONTEXT))
        found = np.asarray(jax.nn.log_softmax(logits))[0, : len(window) - 1]
        return found[range(len(found)), window[1:]], found.argmax(-1) == window[1:]

    starts = range(0, len(ids) - 1 - CONTEXT, 2 * CONTEXT)
    beyond = np.concatenate([log_probs(start, 3 * CONTEXT)[0][CONTEXT:] for start in starts])
    right = np.concatenate([log_probs(x, CONTEXT)[1] for x in range(0, len(ids) - 1, CONTEXT)])
    assert len(starts) > 1
    assert len(beyond) + CONTEXT == len(right) == len(ids) - 1
    metrics = Record.read(folder).metrics
    assert metrics["dev_ppl_3x"] == pytest.approx(math.exp(-beyond.mean()), rel=1e-5)
    assert metrics["dev_accuracy"] == pytest.approx(100 * right.mean())
    assert right.any()
    again = evaluate_run(folder, variants=[RootMeanSquare], mesh="data=1")
    assert {name: again[name] for name in metrics} == pytest.approx(metrics)


def dev(folder):
    return read_examples(folder / "dev.json")


def test_a_users_metric_is_judged_from_the_records_alone(swept, tmp_path):
    for path in [swept / "sweep.json", *swept.glob("runs/*/*/record.json")]:
        (copy := tmp_path / path.relative_to(swept)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    report = write_report(tmp_path)
    squares = np.array(
        [[[x**2 for x, _ in r.sentences["ppl"]] for r in row.done] for row in report.rows]
    )
    windows = squares.shape[-1]
    paired = np.diff(np.sqrt(squares.mean(-1)), axis=0)[0]
    without = np.sqrt((squares.sum(-1, keepdims=True) - squares) / (windows - 1))
    # For two seeds, the covariance of their moves is what the seeds' variance does not hold.
    shared = np.cov(np.diff(without, axis=0)[0], ddof=0)[0, 1]
    sampling = math.sqrt((windows - 1) * max(0, shared))
    seeds = paired.std(ddof=1) / math.sqrt(2)
    margin = math.hypot(t.ppf(0.975, 1) * seeds, t.ppf(0.975, windows - 1) * sampling)
    lines = {line["metric"]: line for line in table(tmp_path / "differences.csv")}
    assert list(lines) == ["ppl", "accuracy", "rms_loss"]
    found = [float(lines["rms_loss"][key]) for key in ("low", "difference", "high")]
    assert found == pytest.approx(paired.mean() + np.array([-margin, 0, margin]), abs=1e-2)
    text = " ".join(str(report).split())
    assert "short cannot be scored in PPL at 3× context: it takes 48 positions" in text
    assert claims.judge(report) == [("named", "unclear")]


def test_test_scores_of_every_metric_can_be_added_afterwards(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    report = write_report(folder, split="test", variants=[RootMeanSquare])
    found = report.rows[1].differences["rms_loss"]
    means = [np.mean(row.values("test_rms_loss")) for row in report.rows]
    assert found.estimate == pytest.approx(means[1] - means[0])
    assert found.margin is not None


def test_a_run_that_diverged_is_plotted_to_its_last_step_beside_the_base(sweep, swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "sweep")
    wild = dataclasses.replace(sweep, rows={**sweep.rows, "wild": {"optimizer.peak_rate": 1e30}})
    launch(Selection(wild, rows=["wild"], seeds=1), folder, Local(0), mesh="data=1")
    report = read_report([folder])
    record = report.row("wild").record
    sound = min(report.baseline.done, key=lambda each: each.metrics["dev_loss"])
    panels = {axes.get_title(): axes for axes in failure_plots.diagnostics(report).axes}
    assert len(panels) == 5
    *_, ours, mark = panels["training loss"].lines
    assert list(ours.get_xdata()) == list(range(1, record.step + 1))
    assert list(mark.get_xdata()) == [record.step]
    first = logged(folder / "runs/wild/seed-0", "gradient_norm")[0][0]
    assert panels["gradient norm"].lines[1].get_ydata()[0] == pytest.approx(first, 1e-3)
    theirs = panels["gradient norm"].lines[0].get_ydata()
    assert len(theirs) > 0
    assert list(theirs) == sound.diagnostics["gradient_norm"][: len(theirs)]
    kept = [x for x in condense.condensed(report, tmp_path / "small").values() if x.diagnostics]
    assert [x.diagnostics for x in kept] == [sound.diagnostics, record.diagnostics]


def test_tuning_runs_leave_out_the_extra_metrics():
    config = override(SCALES["mini"], {"metrics": (LongContext(),)})
    assert tuning.tuning_run(config, ()) == tuning.tuning_run(SCALES["mini"], ())


def test_an_accelerator_scores_in_a_few_batches_of_one_size():
    def batch_rows(rows, vocab_size, shards=1):
        layout = SimpleNamespace(row_shards=shards, device=SimpleNamespace(platform="gpu"))
        model = SimpleNamespace(config=SCALES["mini"].model, vocab_size=vocab_size)
        batches = HeldOutBatches(None, rows, 64, rows)
        return batches._batch_rows(SimpleNamespace(layout=layout, model=model))

    assert batch_rows(2970, 2000) == 990
    assert batch_rows(3, 2000, shards=8) == 8
    assert batch_rows(2970, 37_000) * 64 * 37_000 * 4 <= 2**29  # bytes of logits


@pytest.mark.parametrize(
    ("scale", "metrics", "message"),
    [
        ("demo", (LongContext(),), "needs language modelling"),
        ("mini", (Accuracy(), Accuracy()), "accuracy, is that of another metric"),
        ("mini", (type("Mine", (RootMeanSquare,), {"name": "ppl"})(),), "that of another metric"),
        ("mini", (type("Mine", (RootMeanSquare,), {"name": "A b"})(),), "like exact_match"),
        ("mini", (type("Mine", (RootMeanSquare,), {"tie": 0})(),), "tie must be a number above 0"),
    ],
)
def test_a_mistaken_metric_is_refused_in_the_config(scale, metrics, message):
    with pytest.raises(UserError, match=message):
        override(SCALES[scale], {"metrics": metrics})


def test_a_claim_names_only_metrics_that_the_sweep_has():
    with pytest.raises(UserError, match="did you mean 'bleu'"):
        Sweep(rows={"a": {}}, claims=[Claim("text", {"a": {"blue": "worse"}})])


@pytest.mark.slow
def test_the_recall_probe_tells_a_model_that_can_look_back_from_one_that_cannot(tmp_path):
    settings = {"task.pairs": 1, "task.train_examples": 400, "task.held_out_examples": 40}
    settings |= {k: x for k, x in SMALL_LANGUAGE_MODEL.items() if k.startswith("model.")}
    settings |= {"train.steps": 150, "train.evaluate_every": 150, "model.pre_norm": True}
    settings |= {"optimizer.warmup_steps": 30, "optimizer.peak_rate": 0.015}
    base_of_its_own = f"{ROOT}/experiments/recall.py:base"
    changes, untuned = ["model.decoder_mask=Window(1)"], Trial(max_seeds=2)
    selection = selection_of(changes, base_of_its_own, settings, untuned, "")
    launch(selection, tmp_path, Local(0), mesh="data=1")
    report = write_report(tmp_path)
    base, blind = (np.mean(row.values("dev_exact_match")) for row in report.rows)
    assert blind < 30  # a guess is right one time in ten
    assert base > 90
    assert "exact_match" in report.rows[1].differences
    assert "Measured on text made by Recall" in str(report)


def test_a_generated_task_is_refused_other_data_and_chance_of_its_own():
    base = load_sweep("recall").base
    with pytest.raises(UserError, match="Recall makes its own text"):
        override(base, {"data.source": "kyoto"})

    @dataclass(frozen=True)
    class Unseeded(GeneratedTask):
        answer: object = "yes"

        def example(self, random):
            return str(np.random.default_rng().random()), self.answer

    task = Unseeded(train_examples=5, held_out_examples=5)
    with pytest.raises(UserError, match="other examples the second time"):
        task.corpus(base.data)
    with pytest.raises(UserError, match="both text and neither blank"):
        dataclasses.replace(task, answer=3).corpus(base.data)
