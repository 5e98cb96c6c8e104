"""The Japanese-English Bilingual Corpus of Wikipedia's Kyoto Articles 2.01 (NICT, CC BY-SA 3.0)."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from attn_research.core.download import fetch
from attn_research.core.errors import UserError, log
from attn_research.core.files import file_digest

ARCHIVE = (
    "https://github.com/venali/BilingualCorpus/archive/e5fcb65f2101efa7ab05ade551d97f6c5af6db7b.zip"
)
# GitHub does not promise that an archive's bytes stay the same, so the text is pinned instead.
SHA256 = {
    "train.en": "06ff03a7f0d0c382d737a4c2f8c942fd67e826c8dd30148fb4be2e46c05ec838",
    "train.ja": "53350ccf7d1e94db3c3e156cc3e021957a06132bfa6a15834298e094ce53a34d",
    "dev.en": "a969e99eba45071372adbc9a95529093d9a4d5c459495a64285357a5c27e2d09",
    "dev.ja": "8f9865d4023b59358b4bc49590d253b3ab3a68b8deb756799c8336e2c4f620ba",
    "test.en": "c9a51e346e027c2f72db5f7a2328019a27221bd9d6746e15ed857ee689f39461",
    "test.ja": "08c000bed8b31e907862ed8446169db9ca0ab06f08ce97c99f918a03b7b873fa",
}
_ARTICLE = re.compile(r"[^/]+/wiki_corpus_2\.01/[^/]+/[^/]+\.xml")
_NOT_WELL_FORMED = "GNM00155.xml"
_HELD_OUT = {"00.xml": "dev", "50.xml": "test"}  # by the end of an article's number


def download(folder: Path) -> None:
    log.info(
        "downloading the Japanese-English Bilingual Corpus of Wikipedia's Kyoto Articles, by the "
        "National Institute of Information and Communications Technology (CC BY-SA 3.0): 88 MB "
        "from %s",
        ARCHIVE,
    )
    try:
        fetch(ARCHIVE, archive := folder / "articles.zip")
        _write_splits(archive, folder)
        archive.unlink()
        for name, sha256 in SHA256.items():
            if file_digest(folder / name) != sha256:
                raise ValueError(f"{name} is not the text that was expected")
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError) as error:
        raise UserError(
            f"could not get the Kyoto corpus from {ARCHIVE}: {error}\n"
            "Try again, or pass --data FOLDER with a copy of its files or with other text"
        ) from None


def _write_splits(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as articles, contextlib.ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in SHA256}
        for name in sorted(filter(_ARTICLE.fullmatch, articles.namelist())):
            if not name.endswith(_NOT_WELL_FORMED):
                split = _HELD_OUT.get(name[-6:], "train")
                for japanese, english in sentences(articles.read(name)):
                    files[f"{split}.ja"].write(f"{japanese}\n".encode())
                    files[f"{split}.en"].write(f"{english}\n".encode())


def sentences(article: bytes) -> Iterator[tuple[str, str]]:
    """Each Japanese sentence, with the last of its translations that was checked."""
    for sentence in ElementTree.fromstring(article).iter("sen"):
        checked = [each.text for each in sentence.findall("e[@type='check']")]
        sides = (sentence.findtext("j"), checked[-1] if checked else None)
        japanese, english = (" ".join((side or "").split()) for side in sides)
        if japanese and english:
            yield japanese, english
