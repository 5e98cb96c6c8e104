"""Runs that start from another run's weights, or from a pretrained model's."""

import json
import shutil
import signal

import numpy as np
import pytest

from attn_research import (
    SCALES,
    LanguageModelling,
    Parsing,
    Sweep,
    UserError,
    load_run,
    override,
    run_sweep,
    start_from,
    train,
)
from attn_research.cli import experiments
from attn_research.cli.arguments import parser
from attn_research.parts import QKNorm
from attn_research.runs import datasets, identity, start
from attn_research.runs.train import Assignment, train_together
from attn_research.sweeps.folder import SweepFolder
from attn_research.sweeps.selection import Selection, Trial
from attn_research.training import checkpoint, dispatch
from attn_research.training.compile import Batches
from attn_research.training.mesh import Layout
from tests.support import PAIRS, assert_close, logged, record_of, table, weights_of, write_pairs


@pytest.fixture(scope="module")
def started(config, run):
    return override(config, start_from(run))


def facts(folder):
    return json.loads((folder / "start.json").read_text())


def command_config(*words):
    return experiments._one_config(parser().parse_args(["train", "--out", "x", *map(str, words)]))


@pytest.mark.gpu
def test_a_run_goes_on_from_its_source_alone_in_a_lane_and_after_a_stop(
    config, started, run, tmp_path, monkeypatch
):
    record, before = train(started, out=tmp_path / "alone", mesh="data=1"), record_of(run)
    found = facts(tmp_path / "alone")
    assert found["dev_loss"] == pytest.approx(before["metrics"]["dev_loss"], rel=1e-5)
    assert record.metrics["dev_loss"] < found["dev_loss"]
    assert (found["new"], found["skipped"], found["changed"]) == ({}, {}, {})
    assert sum(map(np.prod, found["taken"].values())) == before["params"]

    monkeypatch.setattr(dispatch, "steps_at_once", lambda *_: 2)
    lanes = {
        "started": started,
        "plain": config,
        "skipped": override(started, {"start.skip": "*"}),
        "extended": override(config, start_from(run, extend=True)),
    }

    def together(on_progress):
        requests = [Assignment(each, tmp_path / name, on_progress) for name, each in lanes.items()]
        train_together(requests, datasets.prepared(config), Layout.of("data=1"), 4)

    with pytest.raises(KeyboardInterrupt):
        together(lambda now: now.step == 3 and signal.raise_signal(signal.SIGTERM))
    together(lambda now: None)
    assert_close(logged(tmp_path / "started", "loss"), logged(tmp_path / "alone", "loss"), 1e-4)
    for name in ("plain", "skipped"):
        assert_close(logged(tmp_path / name, "loss"), logged(run, "loss"), 1e-4)
    assert facts(tmp_path / "extended")["dev_loss"] == pytest.approx(found["dev_loss"])
    assert logged(tmp_path / "extended", "tokens") != logged(tmp_path / "started", "tokens")


def test_an_extension_reads_the_batches_that_a_longer_run_would_have(config, run):
    extended = command_config("--extend", run, "--set", "train.steps=5")
    assert extended == override(config, {"start": extended.start, "train.steps": 5})
    feed = config.task.feed(datasets.prepared(config), config.model, config.data, config.seed)
    longer = Batches(feed.feed(config.train.batch_tokens), Layout.of("data=1"), microbatches=4)
    workload = extended.task.workload(extended, datasets.prepared(extended), longer.layout)
    later = longer.of(workload.feed)
    assert_close(later.on_host(1), longer.on_host(config.train.steps + 1), 0)


def test_the_source_counts_by_its_weights_and_not_by_its_place(config, started, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    moved = override(config, start_from(copy))
    assert identity.row_fingerprint(moved) == identity.row_fingerprint(started)
    assert identity.row_fingerprint(started) != identity.row_fingerprint(config)
    (folder := tmp_path / "begun").mkdir()
    identity.new_record(started, datasets.prepared(started)).write(folder)
    assert identity.existing_record(folder, moved, None) is not None

    params = weights_of(copy)
    params["embedding"] = params["embedding"] + np.float32(1e-3)
    checkpoint.save(copy / "weights", {"params": params}, {})
    with pytest.raises(UserError, match="no longer holds the weights"):
        start.first_params(moved, params)
    with pytest.raises(UserError, match="it started from other weights"):
        train(override(config, start_from(copy)), out=folder, mesh="data=1")
    with pytest.raises(UserError, match="is running; start from a finished run"):
        start_from(folder)
    with pytest.raises(UserError, match="does not exist; did you mean .*copy"):
        start_from(tmp_path / "copi")


def test_other_text_is_read_with_the_vocabulary_of_the_source(config, started, run, tmp_path):
    other = {"data.source": str(write_pairs(tmp_path, train=PAIRS[100:160], dev=PAIRS[160:165]))}
    own, kept = (datasets.prepared(override(each, other)) for each in (config, started))
    assert own.tokenizer.model != kept.tokenizer.model == (run / "tokenizer.model").read_bytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.d_ff": 24}, r"is \(16,\) in .* and \(24,\) here.*blocks_\*/feed_forward/hidden"),
        ({"model.biases": False}, "no place for some weights .*/bias"),
        ({"data.vocab_size": 500}, "data.vocab_size is 500, but .* it is 400"),
        ({"data.unit": "character"}, "data.unit is character"),
        ({"start.skip": "embeding"}, "embeding, which matches no weight"),
        ({"task": Parsing()}, "only start from a parser"),
    ],
)
def test_a_row_that_does_not_fit_is_refused_before_any_trains(started, changes, message, tmp_path):
    with pytest.raises(UserError, match=f"row odd: .*{message}"):
        run_sweep(Sweep(rows={"odd": changes}, base=started), out=tmp_path, workers=0)
    assert not list(tmp_path.rglob("record.json"))


def test_matching_resizes_only_what_is_not_taken(started, tmp_path, caplog):
    anew = {"model.gated": True, "start.skip": "*/feed_forward/*"}
    sweep = Sweep(rows={"kept": {"model.gated": True}, "anew": anew}, base=started)
    folder = SweepFolder(Selection(sweep, trial=Trial(match="params")), tmp_path, 1.0, {})
    folder.prepare()
    assert folder.configs["anew"].model.d_ff < folder.configs["kept"].model.d_ff == 16
    assert "row kept is not matched" in caplog.text
    kept, anew = (start.transfer(folder.configs[row]) for row in ("kept", "anew"))
    assert {path.split("/")[-2] for path in kept.new} == {"gate"}
    assert anew.new.keys() == kept.new.keys() | anew.skipped.keys()
    assert "model.feed_forward.gated was False and is True" in str(kept)


def test_the_command_makes_a_rows_changes_on_top_of_the_source(config, run):
    found = command_config("--sweep", "modern", "--row", "qk-norm", "--start", run)
    assert found.model == override(config.model, {"attention": QKNorm()})
    with pytest.raises(UserError, match="--start or --extend, not both"):
        command_config("--start", run, "--extend", run)


@pytest.mark.slow
def test_a_sweep_starts_from_the_loss_that_transformers_gives(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    import tokenizers

    (text := tmp_path / "text").mkdir()
    for split, pairs in (("train", PAIRS[:60]), ("dev", PAIRS[60:67])):
        (text / f"{split}.txt").write_text("".join(f"{line}\n" for _, line in pairs), "utf-8")
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 16, "vocab_size": 330}
    settings = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.7
    )
    theirs = transformers.GPT2LMHeadModel(settings).eval()
    theirs.save_pretrained(source := tmp_path / "gpt2")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train([str(text / "train.txt")], 320, show_progress=False, special_tokens=["<end>"])
    tokenizer.save(str(source / "tokenizer.json"))

    changes = start_from(source) | {"data.source": str(text), "data.pair": "en-de"}
    with pytest.raises(UserError, match="goes on as a language model"):
        train(override(SCALES["demo"], changes), out=tmp_path / "no")
    changes |= {"task": LanguageModelling(16), "train.steps": 2, "train.batch_tokens": 32}
    sweep = Sweep(rows={"qk": {"model.attention": QKNorm()}}, base=SCALES["mini"])
    run_sweep(sweep, out=tmp_path / "out", settings=changes, seeds=1, workers=0, mesh="data=1")

    ids = torch.tensor([tokenizer.encode("\n" + (text / "dev.txt").read_text("utf-8")).ids])
    total = sum(
        torch.nn.functional.cross_entropy(theirs(x[:, :-1]).logits[0], x[0, 1:], reduction="sum")
        for x in (ids[:, n : n + 17] for n in range(0, ids.shape[1] - 1, 16))
    )
    base, row = (tmp_path / f"out/runs/{name}/seed-0" for name in ("base", "qk"))
    assert facts(base)["dev_loss"] == pytest.approx(total.item() / (ids.shape[1] - 1), rel=1e-5)
    assert facts(row)["taken"] == facts(base)["taken"]
    assert {path.split("/")[-1] for path in facts(row)["new"]} == {"query_scale", "key_scale"}
    assert [line["status"] for line in table(tmp_path / "out/results.csv")] == ["done"] * 2

    shutil.rmtree(source)
    vocabulary = load_run(row, mesh="data=1").vocabulary
    [written] = vocabulary.encode(["Der Hund\nschläft <end>"])
    assert written == tokenizer.encode("Der Hund\nschläft <end>").ids
    assert vocabulary.decode(written) == "Der Hund\nschläft <end>"
    assert list(vocabulary.suppressed) == list(range(tokenizer.get_vocab_size(), 330))
