"""Penn-format trees, and the flat form in which a model reads and writes them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from attn_research.core.errors import UserError

MAX_DEPTH = 200
MAX_TREE_TOKENS = 100_000
ROOT, UNKNOWN_TAG = "TOP", "XX"
_ROOTS = ("", "TOP", "ROOT", "S1")
# Only ASCII spaces part words: treebanks keep thin and no-break spaces inside one.
_TOKEN = re.compile(r"[()]|[^()\s]+", re.ASCII)


class Tree(NamedTuple):
    """A phrase, whose children are trees; or a tag, whose one child is a word."""

    label: str
    children: "tuple[Tree, ...] | str"

    def __str__(self) -> str:
        inside = (
            self.children if isinstance(self.children, str) else " ".join(map(str, self.children))
        )
        return f"({self.label} {inside})"

    def leaves(self) -> "list[Tree]":
        if isinstance(self.children, str):
            return [self]
        return [leaf for child in self.children for leaf in child.leaves()]

    def words(self) -> list[str]:
        return [str(leaf.children) for leaf in self.leaves()]


def parse_trees(lines: Iterable[str], name: str) -> Iterator[Tree]:
    """One tree a line, or trees spread over many lines."""
    open_: list[list[Tree | str]] = []
    start = size = 0
    for number, line in enumerate(lines, 1):
        for token in _TOKEN.findall(line):
            if not open_:
                start, size = number, 0
                if token != "(":
                    raise UserError(f"{name}, line {number}: {token[:30]!r} is outside any tree")
            size += 1
            if token == "(":
                open_.append([])
            elif token != ")":
                open_[-1].append(token)
            elif len(open_) == 1:
                yield _closed(open_.pop(), f"{name}, line {number}")
            else:
                tree = _closed(open_.pop(), f"{name}, line {number}")
                open_[-1].append(tree)
            if len(open_) > MAX_DEPTH or size > MAX_TREE_TOKENS:
                raise UserError(
                    f"{name}, line {start}: the tree is over the limit of {MAX_DEPTH} levels or "
                    f"{MAX_TREE_TOKENS:,} tokens; is a closing bracket missing?"
                )
    if open_:
        raise UserError(f"{name}, line {start}: the tree that starts here is never closed")


def _closed(items: list[Tree | str], where: str) -> Tree:
    label = str(items.pop(0)) if items and isinstance(items[0], str) else ""
    if label and len(items) == 1 and isinstance(items[0], str):
        return Tree(label, items[0])
    trees = tuple(item for item in items if isinstance(item, Tree))
    if not trees or len(trees) < len(items):
        raise UserError(f"{where}: ({label[:30]} …) must hold either one word or only brackets")
    return Tree(label, trees)


def base_label(label: str) -> str:
    """NP-SBJ-1 is NP, but -LRB- and -NONE- are whole."""
    return label if label.startswith("-") else re.split("[-=]", label)[0]


def normalised(tree: Tree) -> Tree | None:
    """Under one root, without function tags and traces. None if no word is left."""

    def pruned(node: Tree) -> Iterator[Tree]:
        if isinstance(node.children, str):
            if node.label != "-NONE-":
                yield node
        elif children := tuple(kept for child in node.children for kept in pruned(child)):
            label = base_label(node.label)
            yield from children if label in _ROOTS else [Tree(label, children)]

    top = tuple(pruned(tree))
    return Tree(ROOT, top) if top else None


def linearise(tree: Tree) -> str:
    """Vinyals et al. 2015, keeping the tags: `(S (NP _DT _NN )NP (VP _VBD )VP )S`."""

    def flat(node: Tree) -> str:
        if isinstance(node.children, str):
            return f"_{node.label}"
        inside = " ".join(map(flat, node.children))
        return inside if node is tree else f"({node.label} {inside} ){node.label}"

    return flat(tree)


def escaped_words(sentence: str) -> list[str]:
    return _TOKEN.findall(sentence.replace("(", "-LRB-").replace(")", "-RRB-"))


def delinearise(text: str, words: Sequence[str]) -> Tree:
    """A well-formed tree over exactly these words, whatever the text.

    Open brackets are closed, stray closers and surplus tags are ignored, and words that have no
    tag are added to the last top-level phrase.
    """
    open_: list[tuple[str, list[Tree]]] = [(ROOT, [])]
    used = 0

    def close() -> None:
        label, children = open_.pop()
        if children:
            open_[-1][1].append(Tree(label, tuple(children)))

    for kind, label in re.findall(r"(?<!\S)([()_])([^()\s]+)(?!\S)", text):
        if kind == "(" and len(open_) < MAX_DEPTH - 1:
            open_.append((label, []))
        elif kind == ")" and len(open_) > 1:
            close()
        elif kind == "_" and used < len(words):
            open_[-1][1].append(Tree(label, words[used]))
            used += 1
    while len(open_) > 1:
        close()
    top, missing = open_[0][1], tuple(Tree(UNKNOWN_TAG, word) for word in words[used:])
    if top and not isinstance(last := top[-1].children, str):
        return Tree(ROOT, (*top[:-1], Tree(top[-1].label, last + missing)))
    return Tree(ROOT, (*top, *missing))
