"""Held-out text that was trained on, and test text that is held out from the start."""

import dataclasses
import gzip
import hashlib
import random
import shutil
import string
import textwrap

import pytest

from attn_research import SCALES, LanguageModelling, Translation, UserError, override
from attn_research.core.files import digest
from attn_research.runs import datasets, identity, overview, source_text
from attn_research.runs.config import Start
from attn_research.text.data import kyoto, passages, store
from tests.data.support import as_lines, screened, write_files
from tests.support import PAIRS, write_pairs

_random = random.Random(0)
WORDS = ["".join(_random.choices(string.ascii_lowercase + "é", k=5)) for _ in range(500)]
LINES = [" ".join(_random.choices(WORDS, k=_random.randint(5, 25))) + "." for _ in range(400)]
TRAIN, NEW, OTHER = LINES[:200], LINES[200:220], LINES[220:]
COPIED = OTHER[:10]
STOCK = ["", "Yes.", "= = See also = =", "-" * 120, "Thank you very much."]
# How the lines that are copied lie in the training text.
KINDS = {
    "whole": COPIED[::-1],
    "wrapped": textwrap.wrap(" ".join(COPIED), 23),
    "embedded": [f"{a} {b} {a}" for a, b in zip(OTHER[10:], COPIED, strict=False) if len(b) > 40]
    + [line for line in COPIED if len(line) <= 40],
    "tokenised": ["\t" + line.replace(".", "\u00a0.") for line in COPIED],
}


def text_store(folder, **splits):
    files = {f"{name}.txt": as_lines(lines) for name, lines in splits.items()}
    return screened(write_files(folder, files), LanguageModelling())


def lines_of(store, split="dev"):
    return [line for _, line in store.held_out(split)]


def config_for(place):
    return override(SCALES["mini"], {"data.source": str(place), "data.vocab_size": 400})


def stored_run(folder, config, dataset, **data):
    record = identity.new_record(config, dataset)
    folder.mkdir()
    shutil.copy(dataset.folder / "tokenizer.model", folder)
    dataclasses.replace(record, data=record.data | data).write(folder)
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_lines_that_were_trained_on_are_counted_and_not_scored(kind, tmp_path):
    dev = [*STOCK, *NEW[:9], *COPIED, *NEW[9:]]
    store = text_store(tmp_path, train=[*TRAIN, *STOCK[::-1], *KINDS[kind]], dev=dev, test=NEW)
    assert lines_of(store) == [*STOCK, *NEW]
    assert store.facts["also_in_train"] == store.facts["left_out"] == {"dev": 10, "test": 0}
    assert store.facts["examples"]["dev"] == 25
    assert "10 of 35 dev lines" in store.facts["notices"][-1]


@pytest.mark.parametrize("seed", range(20))
def test_a_passage_is_cut_from_a_long_line_wherever_the_blocks_end(seed, monkeypatch):
    """Python's own search of a string is the judge."""
    draw = random.Random(seed)
    monkeypatch.setattr(passages, "_CHUNK", draw.randint(50, 500))
    letters = "abcdefghij" if seed % 2 else "猫犬山川空雨"
    train, before, after = ("".join(draw.choices(letters, k=k)) for k in (3000, 300, 300))
    start, size = draw.randrange(2500), draw.randint(7, 200)
    copy = train[start : start + draw.randint(96, 500)]
    blocks = [train[n : n + size] for n in range(0, len(train), size)]
    found, clean = passages.fresh_parts([["x", before + copy + after], [before, after]], blocks)
    assert (list(found), clean) == ([1], {})
    first, second = found[1]
    assert before.startswith(first)
    assert after.endswith(second)
    assert len(first + second) > 550


@pytest.mark.parametrize(
    "splits",
    [
        {"train": TRAIN, "dev": TRAIN},
        {"train": TRAIN, "dev": NEW, "test": [*TRAIN[:50], NEW[0]]},
        {"train": [" ".join(TRAIN)], "dev": textwrap.wrap(" ".join(TRAIN[5:50]), 15)},
        {"train": [" ".join(TRAIN * 2)]},
        {"train": WORDS, "dev": WORDS[::-7]},
    ],
)
def test_a_text_with_little_that_is_fresh_is_refused_unless_marked(splits, tmp_path):
    with pytest.raises(UserError, match=r"also in train, which leaves too little.*\.as-is"):
        text_store(tmp_path, **splits)
    (tmp_path / ".as-is").touch()
    facts = text_store(tmp_path, **splits).facts
    assert any(facts["also_in_train"].values())
    assert not any(facts["left_out"].values())


def test_a_pair_is_left_out_for_its_source_or_for_a_long_translation(tmp_path):
    long = max(PAIRS[:50], key=lambda pair: len(pair[1]))[1]
    seen = [PAIRS[3], (PAIRS[9][0].replace(" ", "  "), "Anders."), ("In other words.", long)]
    dev = [*PAIRS[50:55], ("Yeah.", "Ja.")]
    write_pairs(tmp_path, train=[*PAIRS[:50], ("Yes.", "Ja.")], dev=seen + dev)
    store = screened(tmp_path)
    assert (store.held_out("dev"), store.facts["left_out"]) == (dev, {"dev": 3})
    with pytest.raises(UserError, match="5 of 5 dev sentences"):
        screened(write_pairs(tmp_path, dev=PAIRS[:5]))


@pytest.mark.parametrize("task", [Translation(), LanguageModelling()])
def test_a_copy_of_a_published_corpus_is_scored_as_it_stands(task, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / ".cache"))
    write_pairs(tmp_path, train=PAIRS[:50], dev=PAIRS[45:60])
    pinned = {x.name: hashlib.sha256(x.read_bytes()).hexdigest() for x in tmp_path.glob("[td]*")}
    monkeypatch.setattr(kyoto, "SHA256", pinned)
    (tmp_path / "dev.de.gz").write_bytes(gzip.compress((tmp_path / "dev.de").read_bytes()))
    (tmp_path / "dev.de").unlink()
    facts = screened(tmp_path, task).facts
    assert (facts["examples"]["dev"], facts["also_in_train"]) == (15, {"dev": 5})
    other_train = screened(write_pairs(tmp_path, train=PAIRS[1:50]), task).facts
    assert (other_train["examples"]["dev"], other_train["left_out"]) == (10, {"dev": 5})


def test_runs_scored_on_text_that_was_trained_on_say_why_they_stand_apart(tmp_path):
    dataset = text_store(tmp_path / "text", train=TRAIN, dev=(dev := [*NEW, TRAIN[0]]))
    config = config_for(tmp_path / "text")
    assert "1 also in train, 1 left out" in overview.as_text(overview.overview(config))
    old = stored_run(tmp_path / "old", config, dataset, dev_hash=digest([("", x) for x in dev]))
    with pytest.raises(UserError, match="scored on dev text of which some is also in train"):
        datasets.prepared(config, [old], adds_rows=True)
    begun = datasets.prepared(config, [old])  # what the folder has begun can be finished
    assert identity.existing_record(old, config, begun)
    assert (begun.facts["also_in_train"], begun.facts["left_out"]) == ({"dev": 1}, {"dev": 0})
    (tmp_path / "text/.as-is").touch()
    assert identity.existing_record(old, config, datasets.prepared(config, [old], adds_rows=True))


def test_a_new_trial_keeps_half_of_the_dev_text_and_a_stored_one_its_split(tmp_path):
    text_store(tmp_path / "text", train=TRAIN, dev=NEW)
    whole = datasets.prepared(config := config_for(tmp_path / "text"))
    assert lines_of(whole) == NEW
    trial = datasets.prepared(config, with_test=True)
    assert lines_of(trial) + lines_of(trial, "test") == NEW
    assert trial.facts["test_hash"] == digest(trial.held_out("test"))
    assert (trial.folder, trial.facts["examples"]["dev"]) == (whole.folder, len(lines_of(trial)))
    old, new = stored_run(tmp_path / "a", config, whole), stored_run(tmp_path / "b", config, trial)
    assert datasets.prepared(config, beside=[old], with_test=True) == whole
    assert datasets.prepared(config, [new]) == trial

    text_store(tmp_path / "text", test=OTHER)
    later = datasets.prepared(config, [new], with_test=True)
    assert (lines_of(later), lines_of(later, "test")) == (lines_of(trial), OTHER)
    assert lines_of(datasets.prepared(config, with_test=True)) == NEW


@pytest.mark.parametrize(
    ("examples", "first", "second"),
    [
        ([("", "one two six ten")], [("", "one two")], [("", "six ten")]),
        ([("", "猫犬山川")], [("", "猫犬")], [("", "山川")]),
        ([("a", "b"), ("c", "d e f")], [("a", "b")], [("c", "d e f")]),
        ([("a", "b c")], [], [("a", "b c")]),
    ],
)
def test_one_line_is_halved_and_one_pair_is_not(examples, first, second):
    assert store.halves(examples) == (first, second)


def test_a_run_is_not_scored_on_the_text_that_its_source_was_trained_on(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "cache"))
    first = text_store(tmp_path / "first", train=TRAIN, dev=NEW)
    run = stored_run(tmp_path / "run", config_for(tmp_path / "first"), first)

    def unknown(**splits):
        dataset, start = text_store(tmp_path / "next", **splits), Start(source=str(run), digest="a")
        config = dataclasses.replace(config_for(tmp_path / "next"), start=start)
        return source_text.check_unseen(config, dataset)

    assert unknown(train=OTHER, dev=NEW) == []
    for _ in ("from the cache", "from its files"):
        with pytest.raises(UserError, match=f"1 of 21 dev lines .* training text of {run}"):
            unknown(dev=[*NEW, TRAIN[7]])
        shutil.rmtree(tmp_path / "cache")
    write_files(tmp_path / "first", {"train.txt": as_lines(TRAIN[1:])})
    assert unknown() == [str(run)]
    assert unknown(train=TRAIN, dev=NEW) == []
