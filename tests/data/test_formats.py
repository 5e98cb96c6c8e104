"""Parallel corpora under the names and in the formats in which they are published."""

import gzip
import json
import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attn_research import DataConfig, LanguageModelling, Parsing, UserError, override
from attn_research.runs.overview import as_text, overview
from tests.data.support import (
    as_csv,
    as_hub,
    as_jsonl,
    as_lines,
    as_parquet,
    as_sgml,
    as_tmx,
    as_tsv,
    as_wmt_xml,
    prepared,
    read,
    training_pairs,
    write_files,
)
from tests.support import PAIRS

TRAIN, DEV, TEST = [("R&D <b> costs", 'F&E "kostet"'), *PAIRS[:19]], PAIRS[40:44], PAIRS[50:55]
ALL = {"train": TRAIN, "dev": DEV, "test": TEST}


def sides(pattern, pairs, codes=("en", "de"), form=as_lines):
    return {pattern.format(code): form([x[n] for x in pairs]) for n, code in enumerate(codes)}


def wmt_xml(pairs):
    english, german = zip(*pairs, strict=True)
    return as_wmt_xml(src_en=english, ref_de_A=german, hyp_de_X=english)


FLORES = ("eng_Latn", "deu_Latn")
LAYOUTS = {
    "hub parquet": {
        "README.md": "# A corpus",
        "cs-en/train-00000-of-00001.parquet": b"",
        "de-en/train-00000-of-00002-0a1b2c3d4e5f6a7b.parquet": as_parquet(as_hub(TRAIN[:7])),
        "de-en/train-00001-of-00002-ffeeddccbbaa9988.parquet": as_parquet(as_hub(TRAIN[7:])),
        "de-en/validation-00000-of-00001.parquet": as_parquet(as_hub(DEV)),
        "de-en/test.parquet": as_parquet([{"German": de, "eng": en} for en, de in TEST]),
    },
    "hub json": {
        **{f"data/train/{n}.jsonl": as_jsonl(as_hub(TRAIN[n : n + 1])) for n in range(20)},
        "data/val.00000-of-00001.json.gz": gzip.compress(as_jsonl(as_hub(DEV)).encode()),
        "data/test.json": json.dumps(as_hub(TEST), indent=1),
    },
    "shards with headers": {
        "train-1-of-2.tsv": as_tsv([("en", "de"), *TRAIN[:9]]),
        "train-2-of-2.tsv": as_tsv([("de", "en"), *(pair[::-1] for pair in TRAIN[9:])]),
        **sides("dev-00000-of-00002.{}", DEV[:1]),
        **sides("dev-00001-of-00002.{}", DEV[1:]),
        **sides("test.{}.00", TEST[:2]),
        **sides("test.{}.01", TEST[2:]),
    },
    "flores": sides("{}.train", TRAIN, FLORES)
    | sides("dev/{}.dev", DEV, FLORES)
    | sides("devtest.{}", TEST, FLORES)
    | {"dev/fra_Latn.dev": "Un chien.\n"},
    "opus and wmt": sides("Books.de-en.{}", TRAIN)
    | {"Books.de-en.ids": "1\t1\n", "Books.de-en.xml": "<cesAlign/>", "LICENSE": "Free"}
    | {"newsdev2021.en-de.xml": wmt_xml(DEV)}
    | sides("newstest2015-ende-{}.sgm", TEST, ("src.en", "ref.de"), as_sgml)
    | sides("newstest2015-deen-{}.sgm", DEV, ("ref.en", "src.de"), as_sgml),
    "iwslt": sides("train.tags.en-de.{}", TRAIN)
    | {"train.de": "Nur Deutsch.\n"}
    | sides("IWSLT17.TED.dev2010.en-de.{}.xml", DEV, form=as_sgml)
    | sides("IWSLT17.TED.tst2015.en-de.{}.xml", TEST, form=as_sgml),
    "tmx and text": {
        "memory.tmx.gz": gzip.compress(as_tmx(TRAIN)),
        "dev.txt": as_tsv(DEV),
        **sides("{}-test.txt", TEST, ("src", "tgt")),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_layout_gives_its_splits(layout, tmp_path):
    assert read(write_files(tmp_path, LAYOUTS[layout])) == ALL


@pytest.mark.parametrize("pair", ["en-pt-BR", "en-pt_BR", "EN-pt_br", "eng-por_BR", "en-US-pt-BR"])
def test_a_region_is_found_however_it_is_spelt(pair, tmp_path):
    files = sides("train.{}", TRAIN, ("en", "pt-BR")) | {"train.pt-PT": "Outro.\n"}
    assert read(write_files(tmp_path, files), pair=pair) == {"train": TRAIN}


def test_an_unclear_or_other_variety_is_refused(tmp_path):
    write_files(tmp_path, sides("train.{}", TRAIN, ("en", "zho_Hans")))
    assert read(tmp_path, pair="en-zh-CN") == read(tmp_path, pair="en-zh") == {"train": TRAIN}
    with pytest.raises(UserError, match="needs train.en and train.zh-TW"):
        read(tmp_path, pair="en-zh-TW")
    with pytest.raises(UserError, match="several files"):
        read(write_files(tmp_path, {"train.zho_Hant": "貓\n"}), pair="en-zh")
    with pytest.raises(ValueError, match="as in en-pt_BR"):
        DataConfig(pair="en-de-fr")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train-00000-of-00003", "train-00002-of-00003"], "lacks the shard train-00001-of-00003"),
        (["train-00000-of-00002"], "lacks the shard train-00001-of-00002"),
        (["train.1", "train.3"], "several files"),
        (["train", "test.2016", "test.2017"], "several files that could be the test set"),
    ],
)
def test_files_that_are_not_one_whole_set_are_refused(names, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(write_files(tmp_path, {f"{name}.tsv": as_tsv(TRAIN) for name in names}))


def test_prepare_shows_what_it_took_and_passed_over(config, tmp_path):
    files = {"train.tsv": as_tsv(TRAIN), "train.tsv.1": as_tsv(TEST), "README": "Hello"}
    files |= sides("newstest2013.{}", DEV) | sides("newstest2014.{}", TEST)
    facts = overview(override(config, {"data.source": str(write_files(tmp_path, files))}))
    assert facts["examples"] == {"train": 18, "dev": 2}
    assert facts["files"] == {"train": ["train.tsv"]}
    assert facts["passed_over"] == sorted(files.keys() - {"train.tsv"})
    assert "newstest2014.en, train.tsv.1." in facts["notices"][0]
    assert facts["samples"][-1] == list(TRAIN[-2])
    assert "".join(facts["sample_pieces"][-1][0]) == f" {TRAIN[-2][0]}</s>".replace(" ", "▁")
    assert " ".join(facts["sample_pieces"][-1][0]) in as_text(facts)


def test_a_file_added_later_is_named_and_rebuilds_nothing(tmp_path):
    first = prepared(write_files(tmp_path, {"train.tsv": as_tsv(TRAIN), "dev.tsv": as_tsv(DEV)}))
    second = prepared(write_files(tmp_path, {"tset.tsv": as_tsv(TEST)}))
    assert second.folder == first.folder
    assert "not read: tset.tsv" in second.facts["notices"][0]


def test_tables_with_and_without_a_header_are_never_read_in_opposite_directions(tmp_path):
    train, dev = ([pair[::-1] for pair in pairs] for pairs in (TRAIN, DEV))
    write_files(tmp_path, {"train.tsv": as_tsv([("de", "en"), *train]), "dev.tsv": as_tsv(dev)})
    with pytest.raises(UserError, match="train.tsv puts de before en.*dev.tsv has no header"):
        prepared(tmp_path)
    assert read(tmp_path, columns="2,1") == {"train": TRAIN, "dev": DEV}
    assert read(tmp_path, pair="de-en") == {"train": train, "dev": dev}
    assert "suggests 2,1" in prepared(tmp_path, columns="1,2").facts["notices"][0]


def test_a_table_named_for_the_other_direction_gets_a_notice(tmp_path):
    store = prepared(write_files(tmp_path, {"train.de-en.tsv": as_tsv(TRAIN)}))
    assert "--columns 2,1" in store.facts["notices"][0]


@pytest.mark.parametrize("task", [None, LanguageModelling(), Parsing()])
@pytest.mark.parametrize("option", [{"columns": "2,1"}, {"header": True}])
def test_an_option_that_no_file_uses_is_refused(task, option, tmp_path):
    with pytest.raises(UserError, match=f"--{next(iter(option))} is of no use"):
        read(write_files(tmp_path, sides("train.{}", TRAIN)), task, **option)


@pytest.mark.parametrize(
    "files",
    [
        {"train.csv": as_csv([("left", "right"), *TRAIN])},
        {"train.jsonl": as_jsonl({"left": a, "right": b} for a, b in TRAIN)},
    ],
)
def test_a_misspelt_column_gets_the_nearest(files, tmp_path):
    assert read(write_files(tmp_path, files), columns="left,right") == {"train": TRAIN}
    with pytest.raises(UserError, match="did you mean 'right'"):
        read(tmp_path, columns="left,rihgt")


def test_tatoeba_has_english_first_and_its_credit_is_not_text(tmp_path):
    rows = [(*pair, "CC-BY 2.0 (France) Attribution: a.org #1 (x) & #2 (y)") for pair in TRAIN]
    write_files(tmp_path, {"deu.txt": as_tsv(rows), "_about.txt": "Terms\tof use\n"})
    assert read(tmp_path) == read(tmp_path / "deu.txt") == {"train": TRAIN}
    assert read(tmp_path, pair="de-en") == {"train": [pair[::-1] for pair in TRAIN]}


def test_one_line_of_dialogue_gets_no_advice_that_would_damage_it(tmp_path):
    pairs = [*TRAIN, ('"Tea?""No."', '"Tee?""Nein."')]
    store = prepared(write_files(tmp_path, {"train.tsv": as_tsv(pairs), "dev.tsv": as_tsv(DEV)}))
    assert training_pairs(store) == pairs
    assert "1 line(s), from line 21" in store.facts["notices"][0]
    assert ".csv" not in store.facts["notices"][0]


def test_talk_metadata_is_left_out_and_counted(tmp_path):
    tags = ['<doc docid="1">', "<url>http://a.org</url>", '<reviewer href="b">C</reviewer> ']
    pairs = [*zip(tags, tags, strict=True), *TRAIN, ("</doc>", "</doc>")]
    files = sides("train.tags.en-de.{}", pairs) | sides("dev.{}", DEV)
    store = prepared(write_files(tmp_path, files))
    assert training_pairs(store) == TRAIN
    assert "4 lines of metadata" in store.facts["notices"][0]


@pytest.mark.parametrize(
    "split",
    [lambda x: x.replace("e ", "@@ e "), lambda x: " ".join(f" {x}".replace(" ", "▁"))],
)
def test_text_that_is_already_in_pieces_is_joined(split, tmp_path):
    train, dev = ([list(map(split, pair)) for pair in pairs] for pairs in (TRAIN, DEV))
    store = prepared(write_files(tmp_path, sides("train.{}", train) | sides("dev.{}", dev)))
    assert (training_pairs(store), store.held_out("dev")) == (TRAIN, DEV)
    assert "which were joined" in store.facts["notices"][0]


def test_a_stray_mark_is_text(tmp_path):
    pairs = [("Write to me@@ home", "▁ Schreib"), *PAIRS[100:200]]
    files = sides("train.{}", pairs) | sides("dev.{}", DEV)
    assert training_pairs(prepared(write_files(tmp_path, files))) == pairs


@pytest.mark.parametrize("unit", ["subword", "character"])
def test_the_rarest_of_too_many_characters_are_spelt_in_bytes(unit, tmp_path):
    pairs = [("a b", "".join(chr(0x4E00 + 10 * n + k) for k in range(10))) for n in range(30)]
    write_files(tmp_path, sides("train.{}", pairs) | sides("dev.{}", DEV))
    store = prepared(tmp_path, unit=unit)
    assert training_pairs(store) == pairs
    assert store.facts["vocab_size"] <= 400
    spelt = sum(len(store.tokenizer.encode([x])[0]) > 2 for _, line in pairs for x in line)
    assert f"the {spelt} rarest of the text's 303 characters" in store.facts["notices"][0]
    assert "data.vocab_size=563 would" in store.facts["notices"][0]
    assert "rarest" not in str(prepared(tmp_path, unit=unit, vocab_size=563).facts["notices"])


def test_tmx_drops_inline_codes_and_counts_half_units(tmp_path):
    unit = (
        '<tu><tuv lang="EN"><note>n</note><seg>Go <bpt i="1">&lt;i&gt;</bpt><hi>h&#111;me</hi>'
        '<ept i="1">x</ept><!-- c -->\n   now</seg></tuv><tuv lang="de"><seg>Geh</seg></tuv></tu>'
        '<tu><tuv lang="en"><seg>Alone</seg></tuv><tuv lang="fr"><seg>Seul</seg></tuv></tu>'
    )
    write_files(tmp_path, {"a.tmx": f'<!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx>{unit}</tmx>'})
    assert read(tmp_path) == {"train": [("Go home now", "Geh"), ("Alone", "")]}
    with pytest.raises(UserError, match="its languages are EN, de, en, fr"):
        read(tmp_path, pair="en-es")


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
BROKEN = {
    "laughs.tmx": (f"<!DOCTYPE tmx [{LAUGHS}]><tmx><tu>&e9;</tu></tmx>", "declares XML entities"),
    "laughs.xml": (f"<!DOCTYPE x [{LAUGHS}]><dataset>&e9;</dataset>", "declares XML entities"),
    "cut.tmx": (as_tmx(TRAIN)[:-20], "not valid XML"),
    "cut.xml": (wmt_xml(TRAIN).partition('<seg id="9"')[0], "cut off"),
    "open.xml": (wmt_xml(TRAIN).replace("</seg>", "", 1), "not closed"),
    "french.xml": (as_wmt_xml(src_en=["a"], ref_fr=["b"]), "no text in de"),
    "cut.parquet": (as_parquet(as_hub(TRAIN))[:-9], "cut-off"),
    "same.parquet": (as_parquet(as_hub([("a" * 100_000, "b")] * 700), compression="zstd"), "500"),
    "nul.jsonl": (as_jsonl(as_hub([("a", "b"), ("c\0", "d")])), "line 2: a NUL"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_or_expanding_file_is_refused_by_cause(name, tmp_path):
    content, message = BROKEN[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(write_files(tmp_path, {name: content}) / name)


def test_markup_sides_go_together_by_their_ids(tmp_path):
    files = sides("train.{}.sgm", TRAIN[:3], form=as_sgml)
    lines = files["train.de.sgm"].split("\n")
    lines[3:6] = reversed(lines[3:6])
    write_files(tmp_path, files | {"train.de.sgm": as_lines(lines)})
    assert read(tmp_path) == {"train": TRAIN[:3]}
    write_files(tmp_path, {"train.de.sgm": files["train.de.sgm"].replace("R&D", "other")})
    with pytest.raises(UserError, match="segment 1 of document 'other'"):
        read(tmp_path)


WRITERS = {
    "tsv": lambda pairs: {"train.tsv": as_tsv([("en", "de"), *pairs])},
    "csv": lambda pairs: {"train.csv": "sep=,\n" + as_csv([("en", "de"), *pairs])},
    "jsonl": lambda pairs: {"train.jsonl": as_jsonl(as_hub(pairs))},
    "parquet": lambda pairs: {"train.parquet": as_parquet(as_hub(pairs))},
    "tmx": lambda pairs: {"train.tmx": as_tmx(pairs)},
    "sgml": lambda pairs: sides("train.{}.sgm", pairs, form=as_sgml),
    "xml": lambda pairs: {"train.xml": wmt_xml(pairs)},
}
AWKWARD = [
    "&amp;",
    "</seg>",
    "<!--",
    "]]>",
    "&#38;",
    '"',
    "\\n",
    ",",
    "\u0303",
    "\u2028",
    "<!ENTITY ",
]
LETTER = st.characters(exclude_categories=("Cs", "Cc", "Cn"), exclude_characters="\ufeff")
SENTENCE = st.lists(LETTER | st.sampled_from(AWKWARD), max_size=8).map(lambda x: f"a{''.join(x)}.")


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=60)
@given(st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=4))
def test_any_pairs_come_back_from_any_format(form, pairs):
    expected = [tuple(unicodedata.normalize("NFC", side) for side in pair) for pair in pairs]
    with tempfile.TemporaryDirectory() as folder:
        assert read(write_files(Path(folder), WRITERS[form](pairs))) == {"train": expected}


# The rules of docs/reference/data.md, from which names are built, so what must be read is known.
SPLIT_WORDS = {"train": ["train", "Training"], "dev": ["dev", "val", "valid"], "test": ["test"]}
CODES = [("en", "de"), ("EN", "DE"), ("eng", "deu"), FLORES, ("en-GB", "de-AT"), ("src", "tgt")]
SHARDS = [[""], [".0", ".1"], [".1", ".2", ".3"], ["-00000-of-00002", "-00001-of-00002"]]
WORDS = [
    "en",
    "de",
    "deu",
    "pt-BR",
    "src",
    "ref",
    "0",
    "1",
    "00000-of-00002",
    "tsv",
    "xml",
    "(",
    "é",
]
OTHER_NAME = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(".".join)


@st.composite
def split_files(draw, split):
    """The files of one split, and its pairs."""
    stem = draw(st.sampled_from(["", "news.", "wiki_"])) + draw(st.sampled_from(SPLIT_WORDS[split]))
    codes, files, pairs = draw(st.sampled_from([None, *CODES])), {}, []
    for shard in draw(st.sampled_from(SHARDS)):
        pairs.append(
            pair := (f"It is {split}{shard}, really.", f"Es ist {split}{shard}, wirklich.")
        )
        name = stem + shard
        files |= sides(name + ".{}", [pair], codes) if codes else {f"{name}.tsv": as_tsv([pair])}
    return files, pairs


@settings(max_examples=150)
@given(st.data(), st.sets(st.sampled_from(["dev", "test"])), st.sets(OTHER_NAME, max_size=3))
def test_any_file_names_give_the_splits_that_the_manual_says(data, held_out, others):
    drawn = {split: data.draw(split_files(split)) for split in ["train", *sorted(held_out)]}
    files = {name: text for own, _ in drawn.values() for name, text in own.items()}
    with tempfile.TemporaryDirectory() as place:
        folder = write_files(Path(place), files | dict.fromkeys(others, "Not this.\tNicht dies.\n"))
        assert read(folder) == {split: pairs for split, (_, pairs) in drawn.items()}
        rival = f"more.{data.draw(st.sampled_from(sorted(drawn)))}.tsv"
        with pytest.raises(UserError, match=f"several files that could be .*{rival}"):
            read(write_files(folder, {rival: as_tsv(TRAIN)}))
