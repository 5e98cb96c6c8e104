"""Preparing 50 and 500 MB of a language model's text in each format, and refusing what expands.

python -m benchmarks.large_text FOLDER [FORMAT ...]
"""

import bz2
import csv
import functools
import gzip
import itertools
import json
import lzma
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import pyarrow
from pyarrow import parquet

from benchmarks.large_corpus import WORDS, lexicon

MEGABYTES = (50, 500)
Documents = Iterator[list[str]]  # each is a list of sentences


def generate(path: Path, size: int) -> None:
    """Sentences of 20 words, with frequencies by Zipf's law."""
    random = np.random.default_rng(0)
    words = lexicon(random)
    with path.open("wb") as file:
        while file.tell() < size:
            chosen = words[(WORDS ** random.random((5000, 20)) ** 1.3).astype(int) - 1]
            file.write("".join(" ".join(row) + ".\n" for row in chosen.tolist()).encode())


def documents_of(path: Path) -> Documents:
    with path.open(encoding="utf-8") as file:
        while lines := list(itertools.islice(file, 100)):
            yield [line.removesuffix("\n") for line in lines]


def write_text(
    path: Path,
    documents: Documents,
    form: Callable[[list[str]], str] = lambda lines: "\n".join([*lines, ""]),
    opener: Callable[..., Any] = open,
    around: tuple[str, str] = ("", ""),
) -> None:
    with opener(path, "wb") as file:
        for text in itertools.chain(around[:1], map(form, documents), around[1:]):
            file.write(text.encode())


def write_parquet(path: Path, documents: Documents) -> None:
    with parquet.ParquetWriter(path, pyarrow.schema({"text": pyarrow.string()})) as file:
        while texts := list(map("\n".join, itertools.islice(documents, 5000))):
            file.write_table(pyarrow.table({"text": texts}))


def write_csv(path: Path, documents: Documents) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("sep=,\nid,text\n")
        csv.writer(file).writerows(enumerate(map("\n".join, documents)))


def paragraphs(lines: list[str]) -> str:
    """So long that the sample for the vocabulary is limited by its bytes, not its lines."""
    return "".join(" ".join(lines[n : n + 5]) + "\n" for n in range(0, len(lines), 5))


def units(lines: list[str]) -> str:
    return f'<tu><tuv xml:lang="de"><seg>{escape(" ".join(lines))}</seg></tuv></tu>\n'


text_with = functools.partial(functools.partial, write_text)
FORMATS: dict[str, Callable[[Path, Documents], None]] = {
    "lines.txt": write_text,
    "paragraphs.txt": text_with(form=paragraphs),
    "one-line.txt": text_with(form=lambda lines: " ".join([*lines, ""])),
    "documents.jsonl": text_with(form=lambda x: json.dumps({"text": "\n".join(x)}) + "\n"),
    "documents.parquet": write_parquet,
    "documents.csv": write_csv,
    "documents.tmx": text_with(form=units, around=("<tmx><body>", "</body></tmx>")),
    "lines.txt.gz": text_with(opener=functools.partial(gzip.open, compresslevel=1)),
    "lines.txt.xz": text_with(opener=functools.partial(lzma.open, preset=0)),
    "lines.txt.bz2": text_with(opener=bz2.open),
    "lines.txt.zst": text_with(opener=lambda path, _: pyarrow.output_stream(path, "zstd")),
}


def prepare(path: Path, status: int = 0) -> tuple[float, str]:
    """Its seconds of CPU, and a line about them."""
    command = [sys.executable, "-m", "attn_research", "prepare", "--sweep", "shakespeare"]
    command += ["--data", str(path), "--set", "data.unit=subword", "data.vocab_size=8000"]
    cache, start = path.with_name("cache"), time.perf_counter()
    with subprocess.Popen(
        command,
        env=os.environ | {"ATTN_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        _, ended, use = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(ended) == status, process.communicate()[1]
    seconds, busy = time.perf_counter() - start, use.ru_utime + use.ru_stime
    shutil.rmtree(cache)
    path.unlink()
    return busy, f"{seconds:.0f} s ({busy:.1f} s of CPU), {use.ru_maxrss * 1024 / 1e9:.2f} GB"


def refusals(folder: Path) -> None:
    (path := folder / "expands.txt.xz").write_bytes(lzma.compress(b"a\n" * 5_000_000) * 10_000)
    print(f"100 GB in xz, refused: {prepare(path, 2)[1]}")
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(11))
    for name in ("entities.tmx", "entities.xml"):
        body = f'<!DOCTYPE tmx [<!ENTITY e0 "a">{entities}]><tmx><tu><seg>&e11;</seg></tu></tmx>'
        (path := folder / name).write_text(body)
        print(f"100 GB in {name}, refused: {prepare(path, 2)[1]}", flush=True)


def main(folder: Path, formats: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sources = [folder / f"{size}.generated" for size in MEGABYTES]
    for source, size in zip(sources, MEGABYTES, strict=True):
        if not source.exists():
            generate(source, size * 10**6)
    if not formats:
        refusals(folder)
    for name in formats or FORMATS:
        results = []
        for source in sources:
            FORMATS[name](folder / name, documents_of(source))
            results.append(prepare(folder / name))
        (small, first), (large, second) = results
        print(f"{name}: {first}; {second}; {large / small:.1f} times the CPU", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
