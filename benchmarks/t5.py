"""T5-small with beam 4, here and in `transformers`, on the same lines in interleaved rounds.

python -m benchmarks.t5 SOURCE.en REFERENCE.de [LINES]
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import transformers

from attn_research import load_pretrained
from attn_research.text.data.text import read_aligned
from attn_research.text.metrics.bleu import score
from attn_research.training.process import keep_freed_memory
from benchmarks.work import SEARCH

NAME, BATCH, ROUND = "google-t5/t5-small", 16, 125


def peer() -> Callable[[list[str]], list[str]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(NAME)

    def translate(lines: list[str]) -> list[str]:
        outputs: dict[str, str] = {}
        ordered = sorted(lines, key=len)
        for batch in (ordered[n : n + BATCH] for n in range(0, len(ordered), BATCH)):
            asked = [f"translate English to German: {line}" for line in batch]
            inputs = tokenizer(asked, padding=True, return_tensors="pt")
            cap = inputs.input_ids.shape[1] + SEARCH.extra_length
            ids = model.generate(
                **inputs, num_beams=SEARCH.beam, length_penalty=SEARCH.alpha, max_new_tokens=cap
            )
            outputs |= dict(
                zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
            )
        return [outputs[line] for line in lines]

    return translate


def main(paths: list[Path], count: int) -> None:
    keep_freed_memory()
    sources, references = map(list, zip(*itertools.islice(read_aligned(paths), count), strict=True))
    ours = load_pretrained(NAME)
    systems = {
        "ours": lambda lines: ours.translate(lines, batch_size=BATCH),
        "transformers": peer(),
    }
    outputs: dict[str, list[str]] = {name: [] for name in systems}
    seconds = dict.fromkeys(systems, 0.0)
    for first in range(0, count, ROUND):
        for name, translate in systems.items():
            start = time.process_time()
            outputs[name] += translate(sources[first : first + ROUND])
            seconds[name] += time.process_time() - start
    for name, lines in outputs.items():
        print(
            f"{name}: BLEU {score(lines, [references])['bleu']:.2f}, {seconds[name]:.0f} s of CPU"
        )
    print(f"our speed, compiling included: {seconds['transformers'] / seconds['ours']:.2f}×")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:3]], int(sys.argv[3]) if sys.argv[3:] else 500)
