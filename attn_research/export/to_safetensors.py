"""Any run's parameters under their own paths, with its config and tokenizer."""

from pathlib import Path
from typing import Any

from flax import traverse_util

from attn_research.export.source import Source, Write, save_json, save_weights
from attn_research.specs import to_json

FORMAT = 1


def convert(source: Source) -> Write:
    def write(folder: Path) -> None:
        flat: Any = traverse_util.flatten_dict(source.params, sep="/")
        save_weights(folder, flat)
        facts = {"format": FORMAT, "vocab_size": source.tokenizer.vocab_size}
        save_json(folder / "config.json", facts | {"config": to_json(source.config)})
        (folder / "tokenizer.model").write_bytes(source.tokenizer.model)

    return write
