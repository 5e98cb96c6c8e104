import pytest

from attn_research import DataConfig
from attn_research.text.data import prepare, sources
from tests.data.support import prepared
from tests.support import PAIRS, write_pairs

HARMS = {
    "flipped": lambda path: path.write_bytes(path.read_bytes()[:-9] + b"0" * 9),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-4]),
    "gone": lambda path: path.unlink(),
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "cache"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("harm", HARMS)
def test_any_damaged_file_of_a_store_is_noticed_and_rebuilt(harm, tmp_path, caplog):
    text = write_pairs(tmp_path / "text", train=PAIRS[:30], dev=PAIRS[40:45], test=PAIRS[50:55])
    whole = contents(folder := prepared(text).folder)
    assert len(whole) == 9
    for name in whole:
        HARMS[harm](folder / name)
        assert contents(prepared(text).folder) == whole
        assert f"is made again, as {name} is" in caplog.messages[-1]


def test_a_damaged_built_in_corpus_is_made_again():
    whole = contents(folder := sources.locate(DataConfig(), parallel=True))
    HARMS["cut"](folder / "train.de")
    assert contents(sources.locate(DataConfig(), parallel=True)) == whole


def test_a_store_from_another_reader_is_not_used_and_a_whole_one_is(tmp_path, monkeypatch):
    text = write_pairs(tmp_path / "text", train=PAIRS[:30], dev=PAIRS[40:45])
    first = prepared(text)
    assert prepared(text) == first
    monkeypatch.setattr(prepare, "READER_VERSION", prepare.READER_VERSION + 1)
    assert prepared(text).folder != first.folder
    assert prepared(text).facts == first.facts
