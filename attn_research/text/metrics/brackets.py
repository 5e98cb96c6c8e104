"""Labelled bracket scores, as EVALB (Sekine and Collins) counts them."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from attn_research.core.errors import UserError
from attn_research.text.data.trees import ROOT, Tree, base_label


class Mismatch(UserError):
    """The two trees are not over the same words."""


@dataclass(frozen=True)
class Conventions:
    """The defaults are those of COLLINS.prm, with which published results are scored."""

    deleted: frozenset[str] = frozenset({ROOT, "-NONE-", ",", ":", "``", "''", "."})
    equal_labels: Mapping[str, str] = field(default_factory=lambda: {"PRT": "ADVP"})
    equal_words: Mapping[str, str] = field(default_factory=dict)

    def label(self, label: str) -> str:
        return self.equal_labels.get(base_label(label), base_label(label))


COLLINS = Conventions()


def _brackets(
    tree: Tree, kept: Iterable[bool], rules: Conventions
) -> tuple[list[str], collections.Counter[tuple[str, int, int]]]:
    words: list[str] = []
    found: collections.Counter[tuple[str, int, int]] = collections.Counter()
    keeps = iter(kept)

    def visit(node: Tree) -> None:
        start = len(words)
        if isinstance(node.children, str):
            if next(keeps):
                words.append(rules.equal_words.get(node.children, node.children))
            return
        for child in node.children:
            visit(child)
        if len(words) > start and base_label(node.label) not in rules.deleted:
            found[rules.label(node.label), start, len(words)] += 1

    visit(tree)
    return words, found


def bracket_counts(gold: Tree, guess: Tree, rules: Conventions = COLLINS) -> list[int]:
    """The matched, gold and guessed brackets.

    Where both trees have the same words, the gold tags say which are punctuation. That is EVALB
    given gold tags, as is usual for parsers that are not scored on tagging.
    """
    tagged = (gold, gold if gold.words() == guess.words() else guess)
    (gold_words, right), (words, guessed) = (
        _brackets(tree, (leaf.label not in rules.deleted for leaf in tags.leaves()), rules)
        for tree, tags in zip((gold, guess), tagged, strict=True)
    )
    if words != gold_words:
        raise Mismatch(f"the trees are over different words: {' '.join(gold_words)[:80]}")
    return [(right & guessed).total(), right.total(), guessed.total()]


def bracket_scores(counts: Sequence[Sequence[int]]) -> dict[str, float]:
    matched, gold, guessed = map(sum, zip(*counts, strict=True))
    return {
        "f1": 200 * matched / max(1, gold + guessed),
        "precision": 100 * matched / max(1, guessed),
        "recall": 100 * matched / max(1, gold),
    }


def right_branching(gold: Tree) -> Tree:
    """A baseline that knows no grammar: S over the sentence, and NP over each shorter suffix."""
    *others, tree = gold.leaves()
    for leaf in reversed(others):
        tree = Tree("NP", (leaf, tree))
    return Tree(ROOT, (Tree("S", tree.children if others else (tree,)),))
