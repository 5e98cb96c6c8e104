import errno
import json
import math
import shutil
import signal

import jax
import numpy as np
import pytest

from attn_research import (
    LanguageModelling,
    Translation,
    UserError,
    evaluate_run,
    load_run,
    override,
    train,
)
from attn_research.layers import Learned, Rotary
from attn_research.layers.tokens import Tokens
from attn_research.runs import datasets
from attn_research.runs.train import Busy, claimed, train_prepared
from attn_research.text.data.tokenizer import BOS, EOS
from attn_research.text.tasks import batches
from attn_research.text.tasks.evaluate import Evaluator
from attn_research.training import checkpoint
from attn_research.training.mesh import Layout
from tests.support import PAIRS, assert_close, logged, record_of, weights_of, write_pairs

KEYS = ("step", "loss", "nll", "tokens", "dev_loss")


def stop_early(config, folder, mesh="data=1", step=2):
    signals = [signal.SIGTERM]

    def on_progress(now):
        if now.step >= step and signals:
            signal.raise_signal(signals.pop())

    with pytest.raises(KeyboardInterrupt, match="and saved"):
        train_prepared(config, datasets.prepared(config), folder, Layout.of(mesh), on_progress)
    assert checkpoint.newest_whole(folder / "checkpoints") == record_of(folder)["step"]
    return record_of(folder)["step"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.gpu
def test_a_stopped_run_continues_to_the_same_bits_and_logs_nothing_twice(config, run, tmp_path):
    # An accelerator takes several steps at a dispatch.
    assert stop_early(config, tmp_path) == (4 if jax.default_backend() == "cpu" else 6)
    assert stop_early(config, tmp_path, step=7) == 9
    assert record_of(tmp_path)["status"] == "interrupted"
    shutil.rmtree(tmp_path / "checkpoints/9/arrays")
    train(config, out=tmp_path, mesh="data=1")
    assert_close(weights_of(tmp_path), weights_of(run), 0)
    assert logged(tmp_path, *KEYS) == logged(run, *KEYS)
    assert [step for (step,) in logged(run, "step")] == [3, 6, 9, 12]
    assert record_of(tmp_path)["metrics"] == record_of(run)["metrics"]
    assert len(list((tmp_path / "tensorboard").glob("events.*"))) == 1
    seen = sum(tokens for (tokens,) in logged(run, "tokens"))
    assert seen > datasets.prepared(config).side("target").lengths.sum()


@pytest.mark.slow
@pytest.mark.parametrize("meshes", [("fsdp=4", "tensor=2"), ("pmap", "pmap")])
def test_saved_on_one_mesh_resumed_on_another_and_used_on_one_device(config, run, tmp_path, meshes):
    stop_early(config, tmp_path, meshes[0])
    train(config, out=tmp_path, mesh=meshes[1])
    assert logged(tmp_path, "tokens") == logged(run, "tokens")
    tolerance = 0.05 if "pmap" in meshes else 1e-4  # pmap draws other dropout masks
    assert_close(logged(tmp_path, "loss"), logged(run, "loss"), tolerance)
    found = evaluate_run(tmp_path, mesh="data=1")["dev_loss"]
    assert found == pytest.approx(record_of(run)["metrics"]["dev_loss"], rel=tolerance)


def test_a_failed_save_fails_the_run_and_keeps_the_earlier_checkpoints(
    config, run, tmp_path, monkeypatch
):
    stop_early(config, tmp_path, step=3)
    before = contents(tmp_path / "checkpoints")

    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "write_json", full)
        with pytest.raises(OSError, match="No space"):
            train(config, out=tmp_path, mesh="data=1")
    assert record_of(tmp_path)["status"] == "failed"
    assert before.items() <= contents(tmp_path / "checkpoints").items()
    train(config, out=tmp_path, mesh="data=1")
    assert_close(weights_of(tmp_path), weights_of(run), 0)


@pytest.mark.slow
def test_the_options_for_accelerators_work_together(config, tmp_path):
    changes = {
        "model.decoder_only": True,
        "train.precision": "bfloat16",
        "train.remat": True,
        "train.microbatches": 2,
        "train.scheduled_sampling": 0.3,
        "train.average_last": 3,
        "train.profile": True,
        "score_test": True,
    }
    record = train(override(config, changes), out=tmp_path, mesh="data=2")
    [environment], (*_, before), (*_, after) = record.environments, *record.curve
    assert (environment["precision"], environment["microbatches"]) == ("bfloat16", 2)
    assert after < record.metrics["dev_loss"] < before  # the average lags the last step
    assert "test_bleu" in record.metrics
    assert list(tmp_path.glob("tensorboard/**/*.xplane.pb"))


def test_a_diverged_run_keeps_its_good_checkpoints(config, tmp_path):
    changes = {"optimizer.peak_rate": 1e30, "train.checkpoint_every": 1}
    record = train(override(config, changes), out=tmp_path, mesh="data=1")
    assert (record.status, record.metrics) == ("diverged", {})
    assert record.error == "the loss is not finite at step 2"
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(weights_of(tmp_path)))


@pytest.mark.gpu
def test_perplexity_counts_each_pair_once_at_any_batch_size(run, monkeypatch):
    model, record = load_run(run, mesh="data=1"), record_of(run)
    forward, expected = jax.jit(model.model.apply), []
    for pair in PAIRS[60:67]:
        source, target = model.vocabulary.encode(pair)
        inputs = Tokens.padded([[BOS, *target]], 64), Tokens.padded([[*source, EOS]], 64)
        log_probs = np.asarray(jax.nn.log_softmax(forward({"params": model.params}, *inputs)))[0]
        labels = [*target, EOS]
        expected.append([-log_probs[range(len(labels)), labels].sum(), len(labels)])
    np.testing.assert_allclose(record["sentences"]["ppl"], expected, rtol=1e-5)
    total, tokens = np.sum(expected, axis=0)
    assert record["metrics"]["dev_ppl"] == pytest.approx(math.exp(total / tokens), rel=1e-5)

    scored = Translation().scored(PAIRS[60:67], model.vocabulary, model.model.config)
    assert scored.row_count % 2
    monkeypatch.setattr(batches, "_CPU_TOKENS", 2 * scored.row_length)
    np.testing.assert_allclose(scored.losses(model), expected, rtol=1e-5)


def test_held_out_sources_are_translated_whole(config, run):
    model, short = load_run(run, mesh="data=1"), override(config, {"decode.max_source_length": 2})
    evaluator = Evaluator(short, model.vocabulary, model.layout)
    scores = evaluator.evaluate(model.params, PAIRS[60:67], "dev")
    assert scores.outputs == (run / "dev.output.txt").read_text("utf-8").splitlines()


def test_another_config_data_or_tokenizer_is_refused_and_nothing_changes(config, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    other = write_pairs(tmp_path / "other", train=PAIRS[1:60], dev=PAIRS[60:67])
    before = contents(folder)
    for changes, message in [
        ({"model.dropout": 0.2}, "model.dropout was 0.1 and is now 0.2"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"data.source": str(other)}, "the training text differs; the tokenizer differs"),
    ]:
        with pytest.raises(UserError, match=message):
            train(override(config, changes), out=folder)
    assert train(override(config, {"train.checkpoint_every": 7}), out=folder).status == "done"
    assert contents(folder) == before
    with pytest.raises(UserError, match="holds other files"):
        train(config, out=other)
    shutil.copy(
        datasets.prepared(override(config, {"data.source": str(other)})).folder / "tokenizer.model",
        folder,
    )
    with pytest.raises(UserError, match="not the tokenizer"):
        load_run(folder)


def test_a_run_is_not_trained_twice_at_once(config, tmp_path):
    with claimed(tmp_path), pytest.raises(Busy):
        train(config, out=tmp_path)


def test_a_moved_read_only_run_works_without_its_corpus_or_cache(run, tmp_path, monkeypatch):
    folder = shutil.copytree(run, tmp_path / "moved here")
    record = record_of(folder)
    record["config"]["data"]["source"] = str(tmp_path / "gone")
    (folder / "record.json").write_text(json.dumps(record))
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "empty"))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    before = contents(folder)
    outputs = load_run(folder, mesh="data=1").translate([source for source, _ in PAIRS[60:67]])
    assert outputs == (run / "dev.output.txt").read_bytes().decode().split("\n")[:-1]
    assert evaluate_run(folder, mesh="data=1").items() >= record["metrics"].items()
    assert contents(folder) == before


def test_a_strangers_record_imports_nothing(run, tmp_path, monkeypatch):
    folder = shutil.copytree(run, tmp_path / "run")
    (folder / "Trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(folder)
    record = record_of(folder)
    for positions, message in [
        ({"@type": "Trap", "@code": "0"}, "--code FILE.py"),
        ({"@type": "Trap.Trap"}, "unknown value of model.positions"),
    ]:
        record["config"]["model"]["positions"] = positions
        (folder / "record.json").write_text(json.dumps(record))
        with pytest.raises(UserError, match=message):
            load_run(folder)


def test_what_cannot_work_is_refused_before_training(config, tmp_path):
    with pytest.raises(UserError, match="model.positions has 5"):
        train(override(config, {"model.positions": Learned(5)}), out=tmp_path / "a")
    with pytest.raises(UserError, match="needs 16 devices"):
        train(config, out=tmp_path / "b", mesh="data=16")
    with pytest.raises(UserError, match=r"GiB or more on each device.*--mesh fsdp"):
        train(override(config, {"model.d_ff": 2**30}), out=tmp_path / "c", mesh="data=1")


def test_a_language_model_learns_its_text_and_scores_every_character(config, tmp_path):
    text = "to be, or not to be\n\nthat is it\n" * 100
    (tmp_path / "play.txt").write_text(text)
    (tmp_path / ".as-is").touch()
    changes = {
        "task": LanguageModelling(context=16),
        "model.decoder_only": True,
        "model.d_model": 32,
        "model.d_ff": 64,
        "model.d_k": 16,
        "model.d_v": 16,
        "model.positions": Rotary(),
        "model.dropout": 0.0,
        "data.unit": "character",
        "data.source": str(tmp_path / "play.txt"),
        "optimizer.peak_rate": 0.01,
        "train.steps": 250,
        "train.checkpoint_every": 250,
        "train.evaluate_every": 250,
    }
    record = train(override(config, changes), out=tmp_path / "run", mesh="data=1")
    assert sum(tokens for _, tokens in record.sentences["ppl"]) == len(text) // 10
    assert record.metrics["dev_loss"] < 0.5
    model = load_run(tmp_path / "run", mesh="data=1")
    assert model.generate(["is it\nto be, o"], max_tokens=5) == ["r not"]
