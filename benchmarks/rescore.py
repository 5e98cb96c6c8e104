"""A Llama-shaped run's dev perplexity as `transformers` computes it, beside its record's.

python -m benchmarks.rescore RUN DEV.txt
"""

import argparse
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from attn_research import export_run
from attn_research.runs.record import Record


def perplexity(exported: Path, text: str, context: int) -> float:
    model = AutoModelForCausalLM.from_pretrained(exported).eval()
    tokenizer = AutoTokenizer.from_pretrained(exported)
    # The first token is predicted from a line break, as every other line's first is.
    [ids] = tokenizer("\n" + text, return_tensors="pt").input_ids
    total = 0.0
    with torch.no_grad():
        for inputs, labels in zip(ids[:-1].split(context), ids[1:].split(context), strict=True):
            [logits] = model(inputs[None]).logits
            total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
    return torch.tensor(total / (len(ids) - 1)).exp().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("dev", type=Path, help="the run's dev text")
    arguments = parser.parse_args()
    record = Record.read(arguments.run)
    with tempfile.TemporaryDirectory() as folder:
        export_run(arguments.run, out=folder, format="transformers")
        text, context = arguments.dev.read_text("utf-8"), record.config["task"]["context"]
        found = perplexity(Path(folder), text, context)
    print(f"record {record.metrics['dev_ppl']:.4f}, transformers {found:.4f}")


if __name__ == "__main__":
    main()
