"""Finding the train, dev and test files in a folder."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from attn_research.core.errors import require
from attn_research.text.data import names, readers, sources
from attn_research.text.data.columns import Reading
from attn_research.text.data.config import DataConfig
from attn_research.text.data.languages import closest, split_pair
from attn_research.text.data.names import (
    PUBLISHERS_SPLITS,
    SPLITS,
    Unclear,
    kind_of,
    listing,
    one_set,
)
from attn_research.text.data.text import Pair, read_lines

Shards = list[tuple[Path, ...]]  # each is one file, or a source's file and a target's
_TOKEN_IDS = ". Files of token ids are not read: give the text that they were made from"


@dataclass(frozen=True)
class Split:
    """The files of one split. Examples are (source, target); plain text has an empty source."""

    paths: tuple[Path, ...]
    read: Callable[[], Iterator[Pair]]
    notices: list[str] = field(default_factory=list)  # which reading adds to

    def __iter__(self) -> Iterator[Pair]:
        return self.read()


def parallel_splits(place: Path, data: DataConfig) -> dict[str, Split]:
    found = _find(place, data, functools.partial(_parallel_files, data=data))
    kinds = [kind_of(shard[0]) for each in found.values() for shard in each if len(shard) == 1]
    check_options(data, ["tsv" if kind == "plain" else kind for kind in kinds])
    return _splits(found, readers.pairs, Reading(data, data.languages))


def text_splits(place: Path, data: DataConfig, language: str) -> dict[str, Split]:
    found = single_files(place, data, language)
    check_options(data, [kind_of(path) for shards in found.values() for (path,) in shards])
    return _splits(found, readers.running_text, Reading(data, (language,)))


def single_files(place: Path, data: DataConfig, language: str) -> dict[str, Shards]:
    """A file alone in its folder is the training set, whatever its name."""

    def pick(name: str, files: list[Path]) -> Shards:
        named = [path for path in files if language in names.words(path)]
        chosen = named or _in_language(language, files) or files
        return [(path,) for path in one_set(chosen, f"the {name} set")]

    visible = list(place.glob("[!.]*")) if place.is_dir() else []
    if len(visible) == 1 and visible[0].is_file():
        return {"train": pick("train", visible)}
    return _find(place, data, pick)


def check_options(data: DataConfig, kinds: list[str]) -> None:
    advice = "; leave it out, which changes no run"
    require(
        data.columns is None
        or sources.is_from_tfds(data.source)
        or not {*names.TABLES, "parquet"}.isdisjoint(kinds),
        f"--columns is of no use, as no file read from {data.source} has columns{advice}",
    )
    require(
        not data.header or not {"tsv", "csv"}.isdisjoint(kinds),
        f"--header is of no use, as no file read from {data.source} is TSV or CSV{advice}",
    )


def passed_over(place: Path, splits: Iterable[Split]) -> list[Path]:
    """The files beside those that were taken, and in folders named for a split."""
    if not place.is_dir():
        return []
    taken = {path for split in splits for path in split.paths}
    parents = {place, *(path.parent for path in taken)}
    named = (inner for parent in parents for inner, _ in _split_folders(parent))
    return sorted({path for folder in (*parents, *named) for path in _files(folder)} - taken)


def _splits(
    found: dict[str, Shards],
    read: Callable[[tuple[Path, ...], Reading], Iterator[Pair]],
    reading: Reading,
) -> dict[str, Split]:
    def examples(shards: Shards) -> Iterator[Pair]:
        return itertools.chain.from_iterable(read(shard, reading) for shard in shards)

    return {
        name: Split(sum(shards, ()), functools.partial(examples, shards), reading.notices)
        for name, shards in found.items()
    }


def _files(folder: Path) -> list[Path]:
    """A broken link counts, so that it is refused and not overlooked."""
    return sorted(path for path in folder.glob("[!.]*") if not path.is_dir())


def _split_folders(folder: Path) -> Iterator[tuple[Path, str]]:
    splits = SPLITS | PUBLISHERS_SPLITS
    for inner in sorted(folder.iterdir()):
        if inner.name.casefold() in splits and inner.is_dir():
            yield inner, splits[inner.name.casefold()]


def _candidates(folder: Path) -> list[Path]:
    return [x for x in _files(folder) if _may_be_text(x) and not names.is_second_copy(x)]


def _may_be_text(path: Path) -> bool:
    """nanoGPT and fairseq keep token ids beside the text, and nanoGPT the script that made them."""
    if path.suffix in (".bin", ".idx", ".npy", ".pkl") and path.exists():
        with path.open("rb") as file:
            return b"\0" not in file.read(1 << 16)
    return path.name != "prepare.py"


def _home(place: Path, data: DataConfig) -> Path:
    """The Hugging Face hub keeps a set's files in data/, or in a folder for each pair."""
    if any(names.split_of(path, SPLITS) == "train" for path in _files(place)):
        return place

    def is_for_pair(name: str) -> bool:
        codes = [[code] for code in next(iter(split_pair(name)), ())]
        return sorted(closest(language, codes) for language in data.languages) == [[0], [1]]

    inner = [x for x in place.iterdir() if x.is_dir() and (x.name == "data" or is_for_pair(x.name))]
    exact = [folder for folder in inner if folder.name == data.pair] or inner
    return _home(exact[0], data) if len(exact) == 1 else place


def _find(
    place: Path, data: DataConfig, pick: Callable[[str, list[Path]], Shards]
) -> dict[str, Shards]:
    if not place.is_dir():
        return {"train": [(place,)]}
    folder = _home(place, data)
    plain: dict[str, list[Path]] = {}
    publishers: dict[str, list[Path]] = {}
    for path in _candidates(folder):
        if split := names.split_of(path, SPLITS):
            plain.setdefault(split, []).append(path)
        elif not names.is_about_the_corpus(path):
            split = names.split_of(path, PUBLISHERS_SPLITS) or "train"
            publishers.setdefault(split, []).append(path)
    inside = [(split, _candidates(inner)) for inner, split in _split_folders(folder)]
    found = {name: pick(name, files) for name, files in plain.items()}
    for name, files in [*inside, *publishers.items()]:
        if files and name not in found:
            with contextlib.suppress(Unclear):  # a notice then names the files as not read
                found[name] = pick(name, files)
    held = listing(sorted(folder.glob("[!.]*"))) or "nothing"
    require(
        "train" in found,
        f"{folder} has no file named train.*, nor one clear corpus under another name; "
        f"it holds {held}" + _TOKEN_IDS * any(folder.glob("*.bin")),
    )
    return found


def _in_language(language: str, files: list[Path]) -> list[Path]:
    return [files[n] for n in closest(language, list(map(names.language_spellings, files)))]


def _sides(files: list[Path], data: DataConfig) -> list[list[Path]] | None:
    sides = [_in_language(language, files) for language in data.languages]
    if not any(sides):
        roles = ({"src", "source"}, {"tgt", "trg", "target"})
        sides = [[x for x in files if role & set(names.language_spellings(x))] for role in roles]
    # WMT's test sets come in both directions, each with a src and a ref.
    marked = [
        [path for path in side if role in names.words(path)]
        for side, role in zip(sides, ("src", "ref"), strict=True)
    ]
    sides = marked if all(marked) else _with_counterparts(sides)
    return sides if all(sides) and set(sides[0]).isdisjoint(sides[1]) else None


def _with_counterparts(sides: list[list[Path]]) -> list[list[Path]]:
    """IWSLT has a train.en of English alone beside train.tags.de-en.en and its German."""

    def name(path: Path) -> tuple[str, ...]:
        return tuple(word.rstrip("0123456789") for word in names.words(path)[:-1])

    common = set(map(name, sides[0])) & set(map(name, sides[1]))
    return [[path for path in side if name(path) in common] for side in sides] if common else sides


def _parallel_files(name: str, files: list[Path], data: DataConfig) -> Shards:
    def of_kind(*kinds: str) -> list[Path]:
        return [path for path in files if kind_of(path) in kinds]

    what, tables = f"the {name} set", of_kind(*names.TABLES)
    sides = _sides(of_kind("plain"), data)
    if sides is None and not tables:
        sides = _sides(of_kind("plain", "markup"), data)
    if sides is not None:
        source_files, target_files = (one_set(side + tables, what) for side in sides)
        require(
            len(source_files) == len(target_files),
            f"{files[0].parent} has {listing(source_files)}, but {listing(target_files)}",
        )
        return list(zip(source_files, target_files, strict=True))
    whole = tables or of_kind("parquet") or of_kind("tmx") or of_kind("markup")
    if whole := whole or list(filter(_is_text_with_tabs, of_kind("plain"))):
        return [(path,) for path in one_set(whole, what)]
    source, target = data.languages
    raise Unclear(
        f"{files[0].parent} has {listing(files)}, but --pair {data.pair} needs {name}.{source} "
        f"and {name}.{target}, or one {name}.tsv, .csv, .jsonl, .parquet or .tmx"
    )


def _is_text_with_tabs(path: Path) -> bool:
    lines = itertools.islice(read_lines(path), 20)
    return "txt" in names.words(path) and any("\t" in line for line in lines)
