"""Downloads, from a server of our own on loopback, and TFDS's real WMT14 builder."""

import gzip
import hashlib
import http.server
import io
import lzma
import sys
import tarfile
import threading
import types
import zipfile

import pytest
import sacrebleu

from attn_research import (
    DataConfig,
    LanguageModelling,
    Translation,
    UserError,
    evaluate_run,
    load_run,
    override,
    train,
)
from attn_research.core import download
from attn_research.runs import datasets
from attn_research.text.data import kyoto, multi30k, sources
from tests.support import PAIRS, real_data


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda seconds: None))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = served.files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(served.tamper(content))

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.tamper = {}, bytes
        served.url = f"http://127.0.0.1:{served.server_port}/"
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


@pytest.mark.parametrize("tamper", [lambda x: x[: len(x) // 2], lambda x: x[::-1]])
@pytest.mark.parametrize(("source", "edition"), [("multi30k", "raw"), ("multi30k-tok", "tok")])
def test_a_cut_or_altered_download_is_never_cached(server, monkeypatch, tamper, source, edition):
    content = server.files[f"{edition}/train.en.gz"] = gzip.compress(b"A dog.\n")
    monkeypatch.setattr(multi30k, "HOME", server.url)
    pinned = {"train.en.gz": hashlib.sha256(content).hexdigest()}
    monkeypatch.setitem(multi30k.SHA256, edition, pinned)
    data, server.tamper = DataConfig(source=source), tamper
    with pytest.raises(UserError, match="pass --data FOLDER"):
        sources.locate(data, parallel=True)
    server.tamper = bytes
    assert (sources.locate(data, parallel=True) / "train.en.gz").read_bytes() == content
    (cached := sources.locate(data, parallel=True) / "train.en.gz").write_bytes(content[:-1])
    assert (sources.locate(data, parallel=True) / "train.en.gz").read_bytes() == content
    server.files.clear()
    assert sources.locate(data, parallel=True) == cached.parent


def test_the_pinned_hashes_are_those_of_the_published_files():
    raw = {file.name: file.read_bytes() for file in real_data("multi30k/raw").iterdir()}
    packed = real_data("multi30k/tok").glob("*.gz")  # published as plain text
    tokenised = {file.stem: gzip.decompress(file.read_bytes()) for file in packed}
    for edition, files in {"raw": raw, "tok": tokenised}.items():
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        assert hashes == multi30k.SHA256[edition]
    unpacked = {hashlib.sha256(gzip.decompress(x)).hexdigest() for x in raw.values()}
    assert unpacked == multi30k.UNPACKED


def article(*sentences):
    def versions(checked):
        return "".join(f'<e type="check" ver="1">{text}</e><cmt/>' for text in checked)

    body = "".join(
        f'<sen><j>{japanese}</j><e type="trans">A draft.</e>{versions(checked)}</sen>'
        for japanese, *checked in sentences
    )
    return f'<art><tit><j>題</j><e type="check">Title</e></tit><sec><par>{body}</par></sec></art>'


@pytest.fixture
def kyoto_texts(server, monkeypatch):
    articles = {
        "TTL/TTL00002.xml": article(("猫。", "A kitten.", "A cat &amp;\n  a bell. ")),
        "BDS/BDS00051.xml": article(("犬\u3000だ。", "A dog."), ("空。", " "), ("未。",)),
        "BDS/BDS00100.xml": article(("山。", "A hill.")),
        "BDS/BDS00150.xml": article(("川。", "A river.")),
        "GNM/GNM00155.xml": "<art><sen>",
        "readme.xml": article(("外。", "Not an article.")),
    }
    texts = {
        "train.ja": "犬 だ。\n猫。\n",
        "train.en": "A dog.\nA cat & a bell.\n",
        "dev.ja": "山。\n",
        "dev.en": "A hill.\n",
        "test.ja": "川。\n",
        "test.en": "A river.\n",
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        for name, text in articles.items():
            packed.writestr(f"BilingualCorpus-e5fc/wiki_corpus_2.01/{name}", text)
    server.files["kyoto.zip"] = content.getvalue()
    monkeypatch.setattr(kyoto, "ARCHIVE", server.url + "kyoto.zip")
    pinned = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    monkeypatch.setattr(kyoto, "SHA256", pinned)
    return texts


def test_kyoto_serves_translation_and_language_models(kyoto_texts, caplog):
    def dev(task, pair):
        return list(task.corpus(DataConfig(source="kyoto", pair=pair)).splits["dev"])

    caplog.set_level("INFO")
    assert dev(Translation(), "ja-en") == [("山。", "A hill.")]
    assert dev(Translation(), "en-ja") == [("A hill.", "山。")]
    assert "CC BY-SA 3.0" in caplog.text
    for pair, line in {"ja-en": "A hill.", "en-de": "A hill.", "en-ja": "山。"}.items():
        assert dev(LanguageModelling(), pair) == [("", line)]
    for task, pair in [(Translation(), "en-de"), (LanguageModelling(), "en-fr")]:
        with pytest.raises(UserError, match=f"Japanese and English, not {pair}"):
            dev(task, pair)


def test_a_cut_or_different_kyoto_is_never_cached(kyoto_texts, server, monkeypatch):
    data = DataConfig(source="kyoto", pair="ja-en")
    server.tamper = lambda content: content[:-30]
    with pytest.raises(UserError, match="pass --data FOLDER"):
        sources.locate(data, parallel=True)
    server.tamper = bytes
    with monkeypatch.context() as patch, pytest.raises(UserError, match="dev.en is not the text"):
        patch.setitem(kyoto.SHA256, "dev.en", "0" * 64)
        sources.locate(data, parallel=True)
    folder = sources.locate(data, parallel=True)
    assert {path.name: path.read_text("utf-8") for path in folder.glob("[!.]*")} == kyoto_texts


def test_a_broken_download_is_tried_again_and_shows_its_progress(
    kyoto_texts, server, monkeypatch, caplog
):
    cuts = [None, -30, 250]
    server.tamper = lambda content: content[: cuts.pop()]
    monkeypatch.setattr(download, "_CHUNK", 100)
    monkeypatch.setattr(download, "_EVERY", 1000)
    caplog.set_level("INFO")
    folder = sources.locate(DataConfig(source="kyoto", pair="ja-en"), parallel=True)
    assert {path.name: path.read_text("utf-8") for path in folder.glob("[!.]*")} == kyoto_texts
    assert not cuts
    assert caplog.text.count("downloaded") >= len(server.files["kyoto.zip"]) // 1000 > 0


def test_real_kyoto_articles_give_the_lines_of_the_pinned_text():
    folder = real_data("kyoto")
    texts = {name: lzma.decompress((folder / f"{name}.xz").read_bytes()) for name in kyoto.SHA256}
    assert {name: hashlib.sha256(text).hexdigest() for name, text in texts.items()} == kyoto.SHA256
    articles = sorted(folder.glob("articles/*00.xml"))
    assert articles
    for path in articles:
        sides = zip(*kyoto.sentences(path.read_bytes()), strict=True)
        for language, lines in zip(("ja", "en"), sides, strict=True):
            assert "\n".join(["", *lines, ""]).encode() in b"\n" + texts[f"dev.{language}"]


def archive(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, text in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            tar.addfile(info, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.mark.filterwarnings("ignore:Python 3.14 will:DeprecationWarning")
@pytest.mark.parametrize("filters", [False, True])
def test_archives_unpack_safely(filters, tmp_path, monkeypatch):
    from attn_research.text.data.tfds import _unpack

    if not filters:
        unfiltered = tarfile.TarFile.extractall
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
        monkeypatch.setattr(tarfile.TarFile, "extractall", lambda *given: unfiltered(*given))
    elif not hasattr(tarfile, "data_filter"):
        pytest.skip("needs Python 3.11.4, as in `make test-colab`")
    (tmp_path / "a.tgz").write_bytes(archive({"dev/a.en": "A dog.", "../outside": "x"}))
    cause = "outside the destination" if filters else "outside is not a plain file"
    with pytest.raises(tarfile.TarError, match=cause):
        _unpack(tmp_path / "a.tgz", "TAR_GZ", tmp_path / "unpacked")
    assert (tmp_path / "unpacked/dev/a.en").read_text() == "A dog."
    assert not (tmp_path / "outside").exists()


def both_sides(stem, pairs):
    return {f"{stem}.{x}": "".join(f"{p[n]}\n" for p in pairs) for n, x in enumerate(("en", "de"))}


def sgml(lines):
    segments = "".join(f'<seg id="{n}">{line}</seg>\n' for n, line in enumerate(lines, 1))
    return (
        f'<srcset setid="newstest2014">\n<doc docid="a">\n<p>\n{segments}</p>\n</doc>\n</srcset>\n'
    )


def test_the_real_wmt14_builder_leads_to_a_trained_model(config, common, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.translate.wmt14 import Wmt14Translate

    with_cr = [("A dog\rsees a cat.", "Ein Hund sieht eine Katze."), *PAIRS[40:59]]
    test = [*PAIRS[67:90], ("Dog &amp; cat", "Hund &amp; Katze")]
    archives = {
        "training-parallel-europarl-v7.tgz": both_sides("training/europarl-v7.de-en", PAIRS[:20]),
        "training-parallel-commoncrawl.tgz": both_sides("commoncrawl.de-en", PAIRS[20:40]),
        "training-parallel-nc-v9.tgz": both_sides("training/news-commentary-v9.de-en", with_cr),
        "dev.tgz": both_sides("dev/newstest2013", PAIRS[60:67])
        | {
            "dev/newstest2014-deen-src.de.sgm": sgml(de for _, de in test),
            "dev/newstest2014-deen-ref.en.sgm": sgml(en for en, _ in test),
        },
    }
    (manual := common / "tfds/downloads/manual").mkdir(parents=True)
    infos = {}
    for url, info in Wmt14Translate.url_infos.items():
        if info.filename in archives:
            (manual / info.filename).write_bytes(archive(archives[info.filename]))
            infos[url] = tfds.download.checksums.compute_url_info(manual / info.filename)
    monkeypatch.setattr(Wmt14Translate, "url_infos", infos)
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 1)  # as if the corpus were too large
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path / "cache"))

    config = override(config, {"data.source": "wmt14", "train.steps": 3})
    record = train(config, out=tmp_path / "run", mesh="data=1")
    assert (record.status, record.data["name"]) == ("done", "WMT14")
    assert record.data["examples"] == {"train": 60, "dev": 7, "test": 24}
    assert datasets.prepared(config).held_out("dev") == PAIRS[60:67]
    assert datasets.prepared(config).held_out("test") == [*test[:-1], ("Dog & cat", "Hund & Katze")]
    english, german = zip(*datasets.prepared(config).held_out("test"), strict=True)
    written = load_run(tmp_path / "run", mesh="data=1").translate(english)
    scores = evaluate_run(tmp_path / "run", split="test", mesh="data=1")
    assert scores["test_chrf"] == pytest.approx(sacrebleu.corpus_chrf(written, [german]).score)
    assert "tensorflow" not in sys.modules


def test_a_tfds_text_set_is_downloaded_for_a_language_model(server):
    import tensorflow_datasets as tfds

    server.files["poems.tgz"] = archive({"poem": "roses\nare red"})

    class LoopbackPoems(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            folder = manager.download_and_extract(server.url + "poems.tgz")
            return {"train": self._generate_examples(folder / "poem")}

        def _generate_examples(self, path):
            yield from enumerate([{"text": path.read_text()}] * 2)

    corpus = LanguageModelling().corpus(DataConfig(source="tfds:loopback_poems"))
    assert [line for _, line in corpus.splits["train"]] == ["roses", "are red"] * 2
    corpus.splits["train"].paths[0].write_text("roses\n")
    corpus = LanguageModelling().corpus(DataConfig(source="tfds:loopback_poems"))
    assert len(list(corpus.splits["train"])) == 4
    with pytest.raises(UserError, match="no text named 'en'"):
        sources.locate(DataConfig(source="tfds:loopback_poems"), parallel=True)
