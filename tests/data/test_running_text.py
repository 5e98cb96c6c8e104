"""A language model's text: documents, long lines, or one line."""

import collections
import math
import re
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attn_research import LanguageModelling, UserError
from attn_research.text.data import compressed, running_text, text, tokenizer, vocabulary
from attn_research.text.data.tokenizer import Tokenizer
from tests.data.support import (
    as_csv,
    as_jsonl,
    as_lines,
    as_parquet,
    as_sgml,
    as_tmx,
    lines_read,
    prepared,
    training_pairs,
    write_files,
)
from tests.support import PAIRS

LINES = [german for _, german in PAIRS]
DOCUMENTS = [f"{LINES[n]}\n\n{LINES[n + 1]}" for n in range(0, 40, 2)]
RECORDS = [{"url": "http://a.org", "text": document} for document in DOCUMENTS]


def store_of(folder, files, **settings):
    return prepared(write_files(folder, files), LanguageModelling(), **settings)


def trained_lines(store):
    return [line for _, line in training_pairs(store)]


@pytest.mark.parametrize(
    "files",
    [
        {"train.jsonl": as_jsonl(RECORDS)},
        {"train.jsonl": as_jsonl({"Text": f"{document}\r\n"} for document in DOCUMENTS)},
        {"data/train-00000-of-00001.parquet": as_parquet(RECORDS)},
        {"train.csv": as_csv([("url", "text"), *(record.values() for record in RECORDS)])},
        {"part-0.txt": as_lines(DOCUMENTS[:5]), "part-1.txt": "\n".join(DOCUMENTS[5:])},
    ],
)
def test_documents_give_the_store_of_their_plain_text(files, tmp_path):
    expected = store_of(tmp_path / "plain", {"train.txt": as_lines(DOCUMENTS)})
    store = store_of(tmp_path / "other", files)
    assert store.facts == expected.facts
    assert trained_lines(store) == trained_lines(expected)


def test_a_parallel_format_gives_the_target_side(tmp_path):
    files = {"a.tmx": as_tmx(PAIRS[:9]), "a.sgm": as_sgml(LINES[:9]), "wiki.xml": "<page>a</page>"}
    write_files(tmp_path, files)
    assert lines_read(tmp_path / "a.tmx") == lines_read(tmp_path / "a.sgm") == LINES[:9]
    assert lines_read(tmp_path / "wiki.xml") == ["<page>a</page>"]


def test_an_unclear_field_asks_for_columns(tmp_path):
    write_files(tmp_path, {"train.jsonl": as_jsonl([{"title": "a", "body": "b\n\u0303c"}])})
    with pytest.raises(UserError, match="--columns"):
        lines_read(tmp_path)
    assert lines_read(tmp_path, columns="body") == ["b", "\u0303c"]


def test_json_under_another_name_gets_a_notice(tmp_path):
    assert "name it .jsonl" in store_of(tmp_path, {"a.txt": as_jsonl(RECORDS)}).facts["notices"][0]


@pytest.mark.parametrize("unit", ["subword", "character"])
def test_a_long_line_gives_the_vocabulary_of_its_sentences(unit, tmp_path):
    short, long = (
        store_of(tmp_path / name, {"train.txt": gap.join(LINES), "dev.txt": "Ein"}, unit=unit)
        for name, gap in {"short": "\n", "long": " "}.items()
    )
    assert len(trained_lines(long)[0]) > tokenizer.LONGEST_LEARNT
    pieces = (set(x.tokenizer.pieces(range(x.facts["vocab_size"]))) for x in (short, long))
    assert next(pieces) == next(pieces)


@pytest.mark.parametrize("unit", ["subword", "character"])
@pytest.mark.parametrize("gap", [" ", ""])
def test_one_line_past_the_limit_is_read_and_its_last_tenth_is_dev(unit, gap, tmp_path):
    line = gap.join(gap.join(LINES).split() * 50)
    assert len(line) > text.MAX_LINE_LENGTH
    store = store_of(tmp_path, {"text8": line}, unit=unit)
    [train], [(_, dev)] = trained_lines(store), store.held_out("dev")
    assert train + gap + dev == line
    assert len(train) == pytest.approx(0.9 * len(line), abs=33)
    assert store.tokenizer.decode(store.tokenizer.encode([line])[0]) == line


def test_the_hashes_of_plain_lines_are_those_that_stored_runs_have(tmp_path):
    facts = store_of(tmp_path, {"text.txt": as_lines(["", *LINES[:200], "", *LINES[:9]])}).facts
    hashes = [facts[f"{name}_hash"] for name in ("train", "dev", "tokenizer")]
    assert hashes == ["ee3126b473fe3228", "de29079c7e979fba", "761bd34064e3262f"]


@pytest.mark.parametrize(("limit", "most"), [("SAMPLE_EXAMPLES", 100), ("SAMPLE_BYTES", 7000)])
def test_the_files_are_read_once_and_a_large_text_is_sampled(limit, most, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / ".cache"))
    opened, samples, train = collections.Counter(), [], Tokenizer.train
    monkeypatch.setattr(vocabulary, limit, most)
    monkeypatch.setattr(running_text, "_BLOCK", 500)
    monkeypatch.setattr(
        text, "file_chunks", lambda x: opened.update([x.name]) or compressed.file_chunks(x)
    )
    monkeypatch.setattr(
        Tokenizer, "train", lambda x, **more: train(samples.extend(x) or samples, **more)
    )
    store = store_of(tmp_path, {"once.txt": as_lines(LINES)})
    kept = trained_lines(store)
    assert opened == {"once.txt": 1}
    assert [*kept, *(line for _, line in store.held_out("dev"))] == LINES
    size = len(kept) if limit == "SAMPLE_EXAMPLES" else len(as_lines(kept).encode())
    assert size > 2 * most
    assert samples == kept[:: math.ceil(size / most)]


PIECES = ["a", "e\u0301", "\u0301", " ", "\n", "\r\n", "猫", "▁", "\u1100\u1161", "word " * 30]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES), min_size=20, max_size=200), st.integers(4, 50))
def test_any_text_survives_being_cut_into_parts(pieces, size):
    whole = f"start\n{''.join(pieces)}end"
    lines = unicodedata.normalize("NFC", whole).replace("\r\n", "\n").split("\n")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        for module in (text, running_text):
            patch.setattr(module, "MAX_LINE_LENGTH", 160)
        patch.setattr(compressed, "_CHUNK", size)
        patch.setattr(running_text, "_PART", size)
        store = store_of(Path(folder), {"train.txt": whole, "dev.txt": "a"})
        found = trained_lines(store)
    assert found == lines


def test_a_line_of_white_space_alone_is_text(tmp_path):
    lines = [" ", *LINES[:30], "\t ", "", *LINES[30:40], "  "]
    files = {"train.txt": as_lines([*lines, ""]), "dev.txt": as_lines(lines[-3:])}
    store = store_of(tmp_path / "kept", files, unit="character")
    assert trained_lines(store) == lines
    assert [line for _, line in store.held_out("dev")] == lines[-3:]
    assert store.facts["read_otherwise"] == ["a line of white space alone is kept"]
    with pytest.raises(UserError, match="the file is empty"):
        store_of(tmp_path / "empty", {"train.txt": " \n\t\n"})


@pytest.mark.parametrize(
    ("field", "turn", "columns"),
    [
        ("messages", {"role": "user", "content": "Hello"}, None),
        ("messages", {"role": "user", "content": "Hello"}, "messages"),
        ("conversations", {"from": "human", "value": "Hello"}, None),
    ],
)
@pytest.mark.parametrize(("name", "write"), [("a.jsonl", as_jsonl), ("a.parquet", as_parquet)])
def test_conversations_are_refused_with_a_record_that_is_read(
    field, turn, columns, name, write, tmp_path
):
    write_files(tmp_path, {name: write([{field: [turn]}])})
    with pytest.raises(UserError, match="conversations are not read") as refusal:
        lines_read(tmp_path / name, columns=columns)
    write_files(tmp_path, {"b.jsonl": re.search("{.*}", str(refusal.value))[0]})
    assert lines_read(tmp_path / "b.jsonl") == ["User: Hello", "Assistant: Hi"]
