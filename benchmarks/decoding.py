"""Beam search beside CTranslate2's, with the same weights and sentences, in turns."""

import argparse
import dataclasses
import json
import statistics
import tempfile
from pathlib import Path

from attn_research.core.files import local_path
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.metrics import bleu
from benchmarks.arena import Entry, contest
from benchmarks.speed import best, child_platform, ratio, set_ups
from benchmarks.work import SEARCH, Decoding

NAMES = {
    "ours.decode": "attn-research",
    "ours.early_stop": "attn-research, early stop",
    "ctranslate.decode": "CTranslate2",
}


def entries(shape: str, platform: str, every_set_up: bool) -> list[Entry]:
    found = set_ups("ours.decode", "jax", platform, plain=False)
    if shape == "small":  # the paper's base is held to given lengths, so no rule stops it
        found += set_ups("ours.early_stop", "jax", platform, plain=False)
    found += set_ups("ctranslate.decode", "ctranslate2", platform)
    return [entry for entry in found if entry.per_core or every_set_up or platform != "cpu"]


def quality(work: Decoding, system: str) -> str:
    if work.shape != "small":
        return ""
    words = Tokenizer((local_path(work.run) / "tokenizer.model").read_bytes())
    outputs = map(words.decode, json.loads((work.outputs / system).read_text()))
    references = [reference for _, reference in work.examples(words)]
    return f"{bleu.score(list(outputs), [references])['bleu']:.2f}"


def compare(work: Decoding, options: argparse.Namespace, platform: str) -> None:
    # The paper's base is held to each batch's mean length, so another size would be other work.
    sizes = options.batch_sizes if work.shape == "small" else [SEARCH.batch_size]
    set_up = entries(work.shape, platform, options.every_set_up)
    chosen = [dataclasses.replace(x, batch_size=size) for x in set_up for size in sizes]
    rates = contest(chosen, work, options.rounds, warm_turns=1)
    has_peer = any(entry.library == "ctranslate2" for entry in rates)
    print("| System | Allocator setting | Processes | Batch | Sentences/s | ÷ their best | BLEU |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for entry, each in rates.items():
        cells = [NAMES[entry.system], "yes" if entry.allocator else "no", len(entry.homes())]
        cells += [str(entry.batch_size), f"{statistics.median(each):,.1f}"]
        cells += [ratio(each, best(rates, "ctranslate")) if has_peer else ""]
        print(f"| {' | '.join(map(str, cells))} | {quality(work, entry.system)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("run", help="a finished run of the small base")
    shapes = ("small", "paper")
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 64, 128])
    parser.add_argument(
        "--every-set-up",
        action="store_true",
        help="on a CPU, also one process on all cores, which is slower than one on each",
    )
    options, platform = parser.parse_args(), child_platform()
    for shape in options.shapes:
        print(f"\n{shape}, on {platform}", flush=True)
        every = 8 if (shape, platform) == ("paper", "cpu") else 1
        with tempfile.TemporaryDirectory() as folder:
            work = Decoding(shape, options.run, every, SEARCH.batch_size, Path(folder))
            compare(work, options, platform)


if __name__ == "__main__":
    main()
