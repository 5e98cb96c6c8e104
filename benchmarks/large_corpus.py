"""Preparing, packing and resuming at WMT14's size, on generated text.

python -m benchmarks.large_corpus FOLDER [PAIRS]
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from attn_research import SCALES, override
from attn_research.runs.datasets import prepared

WORDS, CHUNK = 1_000_000, 50_000  # distinct words in each language; pairs generated at a time


def lexicon(random: np.random.Generator) -> np.ndarray:
    """Words of syllables, the frequent ones short."""
    syllables = [
        c + v + e for c in "bdfghklmnprstwz" for v in "aeiouä" for e in ("", "n", "r", "s")
    ]
    sizes = 1 + (np.log10(np.arange(1, WORDS + 1)) / 2).astype(int)
    parts = random.choice(np.array(syllables, object), (WORDS, sizes.max()))
    return np.array(["".join(row[:size]) for row, size in zip(parts, sizes, strict=True)], object)


def generate(folder: Path, pairs: int) -> None:
    """About 25 words a sentence with a long tail, and word frequencies by Zipf's law."""
    random = np.random.default_rng(0)
    lexicons = {language: lexicon(random) for language in ("en", "de")}
    folder.mkdir(parents=True)
    for first in range(0, pairs, CHUNK):
        lengths = 1 + random.gamma(2.8, 8.6, min(CHUNK, pairs - first))
        for language, words in lexicons.items():
            ends = np.cumsum(np.ceil(lengths * random.lognormal(0, 0.12, len(lengths)))).astype(int)
            text = words[(WORDS ** random.random(ends[-1]) ** 1.3).astype(int) - 1].tolist()
            spans = zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
            with (folder / f"train.{language}").open("a", encoding="utf-8") as file:
                file.writelines(" ".join(text[start:end]) + ".\n" for start, end in spans)


def main(folder: Path, pairs: int) -> None:
    os.environ["ATTN_CACHE"] = str(folder / "cache")
    for count in (pairs // 10, pairs):
        generate(text := folder / str(count), count)
        command = [sys.executable, "-m", "attn_research", "prepare", "--scale", "paper"]
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([*command, "--data", str(text)], check=True, capture_output=True)
        seconds, use = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        busy = use.ru_utime + use.ru_stime - before.ru_utime - before.ru_stime
        size = sum(path.stat().st_size for path in text.iterdir()) / 2**30
        print(
            f"{count:,} pairs ({size:.2f} GiB) prepared in {seconds:.0f} s ({busy:.0f} s of CPU), "
            f"with at most {use.ru_maxrss / 2**20:.2f} GiB",
            flush=True,
        )

    config, start = override(SCALES["paper"], {"data.source": str(text)}), time.process_time()
    feed = config.text_task.feed(prepared(config), config.model, config.data, seed=0)
    rows = round(config.train.batch_tokens / feed.tokens_per_row)
    feed.rows(90_000 * rows + np.arange(rows))
    print(f"the batch of step 90,000 takes {time.process_time() - start:.1f} s of CPU from cold")
    start, filled = time.process_time(), []
    for step in range(90_001, 90_501):
        batch = feed.rows(step * rows + np.arange(rows))
        assert batch.source is not None
        filled.append([(x.segments > 0).sum() for x in (batch.source, batch.target)])
    rate = np.sum(filled, axis=0)[1] / (time.process_time() - start)
    slots = batch.source.ids.size + batch.target.ids.size if batch.source else 0
    print(
        f"{np.sum(filled) / len(filled) / slots:.1%} of slots filled; {rate:,.0f} target tokens/s"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 4_500_000)
