"""Every data source becomes a folder of text, so that one reader serves them all."""

from pathlib import Path

from attn_research.data import synthetic
from attn_research.data.config import DataConfig
from attn_research.errors import UserError, require, unknown
from attn_research.files import building, cache_folder, digest, file_digest, local_path

_LABELS = {
    "synthetic": "the synthetic corpus",
    "multi30k": "Multi30k",
    "multi30k-tok": "tokenised Multi30k",
    "wmt14": "WMT14",
    "kyoto": "Kyoto Articles",
}
_MULTI30K_EDITIONS = {"multi30k": "raw", "multi30k-tok": "tok"}


def is_named(source: str) -> bool:
    return source in _LABELS or source.startswith("tfds:")


def label(source: str) -> str:
    """What a record calls the data. It holds no more of a path than the last two names."""
    if is_named(source):
        return _LABELS.get(source, source)
    return "/".join(local_path(source).parts[1:][-2:])


def check_name(source: str) -> None:
    if not is_named(source) and not local_path(source).exists():
        if "/" in source or "." in source:
            raise UserError(f"the data folder {source} does not exist")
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
        require(set(data.languages) == {"en", "de"}, "the synthetic corpus is en-de or de-en only")
        folder = texts / f"synthetic-{file_digest(Path(synthetic.__file__))[:16]}"
    elif source == "kyoto":
        languages_needed = data.languages if parallel else [text_language(data)]
        require(
            {"ja", "en"}.issuperset(languages_needed),
            f"kyoto has Japanese and English, not {data.pair}; give --pair ja-en or --pair en-ja",
        )
        folder = texts / source
    elif source in _MULTI30K_EDITIONS:
        folder = texts / source
    else:
        languages = sorted(data.languages) if parallel else None
        folder = texts / f"tfds-{digest([source, languages, data.columns])}"
    with building(folder) as scratch:
        if scratch is not None:
            _fill(scratch, data, parallel)
    return folder


def _fill(folder: Path, data: DataConfig, parallel: bool) -> None:
    if data.source == "synthetic":
        synthetic.write_corpus(folder)
    elif data.source in _MULTI30K_EDITIONS:
        from attn_research.data import multi30k

        multi30k.download(folder, _MULTI30K_EDITIONS[data.source])
    elif data.source == "kyoto":
        from attn_research.data import kyoto

        kyoto.download(folder)
    else:
        from attn_research.data import tfds

        tfds.export(folder, data, parallel=parallel)
