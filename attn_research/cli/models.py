"""translate, evaluate, generate and export."""

import dataclasses
import json
import os
import queue
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from attn_research.cli.variants import classes_in
from attn_research.core.errors import require
from attn_research.core.files import missing
from attn_research.runs.load import evaluate_run, load_run
from attn_research.text.data.text import stream_lines
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.metrics.inputs import read_sources

_MOST_LINES = 2048  # held at once, and sorted by length among themselves


def open_model(name: str, arguments: Namespace) -> TextModel:
    """A name like owner/model is looked up on the hub, unless it could be a path."""
    path, pair = Path(name).expanduser(), getattr(arguments, "pair", None)
    on_hub = len(path.parts) == 2 and not path.is_absolute() and not path.parent.exists()
    on_hub &= "://" not in name
    if (path / "config.json").is_file() or (on_hub and not name.startswith("runs/")):
        from attn_research.text.pretrained.load import load_pretrained

        return load_pretrained(name, pair=pair or "en-de", mesh=arguments.mesh)
    require(pair is None, "--pair is for T5; a run translates in the direction that it learnt")
    model = load_run(name, variants=classes_in(arguments.code), mesh=arguments.mesh)
    require(isinstance(model, TextModel), f"{name} was trained on arrays, and reads no text")
    return model


def _arriving(lines: Iterator[str]) -> Iterator[list[str]]:
    """Whatever lines have come so far, so that a slow writer gets each answer at once."""
    waiting: queue.Queue[str | BaseException | None] = queue.Queue(_MOST_LINES)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except BaseException as error:
            waiting.put(error)

    def chunks() -> Iterator[list[str]]:
        most = _MOST_LINES // 16  # at first, so that output starts soon
        while True:
            items = [waiting.get()]
            items += [waiting.get() for _ in range(min(waiting.qsize(), most - 1))]
            yield [item for item in items if isinstance(item, str)]
            if isinstance(items[-1], BaseException):
                raise items[-1]
            if items[-1] is None:
                return
            most = _MOST_LINES

    threading.Thread(target=read, daemon=True).start()
    return chunks()


def translate(arguments: Namespace) -> None:
    if arguments.file == "-":
        # A reader of our own: Python cannot exit while a thread is blocked in sys.stdin's.
        lines = stream_lines(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), "stdin")
    else:
        if not Path(arguments.file).exists():
            raise missing(Path(arguments.file))
        lines = read_sources(Path(arguments.file))
    chunks, model, done = _arriving(lines), open_model(arguments.run, arguments), 0
    for chunk in chunks:
        outputs = model.translate(
            chunk, beam=arguments.beam, batch_size=arguments.batch_size, first_line=done + 1
        )
        print("".join(f"{line}\n" for line in outputs), end="", flush=True)
        done += len(chunk)


def evaluate(arguments: Namespace) -> None:
    variants = classes_in(arguments.code)
    result = evaluate_run(
        arguments.run, split=arguments.split, variants=variants, mesh=arguments.mesh
    )
    if arguments.json:
        print(json.dumps(result, indent=1))
        return
    signatures = result.pop("signatures")
    print(f"{arguments.run}, measured on {result.pop('data')}")
    for name, value in result.items():
        signature = signatures.get(name.removeprefix(f"{arguments.split}_"), "")
        print(f"{name:<24}{value:.4f}  {signature}".rstrip())


def generate(arguments: Namespace) -> None:
    searches = arguments.beam is not None or arguments.n_best is not None
    require(
        not searches or not (arguments.temperature or arguments.top_k or arguments.top_p),
        "--beam and --n-best search; they do not go with --temperature, --top-k or --top-p",
    )
    model, prompts = open_model(arguments.run, arguments), arguments.prompt
    common = {"max_tokens": arguments.max_tokens, "prefix": arguments.prefix}
    if searches:
        n_best = 1 if arguments.n_best is None else arguments.n_best
        found = model.search(prompts, beam=arguments.beam, n_best=n_best, **common)
        results = [[dataclasses.asdict(each) for each in best] for best in found]
    else:
        options = {name: getattr(arguments, name) for name in ("temperature", "top_k", "top_p")}
        texts = model.generate(prompts, seed=arguments.seed, **options, **common)
        results = [[{"text": text}] for text in texts]
    outputs = [
        {"prompt": p, **each} for p, best in zip(prompts, results, strict=True) for each in best
    ]
    if arguments.json:
        print(json.dumps(outputs, indent=1, ensure_ascii=False))
        return
    for output in outputs:
        score = f"{output['score']:.4f}\t" if arguments.n_best else ""
        print(f"{score}{'' if model.translates else output['prompt']}{output['text']}")


def export(arguments: Namespace) -> None:
    from attn_research.tools.export.run import export_run

    variants = classes_in(arguments.code)
    out = export_run(arguments.run, out=arguments.out, format=arguments.format, variants=variants)
    print(f"{out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
