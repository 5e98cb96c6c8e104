import csv
import gzip
import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attn_research import LanguageModelling, UserError
from attn_research.text.data import synthetic
from attn_research.text.data.tokenizer import Tokenizer
from tests.data.support import (
    as_csv,
    as_lines,
    as_tsv,
    prepared,
    read,
    screened,
    training_pairs,
    write_files,
)
from tests.support import PAIRS, write_pairs

AWKWARD = [*PAIRS[:30], ('"Stop, he said; now', "„Halt“, sagte er; schön"), ("a\rb c", 'd "e" f')]
TOKENIZER = Tokenizer.train([x for pair in PAIRS for x in pair], vocab_size=400, unit="subword")


TABLES = {
    "plain.tsv": as_tsv(AWKWARD),
    "header.tsv": as_tsv([("German", "English"), *(pair[::-1] for pair in AWKWARD)]),
    "title.tsv": as_tsv([("My corpus",), ("",), ("source", "target"), *AWKWARD]),
    "ids.tsv": as_tsv((str(n), *pair) for n, pair in enumerate(AWKWARD)),
    "excel.csv": as_csv([("en", "de", "note"), *((*pair, "CC BY") for pair in AWKWARD)]),
    "semicolon.csv": as_csv([("Title", ""), ("en", "de"), *AWKWARD], delimiter=";"),
    "commas.tsv": as_csv([("en", "de"), *AWKWARD]),
    "stated.csv": "sep=|\r\n" + as_csv(AWKWARD, delimiter="|"),
    "flat.jsonl": "".join(json.dumps({"de": de, "en": en}) + "\n" for en, de in AWKWARD),
    "hub.jsonl": "\n".join(json.dumps({"translation": {"en": en, "de": de}}) for en, de in AWKWARD),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_layout_and_encoding_gives_the_same_tokens(name, tmp_path):
    expected = prepared(write_pairs(tmp_path / "files", train=AWKWARD, dev=PAIRS[40:45]))
    assert training_pairs(expected) == AWKWARD
    lines = TABLES[name].replace("\r\n", "\n")
    forms = [
        lines.encode(),
        lines.replace("\n", "\r\n").encode("utf-16"),
        lines.encode("utf-8-sig"),
    ]
    for number, content in enumerate([*forms, gzip.compress(forms[0])]):
        folder = write_pairs(tmp_path / str(number), valid=PAIRS[40:45])
        (folder / f"train.{name}{'.gz' * (number == 3)}").write_bytes(content)
        store = prepared(folder)
        assert store.facts == expected.facts
        for side in ("source", "target"):
            np.testing.assert_array_equal(store.side(side).tokens, expected.side(side).tokens)


@pytest.mark.parametrize(
    ("rows", "flag", "settings"),
    [
        ([(*pair, "CC BY a name") for pair in PAIRS[:9]], "--columns", {"columns": "1,2"}),
        ([("left", "right"), *PAIRS[:9]], "--header", {"header": True}),
        ([("left", "right"), *PAIRS[:9]], "--columns", {"columns": "left,right"}),
    ],
)
def test_an_unclear_table_names_the_flag_that_decides(rows, flag, settings, tmp_path):
    (path := tmp_path / "train.tsv").write_text(as_tsv(rows), encoding="utf-8")
    with pytest.raises(UserError, match=flag):
        read(path)
    assert read(path, **settings)["train"] == PAIRS[:9]


def test_a_spreadsheets_quotes_in_a_tsv_get_a_notice_whose_advice_works(tmp_path):
    path = write_pairs(tmp_path, dev=PAIRS[40:45]) / "train.tsv"
    path.write_bytes(as_csv(AWKWARD, delimiter="\t").encode())
    assert "rename the file to .csv" in prepared(tmp_path).facts["notices"][0]
    path.rename(path.with_suffix(".csv"))
    assert training_pairs(prepared(tmp_path)) == AWKWARD


def test_a_tsv_with_every_cell_quoted_or_a_padded_title_is_read(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_bytes(as_csv(AWKWARD, delimiter="\t", quoting=csv.QUOTE_ALL).encode())
    assert read(path)["train"] == AWKWARD
    path.write_text(as_tsv([("My corpus", ""), *PAIRS[:9]]), encoding="utf-8")
    assert read(path)["train"] == [("My corpus", ""), *PAIRS[:9]]


def test_a_tab_in_a_sentence_is_text(tmp_path):
    pairs = [*PAIRS[:20], ("a dog runs", "ein\tHund rennt")]
    assert training_pairs(prepared(write_pairs(tmp_path, train=pairs, dev=PAIRS[40:45]))) == pairs
    (path := tmp_path / "table").write_text(as_tsv(pairs), encoding="utf-8")
    with pytest.raises(UserError, match="line 21: 3 columns.*--columns 1,2-"):
        read(path)
    assert read(path, columns="1,2-")["train"] == pairs


def test_a_blank_side_drops_its_pair_and_shifts_nothing(tmp_path):
    pairs = [*PAIRS[:5], ("", "Hund"), ("dog", " "), ("", ""), *PAIRS[5:20]]
    store = prepared(write_pairs(tmp_path, train=pairs, dev=PAIRS[40:45]))
    assert training_pairs(store) == PAIRS[:20]
    assert store.facts["notices"] == ["train: 3 pairs with a blank side were dropped"]


@pytest.mark.parametrize(("split", "where"), [("train", 251), ("dev", 1)])
def test_a_shifted_side_is_refused_unless_its_user_vouches_for_it(split, where, tmp_path):
    splits = {"train": PAIRS[:500], "dev": PAIRS[500:540]}
    assert screened(write_pairs(tmp_path, **splits)).facts["notices"] == []
    sources, targets = map(list, zip(*splits[split], strict=True))
    del targets[where - 1]
    write_pairs(tmp_path, **{split: zip(sources, [*targets, "Ende"], strict=True)})
    with pytest.raises(UserError, match=rf"{split}: from about pair {where} .*{split}.de.*\.as-is"):
        screened(tmp_path)
    (tmp_path / ".as-is").touch()
    assert "used as it stands" in screened(tmp_path).facts["notices"][0]


def test_a_small_corpus_gets_a_small_vocabulary(tmp_path):
    store = prepared(write_pairs(tmp_path, train=PAIRS[:50], dev=PAIRS[50:55]), vocab_size=37_000)
    assert store.tokenizer.vocab_size == store.facts["vocab_size"] < 2000
    [smaller] = store.facts["notices"]
    assert "not the 37,000 asked for" in smaller


def test_token_ids_beside_a_text_are_passed_over(tmp_path):
    ids = np.arange(900, dtype="<u2").tobytes()
    write_files(tmp_path, {"train.bin": ids, "val.bin": ids, "meta.pkl": ids, "prepare.py": "1"})
    with pytest.raises(UserError, match="token ids are not read: give the text"):
        screened(tmp_path, LanguageModelling())
    write_files(tmp_path, {"play.txt": as_lines(line for line, _ in PAIRS[:100])})
    facts = screened(tmp_path, LanguageModelling()).facts
    assert sum(facts["examples"].values()) == 100
    assert "not read: meta.pkl, prepare.py, train.bin, val.bin" in facts["notices"][0]


def test_a_missing_dev_set_is_held_out_of_training(tmp_path):
    store = prepared(write_pairs(tmp_path, train=PAIRS[:50] * 2))
    assert len(store.held_out("dev")) == 5
    assert set(training_pairs(store)) == set(PAIRS[:50]) - set(store.held_out("dev"))


def test_an_edit_makes_a_new_store_and_a_store_cut_while_in_use_is_refused(tmp_path):
    first = prepared(write_pairs(tmp_path, train=PAIRS[100:130], dev=PAIRS[40:45]))
    second = prepared(write_pairs(tmp_path, train=PAIRS[101:131]))
    assert training_pairs(second) == PAIRS[101:131]
    (first.folder / "target.tokens").write_bytes(b"\0\0")
    with pytest.raises(UserError, match="damaged"):
        first.side("target")


def test_a_folder_that_cannot_be_read_says_what_it_needs(tmp_path):
    with pytest.raises(UserError, match="no file named train"):
        prepared(tmp_path)
    with pytest.raises(UserError, match="needs train.en and train.fr"):
        prepared(write_pairs(tmp_path, train=PAIRS[:20]), pair="en-fr")
    (tmp_path / "train.tsv").write_text("a\tb\n")
    with pytest.raises(UserError, match="several files"):
        prepared(tmp_path)
    with pytest.raises(UserError, match="did you mean 'multi30k'"):
        prepared("multi30")


@pytest.mark.parametrize(
    "line", ["<s> </s> <unk> <pad>", "10² ½ …", "🦄", "▁a▁ b", " a  b ", "<0x41>"]
)
def test_awkward_text_round_trips(line):
    [ids] = TOKENIZER.encode([line])
    assert TOKENIZER.decode(ids) == line
    assert min(ids) > 3


@given(st.text(st.characters(codec="utf-8") | st.sampled_from(" ▁dog")))
def test_any_text_round_trips(line):
    assert TOKENIZER.decode(TOKENIZER.encode([line])[0]) == line


def test_the_synthetic_corpus_is_grammatical_and_its_held_out_sentences_are_new(tmp_path):
    synthetic.write_corpus(tmp_path)
    english = [x for path in tmp_path.glob("*.en") for x in path.read_text().splitlines()]
    assert len(set(english)) == len(english) == 20_600
    sides = ((tmp_path / f"train.{x}").read_text("utf-8").splitlines() for x in ("en", "de"))
    pairs = list(zip(*sides, strict=True))
    for source, target in {
        " helps a cat": " einer Katze",
        " sees the dog": " den Hund",
        "A young child ": "Ein junges Kind ",
    }.items():
        found = [de for en, de in pairs if source in en]
        assert found
        assert all(target in de for de in found)
    simple = [(en, de) for en, de in random.Random(0).sample(pairs, 2000) if " calls " in en]
    assert {" ruft " in de and " an" in de for _, de in simple if "," not in de} == {True}
    assert any("anruft" in de for _, de in simple)


def test_the_test_text_has_a_hash_of_its_own(tmp_path):
    without = prepared(write_pairs(tmp_path, train=PAIRS[:30], dev=PAIRS[40:45])).facts
    first = prepared(write_pairs(tmp_path, test=PAIRS[50:55])).facts
    second = prepared(write_pairs(tmp_path, test=PAIRS[51:56])).facts
    assert "test_hash" not in without
    assert first["test_hash"] != second["test_hash"]
    assert first["dev_hash"] == second["dev_hash"] == without["dev_hash"]
