"""Any run's parameters under their own paths, with its config and tokenizer."""

from pathlib import Path
from typing import Any

from flax import traverse_util

from attn_research.core.specs import to_json
from attn_research.text.data.hub_tokenizer import HubTokenizer
from attn_research.tools.export.source import Exported, Write, save_json, save_weights

FORMAT = 1


def convert(source: Exported) -> Write:
    def write(folder: Path) -> None:
        flat: Any = traverse_util.flatten_dict(source.params, sep="/")
        save_weights(folder, flat)
        tokenizer = source.tokenizer
        facts: dict[str, Any] = {
            "format": FORMAT,
            "vocab_size": tokenizer.vocab_size,
            "eos_id": tokenizer.eos,
        }
        if source.conventions is not None:
            facts |= {"start_id": tokenizer.start, "end_ids": tokenizer.ends}
            save_json(folder / "tokenizer_config.json", source.conventions.tokenizer_config)
        save_json(folder / "config.json", facts | {"config": to_json(source.config)})
        if isinstance(tokenizer, HubTokenizer):
            save_json(folder / "tokenizer.json", tokenizer.settings)
        else:
            (folder / "tokenizer.model").write_bytes(tokenizer.model)

    return write
