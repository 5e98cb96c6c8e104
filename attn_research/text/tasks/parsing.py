"""Constituency parsing, section 6.3: words in, a linearised tree out."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attn_research.core.errors import require
from attn_research.layers.model_config import ModelConfig
from attn_research.text.data import folders, sources, trees
from attn_research.text.data.config import DataConfig
from attn_research.text.data.prepare import Corpus
from attn_research.text.data.text import Pair, read_aligned
from attn_research.text.data.tokenizer import Tokenizer
from attn_research.text.decoding.text_model import TextModel
from attn_research.text.metrics.brackets import bracket_counts, bracket_scores, right_branching
from attn_research.text.tasks.pairs import PairTask
from attn_research.training.workload import Evaluation


@dataclass(frozen=True)
class Parsing(PairTask):
    """Constituency parsing of the Penn-format trees in `data.source`, judged by bracket F1.

    Examples:
        >>> RunConfig(task=Parsing(), data=DataConfig(source="my-treebank")).task
        Parsing()
    """

    def check(self, model: ModelConfig, data: DataConfig) -> None:
        if data.unit != "subword":
            raise ValueError("parsing needs data.unit=subword")

    def corpus(self, data: DataConfig) -> Corpus:
        require(not sources.is_named(data.source), "parsing needs --data FOLDER, with Penn trees")
        folders.check_options(data, [])
        found = folders.single_files(sources.locate(data, parallel=False), data, data.languages[0])
        files = {name: tuple(path for (path,) in shards) for name, shards in found.items()}
        splits = {
            name: folders.Split(paths, functools.partial(_examples, paths))
            for name, paths in files.items()
        }
        return Corpus("parsing", splits, whole_words=_symbols)

    def text_settings(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return super().text_settings(tokenizer) | {
            "adapt": lambda sentence: " ".join(trees.escaped_words(sentence)),
            "render": lambda sentence, output: str(_tree(sentence, output)),
        }

    def evaluate(self, model: TextModel, examples: list[Pair], data: DataConfig) -> Evaluation:
        outputs = model.translate([sentence for sentence, _ in examples])
        guesses = trees.parse_trees(outputs, "the output")
        golds = [_tree(*example) for example in examples]
        counts = [bracket_counts(*both) for both in zip(golds, guesses, strict=True)]
        baseline = bracket_scores([bracket_counts(gold, right_branching(gold)) for gold in golds])
        metrics = bracket_scores(counts) | {"f1_right_branching": baseline["f1"]}
        signature = "EVALB|COLLINS.prm|gold tags|all lengths"
        return Evaluation(metrics, {"f1": signature}, {"f1": counts}, outputs=outputs)


def _tree(sentence: str, linearised: str) -> trees.Tree:
    return trees.delinearise(linearised, trees.escaped_words(sentence))


def _examples(paths: Iterable[Path]) -> Iterator[Pair]:
    for path in paths:
        for tree in trees.parse_trees((line for (line,) in read_aligned([path])), str(path)):
            kept = trees.normalised(tree)
            yield ("", "") if kept is None else (" ".join(kept.words()), trees.linearise(kept))


def _symbols(examples: Iterable[Pair]) -> list[str]:
    return sorted({symbol for _, target in examples for symbol in target.split()})
