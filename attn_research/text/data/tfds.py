"""A tensorflow-datasets set as a folder of text, without TensorFlow.

TFDS's own preparation needs TensorFlow to unpack archives and to write a split of over 1000 MiB,
and it shuffles the test set. So TFDS downloads, verifies and parses, and the rest is done here.
"""

import bz2
import gzip
import json
import shutil
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.sax import saxutils

import tensorflow_datasets as tfds

from attn_research.core.errors import UserError, log, require
from attn_research.core.files import building, digest
from attn_research.text.data.config import DataConfig

Examples = Iterable[Mapping[str, Any]]
_SPLITS = {"train": ("train",), "dev": ("validation", "dev", "valid"), "test": ("test",)}
_STREAMS = {"GZIP": gzip.open, "BZIP2": bz2.open}


def export(folder: Path, data: DataConfig, *, parallel: bool) -> None:
    name = _name(data)
    unpacked = folder / "unpacked"
    try:
        builder = _builder(name)
        splits = _prepared_splits(builder) or _generated_splits(builder, unpacked)
        require("train" in splits, f"{name} has no train split, only {', '.join(splits)}")
        for ours, theirs in _SPLITS.items():
            if found := next((each for each in theirs if each in splits), None):
                log.info("reading the %s split of %s", found, name)
                from_sgml = builder.name.startswith("wmt") and ours != "train"
                _write(folder / ours, splits[found], data, parallel, from_sgml)
    except ImportError as error:
        raise UserError(
            f"the TFDS builder of {name} needs {error.name or error}. Install that (tensorflow-cpu "
            "serves for tensorflow) for one run of `attn prepare`; training does not need it"
        ) from None
    shutil.rmtree(unpacked, ignore_errors=True)


def _name(data: DataConfig) -> str:
    if data.source != "wmt14":
        return data.source.removeprefix("tfds:")
    others = set(data.languages) - {"en"}
    require(others in ({"de"}, {"fr"}), f"wmt14 has English with de or fr, not {data.pair}")
    return f"wmt14_translate/{others.pop()}-en"


def _builder(name: str) -> Any:
    try:
        return tfds.builder(name, try_gcs=False)
    except (ValueError, TypeError) as error:
        hint = str(error).rpartition("Did you mean: ")
        reason = f"did you mean {hint[2].strip()}" if hint[1] else str(error).partition("\n")[0]
        raise UserError(f"tensorflow-datasets cannot open {name!r}; {reason}") from None


def _prepared_splits(builder: Any) -> dict[str, Examples]:
    """Those of a set that the user has already prepared in a format that needs no TensorFlow."""
    if builder.is_prepared() and builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return {str(name): source for name, source in builder.as_data_source().items()}
    return {}


def _generated_splits(builder: Any, unpacked: Path) -> dict[str, Examples]:
    """No public call gives a builder's examples without writing them, so the version is bound."""
    downloads = Path(builder.data_dir_root) / "downloads"
    manager = tfds.download.DownloadManager(
        download_dir=downloads,
        manual_dir=downloads / "manual",
        manual_dir_instructions=builder.MANUAL_DOWNLOAD_INSTRUCTIONS,
        url_infos=builder.url_infos,
        dataset_name=builder.name,
        max_simultaneous_downloads=builder.MAX_SIMULTANEOUS_DOWNLOADS,
    )
    try:
        splits = builder._split_generators(_Downloads(manager, unpacked))
    except (OSError, AssertionError, tfds.download.DownloadError, *_DAMAGE) as error:
        raise UserError(
            f"could not fetch {builder.name}: {str(error)[:400]}\nPut its archives in "
            f"{builder.data_dir_root}/downloads/manual, or pass --data FOLDER"
        ) from None
    if isinstance(splits, list):
        splits = {each.name: builder._generate_examples(**each.gen_kwargs) for each in splits}
    return {str(name): (example for _, example in keyed) for name, keyed in splits.items()}


_DAMAGE = (
    EOFError,
    tarfile.TarError,
    zipfile.BadZipFile,
    tfds.core.download.download_manager.NonMatchingChecksumError,
)


class _Downloads:
    """TFDS's download manager, with extraction by the standard library."""

    def __init__(self, manager: Any, unpacked: Path) -> None:
        self._manager, self._unpacked = manager, unpacked

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def download_and_extract(self, urls: Any) -> Any:
        return self.extract(self._manager.download(urls))

    def extract(self, paths: Any) -> Any:
        if isinstance(paths, dict):
            return {key: self.extract(inner) for key, inner in paths.items()}
        if isinstance(paths, list | tuple):
            return [self.extract(inner) for inner in paths]
        given = isinstance(paths, tfds.download.Resource)
        resource = paths if given else tfds.download.Resource(path=paths)
        archive, method = Path(resource.path), resource.extract_method.name
        if method == "NO_EXTRACT":
            return archive
        target = self._unpacked / digest(str(archive))
        with building(target) as scratch:
            if scratch is not None:
                _unpack(archive, method, scratch)
        return target / archive.name.removesuffix(".gz") if method in _STREAMS else target


def _unpack(archive: Path, method: str, folder: Path) -> None:
    if method in _STREAMS:
        target = folder / archive.name.removesuffix(".gz")
        with _STREAMS[method](archive) as source, target.open("wb") as file:  # type: ignore[operator]
            shutil.copyfileobj(source, file)
    elif method == "ZIP":
        shutil.unpack_archive(archive, folder, "zip")
    else:
        with tarfile.open(archive) as members:
            if hasattr(tarfile, "data_filter"):
                members.extractall(folder, filter="data")
            else:  # before Python 3.11.4
                members.extractall(folder, map(_harmless, members))


def _harmless(member: tarfile.TarInfo) -> tarfile.TarInfo:
    path = Path(member.name)
    if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
        raise tarfile.TarError(f"{member.name} is not a plain file or folder within its archive")
    member.mode = 0o755 if member.isdir() else 0o644
    return member


def _write(
    stem: Path, examples: Examples, data: DataConfig, parallel: bool, from_sgml: bool
) -> None:
    keys = [key.strip() for key in data.columns.split(",")] if data.columns else None
    keys = keys or (list(data.languages) if parallel else ["text"])
    with stem.with_suffix(".jsonl" if parallel else ".txt").open("w", encoding="utf-8") as file:
        for example in examples:
            texts = dict(_texts(example, keys))
            if from_sgml:  # TFDS leaves &amp; and its like in WMT's test sets
                texts = {key: saxutils.unescape(text) for key, text in texts.items()}
            line = json.dumps(texts, ensure_ascii=False) if parallel else texts[keys[0]]
            file.write(line + "\n")


def _texts(example: Mapping[str, Any], keys: list[str]) -> Iterator[tuple[str, str]]:
    for key in keys:
        value = example.get(key)
        if not isinstance(value, str | bytes):
            raise UserError(
                f"the examples have no text named {key!r}, only {', '.join(example)}; "
                "choose with --pair or --columns"
            )
        # A NUL in a download is nothing that the user could mend.
        yield key, (value if isinstance(value, str) else value.decode()).replace("\0", "\ufffd")
