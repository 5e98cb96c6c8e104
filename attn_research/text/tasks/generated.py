"""A task that makes its own examples, such as a probe of copying or recall."""

import abc
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from attn_research.core.cache import cached
from attn_research.core.errors import UserError
from attn_research.core.files import cache_folder, digest
from attn_research.layers.model_config import ModelConfig
from attn_research.text.data.config import DataConfig
from attn_research.text.data.folders import Split
from attn_research.text.data.prepare import Corpus
from attn_research.text.data.text import Pair
from attn_research.text.tasks.pairs import PairTask


@dataclass(frozen=True, kw_only=True)
class GeneratedTask(PairTask):
    """Subclass as a frozen dataclass with `example`. The loss is on the answers alone.

    A report counts the seeds that solve the task: those that end below 15% of the loss of a
    trivial model. The others are results like any other, and are never left out as collapsed.

    Args:
        train_examples: How many are drawn for training.
        held_out_examples: How many are drawn for the dev set, and as many for the test set.

    Examples:
        >>> from random import Random
        >>> @dataclass(frozen=True)
        ... class Reverse(GeneratedTask):
        ...     def example(self, random):
        ...         letters = random.choices("abcdef", k=3)
        ...         return " ".join(letters), " ".join(reversed(letters))
        >>> Reverse(train_examples=5000).example(Random(0))
        ('f e c', 'c e f')
    """

    train_examples: int = 100_000
    held_out_examples: int = 1000

    @abc.abstractmethod
    def example(self, random: Random) -> tuple[str, str]:
        """A prompt and its answer, drawn with `random` and no other source of chance."""

    def check(self, model: ModelConfig, data: DataConfig) -> None:
        if min(self.train_examples, self.held_out_examples) < 1:
            raise ValueError("task.train_examples and task.held_out_examples must be at least 1")
        if (data.source, data.columns, data.header) != ("synthetic", None, None):
            raise ValueError(
                f"{type(self).__name__} makes its own text, so it needs data.source=synthetic, "
                "and no columns or header"
            )

    def data_name(self, data: DataConfig) -> str:
        return f"text made by {type(self).__name__}"

    def corpus(self, data: DataConfig) -> Corpus:
        held_out = dict.fromkeys(("dev", "test"), self.held_out_examples)
        sizes = held_out | {"train": self.train_examples}
        texts = {split: _draw(self, split, size) for split, size in sizes.items()}
        if _draw(self, "dev", self.held_out_examples) != texts["dev"]:
            raise UserError(
                f"{type(self).__name__}.example gave other examples the second time; draw only "
                "from its argument"
            )

        def write(folder: Path) -> None:
            for split, examples in texts.items():
                (folder / f"{split}.json").write_text(json.dumps(examples), "utf-8")

        # Named after the text itself, so that no edit to the task can meet an old copy.
        folder = cached(cache_folder() / "texts" / f"generated-{digest(texts)}", write)
        paths = {split: folder / f"{split}.json" for split in texts}
        splits = {x: Split((path,), functools.partial(_read, path)) for x, path in paths.items()}
        return Corpus("generated", splits)


def _draw(task: GeneratedTask, split: str, size: int) -> list[Pair]:
    random = Random(split)
    examples = [task.example(random) for _ in range(size)]
    for example in examples:
        match example:
            case (str(prompt), str(answer)) if prompt.strip() and answer.strip():
                continue
        raise UserError(
            f"{type(task).__name__}.example must give a prompt and an answer, both text and "
            f"neither blank, not {example!r}"
        )
    return examples


def _read(path: Path) -> Iterator[Pair]:
    return ((prompt, answer) for prompt, answer in json.loads(path.read_bytes()))
