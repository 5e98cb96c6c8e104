"""What is exported, and the files that several formats write."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from attn_research.core.errors import require
from attn_research.runs.config import RunConfig
from attn_research.text.data.hub_tokenizer import HubConventions, HubTokenizer
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.tasks import LanguageModelling, Translation
from attn_research.tools.export.fit import OTHERWISE

Weight = Float[np.ndarray, "*shape"]
Tree = Mapping[str, Any]  # nested, with a Weight at each leaf
Write = Callable[[Path], None]  # fills a folder


@dataclass(frozen=True)
class Exported:
    config: RunConfig
    params: Tree
    tokenizer: Tokenizer
    texts: list[str]  # held out, to try a converted tokenizer on

    @property
    def translates(self) -> bool:
        return isinstance(self.config.task, Translation)

    @property
    def conventions(self) -> HubConventions | None:
        """Those of the pretrained model that the run goes back to."""
        return self.tokenizer.conventions if isinstance(self.tokenizer, HubTokenizer) else None

    @property
    def longest(self) -> int:
        """The most positions that the run itself gives a stack."""
        task, decode = self.config.task, self.config.decode
        if isinstance(task, LanguageModelling):
            return task.context
        sources = 2 if self.config.model.decoder_only else 1
        return sources * decode.max_source_length + decode.extra_length + 1

    def check_task(self, tool: str, *tasks: type[Translation | LanguageModelling]) -> None:
        """Other tasks rewrite the text on its way in or out, which the tool would not."""
        kind = type(self.config.task)
        require(
            any(issubclass(kind, x) and kind.text_settings is x.text_settings for x in tasks),
            f"{tool} cannot hold task={kind.__name__} "
            f"(it needs {' or '.join(x.__name__ for x in tasks)}). {OTHERWISE}",
        )


def save_weights(folder: Path, weights: Mapping[str, Weight], **metadata: str) -> None:
    import safetensors.numpy

    # It would write a transposed view in the order of its memory.
    ordered = {name: np.asarray(weight, order="C") for name, weight in weights.items()}
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(ordered, metadata or None))


def save_json(path: Path, fields: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(fields, indent=1, ensure_ascii=False) + "\n", "utf-8")
