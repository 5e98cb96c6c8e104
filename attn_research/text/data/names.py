"""What a file's name says: its split, its format, its language and its place among shards."""

import re
from collections.abc import Sequence
from pathlib import Path

from attn_research.core.errors import UserError
from attn_research.text.data.compressed import plain_name

SPLITS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation"), "dev"
)
# These count only where no file has one of the names above.
PUBLISHERS_SPLITS = {"newsdev": "dev"} | dict.fromkeys(("devtest", "tst", "newstest"), "test")
TABLES = ("tsv", "csv", "json")
_KINDS = {
    **{kind: kind for kind in ("tsv", "csv", "parquet", "tmx")},
    **dict.fromkeys(("jsonl", "ndjson", "json"), "json"),
    **dict.fromkeys(("xml", "sgm", "sgml"), "markup"),
}
_SHARD = re.compile(r"[._-]?(?<!\d)(\d{1,6})-of-(\d{1,6})(?:-[0-9a-f]{8,})?")
_NUMBER = re.compile(r"(?<![^._-])(\d+)(?![^._-])")
_SPLIT = rf"(?:{'|'.join(SPLITS | PUBLISHERS_SPLITS)})\d*"


class Unclear(UserError):
    """The names do not single out one set of files."""


def _stem(path: Path) -> str:
    name = _SHARD.sub("", plain_name(path).casefold())
    return re.sub(r"\.\d+$", "", name).removesuffix(".txt")


def words(path: Path) -> list[str]:
    return re.split(r"[._-]", plain_name(path).casefold())


def split_of(path: Path, splits: dict[str, str]) -> str | None:
    plain = (word.rstrip("0123456789") for word in words(path))
    return next((splits[word] for word in plain if word in splits), None)


def kind_of(path: Path) -> str:
    """One of tsv, csv, json, parquet, tmx, markup and plain."""
    *others, ending = re.split(r"[._]", _stem(path))
    kind = _KINDS.get(ending, "plain") if others else "plain"
    # A table may be saved as train.tsv.txt, but dev.sgm.txt is the text taken out of dev.sgm.
    return kind if kind in TABLES or words(path)[-1] != "txt" else "plain"


def language_spellings(path: Path) -> list[str]:
    """What could be the code in train.de, train.pt-BR, eng_Latn.dev or src-train.txt."""
    stem = re.sub(r"\.(xml|sgml?)$", "", _stem(path))
    stems = {stem, re.sub(rf"^{_SPLIT}-|[._-]{_SPLIT}$", "", stem)}
    return [each[start.end() :] for each in stems for start in re.finditer(r"^|[._]", each)]


def is_about_the_corpus(path: Path) -> bool:
    return bool(re.match(r"(?i)readme|licen[cs]e|copying|_about|dataset_info", path.name))


def is_second_copy(path: Path) -> bool:
    """As wget names a file that it fetches again: train.tsv.1."""
    return path.suffix[1:].isdecimal() and path.with_suffix("").exists()


def one_set(paths: Sequence[Path], what: str) -> tuple[Path, ...]:
    """A single file, or all the shards of one, in order."""
    if len({_SHARD.sub(r"/\2", path.name) for path in paths}) == 1 and _SHARD.search(paths[0].name):
        return _counted_shards(paths)
    if len(paths) == 1:
        return (paths[0],)
    pieces = [_NUMBER.split(path.name) for path in paths]
    if len(set(map(len, pieces))) == 1:
        differing = [n for n, each in enumerate(zip(*pieces, strict=True)) if len(set(each)) > 1]
        if len(differing) == 1 and differing[0] % 2:
            numbers = [int(each[differing[0]]) for each in pieces]
            if sorted(numbers) in (list(range(first, first + len(paths))) for first in (0, 1)):
                return tuple(path for _, path in sorted(zip(numbers, paths, strict=True)))
    raise Unclear(
        f"{paths[0].parent} has several files that could be {what}: {listing(paths)}. Keep one, "
        "or if they are parts of one set, number them without a gap, as in train.1.tsv"
    )


def _counted_shards(paths: Sequence[Path]) -> tuple[Path, ...]:
    matches = [match for path in paths if (match := _SHARD.search(path.name))]
    shards = {int(match[1]): path for match, path in zip(matches, paths, strict=True)}
    example, total = matches[0], int(matches[0][2])
    first = int(0 not in shards and total in shards)
    for number in range(first, first + total):
        if number not in shards:
            start, end = example.span(1)
            name = f"{example.string[:start]}{number:0{end - start}}{example.string[end:]}"
            raise UserError(f"{paths[0].parent} lacks the shard {name}")
    if len(paths) != total:
        raise Unclear(f"{paths[0].parent} has more than {total} shards: {listing(paths)}")
    return tuple(shards[number] for number in sorted(shards))


def listing(paths: Sequence[Path], within: Path | None = None) -> str:
    names = [str(path.relative_to(within or path.parent)) for path in paths[:12]]
    return ", ".join(names) + f" and {len(paths) - 12:,} more" * (len(paths) > 12)
