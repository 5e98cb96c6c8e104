"""Real English with no download: the docstrings and comments of our own dependencies.

Code is left out. A tiny model learns to copy from its context at some step that luck decides, and
on code that step would decide every comparison.
"""

import importlib.metadata
import importlib.util
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

from attn_research.core.errors import log
from attn_research.core.files import digest
from attn_research.text.data import passages

# By the name that each is imported under. Every install has them all.
PACKAGES = {
    **{x: x for x in ("etils", "flax", "jax", "matplotlib", "numpy", "optax", "pyarrow", "rich")},
    "scipy": "scipy",
    "PIL": "pillow",
    "fontTools": "fonttools",
    "orbax.checkpoint": "orbax-checkpoint",
    "tensorflow_datasets": "tensorflow-datasets",
}
_PROSE = re.compile(r'(?ms)"""(.*?)"""|((?:^[ \t]*#[^\n]*\n)+)')
_FEWEST_WORDS, _LEAST_LETTERS = 5, 0.65  # the second is a share of a paragraph's characters
_HELD_OUT = {0: "dev", 1: "test"}  # by the hash of a file's name, modulo the next
_PARTS = 16
_LONGEST_HELD_OUT = 20_000  # characters; a few long files would be most of the dev set


def versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in PACKAGES.values()}


def write_corpus(folder: Path) -> None:
    log.info("collecting the docstrings and comments of the installed dependencies")
    write_splits(dict(_sources()), folder)


def _sources() -> Iterator[tuple[str, str]]:
    """Each file's text, by its name within its package. No package is imported for that."""
    for package in PACKAGES:
        top, *inner = package.split(".")
        spec = importlib.util.find_spec(top)
        for place in (spec and spec.submodule_search_locations) or ():
            for path in Path(place, *inner).rglob("*.py"):
                with tokenize.open(path) as file:
                    yield f"{top}/{path.relative_to(place).as_posix()}", file.read()


def paragraphs(source: str) -> Iterator[str]:
    """Each on one line, without examples, tables or rules."""
    for docstring, comment in _PROSE.findall(source):
        for block in re.split(r"\n\s*\n", docstring or re.sub(r"(?m)^[ \t]*#+", "", comment)):
            text = " ".join(words := [word for word in block.split() if word.strip("-=")])
            is_prose = sum(map(str.isalpha, text)) >= _LEAST_LETTERS * len(text)
            if (
                len(words) >= _FEWEST_WORDS
                and is_prose
                and ">>>" not in text
                and text.isprintable()
            ):
                yield text


def write_splits(sources: dict[str, str], folder: Path) -> None:
    """A file goes to one split whole, and a paragraph is kept only where it is first met."""
    splits: dict[str, list[str]] = {"train": [], "dev": [], "test": []}
    seen: set[str] = set()
    for name in sorted(sources, key=digest):
        new = [x for x in dict.fromkeys(paragraphs(sources[name])) if x not in seen]
        seen.update(new)
        part = int(digest(name), 16) % _PARTS if sum(map(len, new)) <= _LONGEST_HELD_OUT else -1
        splits[_HELD_OUT.get(part, "train")] += new
    train = "\n".join([*splits["train"], ""])
    # The search goes by strides, so leaving lines out can bring further copies to light.
    while any(copied := passages.fresh_parts([splits[x] for x in _HELD_OUT.values()], [train])):
        for name, lines in zip(_HELD_OUT.values(), copied, strict=True):
            splits[name] = [line for n, line in enumerate(splits[name]) if n not in lines]
    for name, lines_of_split in splits.items():
        (folder / f"{name}.txt").write_bytes("".join(f"{x}\n" for x in lines_of_split).encode())
