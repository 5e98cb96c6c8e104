"""Every data source becomes a folder of text, so that one reader serves them all."""

import functools
from pathlib import Path

from attn_research.core.cache import MANIFEST, cached, known_digest
from attn_research.core.errors import require, unknown
from attn_research.core.files import cache_folder, digest, local_path, missing
from attn_research.text.data import synthetic
from attn_research.text.data.config import DataConfig
from attn_research.text.data.languages import closest

_LABELS = {
    "synthetic": "the synthetic corpus",
    "docstrings": "Python docstrings",
    "multi30k": "Multi30k",
    "multi30k-tok": "tokenised Multi30k",
    "wmt14": "WMT14",
    "kyoto": "Kyoto Articles",
}
_MULTI30K_EDITIONS = {"multi30k": "raw", "multi30k-tok": "tok"}


def is_named(source: str) -> bool:
    return source in _LABELS or source.startswith("tfds:")


def is_from_tfds(source: str) -> bool:
    return source == "wmt14" or source.startswith("tfds:")


def label(source: str) -> str:
    """What a record calls the data. It holds no more of a path than the last two names."""
    if is_named(source):
        return _LABELS.get(source, source)
    return "/".join(local_path(source).parts[1:][-2:])


def check_name(source: str) -> None:
    if not is_named(source) and not local_path(source).exists():
        if "/" in source or "." in source:
            raise missing(Path(source).expanduser(), "the data folder ")
        raise unknown("data set or folder", source, [*_LABELS, "tfds:NAME"])


def text_language(data: DataConfig) -> str:
    """The side of a parallel corpus that a language model reads."""
    if data.source == "kyoto" and data.pair == DataConfig.pair:
        return "en"
    return data.languages[1]


def locate(data: DataConfig, *, parallel: bool) -> Path:
    """The folder, or for a user's own text perhaps one file. Downloads on first use."""
    source, texts = data.source, cache_folder() / "texts"
    check_name(source)
    if not is_named(source):
        return local_path(source)
    if source == "synthetic":
        needed = data.languages if parallel else [text_language(data)]
        require({"en", "de"}.issuperset(needed), "the synthetic corpus is en-de or de-en only")
        folder = texts / f"synthetic-{digest(known_digest(Path(synthetic.__file__)))}"
        return cached(folder, synthetic.write_corpus)
    if source == "docstrings":
        from attn_research.text.data import docstrings

        require(not parallel, "docstrings is English alone, so it serves only a language model")
        made_from = [known_digest(Path(docstrings.__file__)), docstrings.versions()]
        return cached(texts / f"docstrings-{digest(made_from)}", docstrings.write_corpus)
    if source == "kyoto":
        from attn_research.text.data import kyoto

        languages_needed = data.languages if parallel else [text_language(data)]
        require(
            all(closest(language, [["ja", "en"]]) for language in languages_needed),
            f"kyoto has Japanese and English, not {data.pair}; give --pair ja-en or --pair en-ja",
        )
        return cached(texts / source, kyoto.download, kyoto.SHA256)
    if edition := _MULTI30K_EDITIONS.get(source):
        from attn_research.text.data import multi30k

        download = functools.partial(multi30k.download, edition=edition)
        return cached(texts / source, download, multi30k.SHA256[edition])

    def export(folder: Path) -> None:
        from attn_research.text.data import tfds

        tfds.export(folder, data, parallel=parallel)

    languages = sorted(data.languages) if parallel else None
    folder = texts / f"tfds-{digest([source, languages, data.columns])}"
    if folder.exists() and not (folder / MANIFEST).exists():
        return folder  # from a release that kept no hashes; its archives may be out of reach
    return cached(folder, export)
