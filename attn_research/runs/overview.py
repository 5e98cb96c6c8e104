"""What was read, for `attn prepare`."""

from typing import Any

import numpy as np

from attn_research.data import sources
from attn_research.data.store import SIDES
from attn_research.runs import identity
from attn_research.runs.config import RunConfig

_SAMPLES = 3


def overview(config: RunConfig) -> dict[str, Any]:
    store = identity.prepared(config)
    feed = config.task.feed(store, config.model, config.data, config.seed)
    sides = {name: store.side(name) for name in (SIDES if config.task.has_source else SIDES[1:])}
    count, tokenizer = store.facts["examples"]["train"], store.tokenizer
    picks = np.unique(np.linspace(0, count - 1, _SAMPLES).astype(int))
    return {
        "data": sources.label(config.data.source),
        "folder": str(store.folder),
        **store.facts,
        "notices": [*store.facts["notices"], *feed.notices],
        "dropped_long": feed.left_out,
        "tokens": {
            name: {
                "total": int(side.lengths.sum(dtype=np.int64)),
                "mean": float(side.lengths.mean()),
                "median": int(np.median(side.lengths)),
                "longest": int(side.lengths.max()),
            }
            for name, side in sides.items()
        },
        "samples": [
            [
                tokenizer.decode(side.tokens[side.starts[n] :][: side.lengths[n]].tolist())
                for side in sides.values()
            ]
            for n in picks
        ],
    }


def as_text(facts: dict[str, Any]) -> str:
    lines = [f"Read {facts['data']} into {facts['folder']}", ""]
    for split, count in facts["examples"].items():
        long = facts["dropped_long"] if split == "train" else 0
        parts = {
            "dropped for a blank side": facts["dropped_blank"].get(split),
            "dropped as too long": long,
            "also in train": facts["also_in_train"].get(split),
        }
        details = "".join(f", {n:,} {what}" for what, n in parts.items() if n is not None)
        lines.append(f"{split:<7}{count - long:,} kept{details}")
    lines += ["", f"A vocabulary of {facts['vocab_size']:,}. Training tokens, with EOS:"]
    for side, figures in facts["tokens"].items():
        lines.append(f"{side:<7}" + ", ".join(f"{k} {round(v, 1):,}" for k, v in figures.items()))
    for sample in facts["samples"]:
        lines += ["", *(f"  {text[:300]}{'…' * (len(text) > 300)}" for text in sample)]
    return "\n".join([*lines, "", *(f"notice: {notice}" for notice in facts["notices"])]).rstrip()
