"""Preparing a language model's text. Its files are read once, into a plain scratch copy."""

import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from attn_research.core.errors import counted, require
from attn_research.text.data.folders import Split
from attn_research.text.data.store import TokenWriter
from attn_research.text.data.text import MAX_LINE_LENGTH, Pair, Unfinished
from attn_research.text.data.tokenizer import (
    DOCUMENT_END,
    LONGEST_LEARNT,
    Tokenizer,
    cut_before_spaces,
)
from attn_research.text.data.vocabulary import sample_stride

_BLOCK = 1 << 19  # characters of whole lines
_PART = 1 << 14  # characters of a line that is too long for a block
_WHITE_LINE = re.compile(r"(?m)^[^\S\n]+\n")


class RunningText:
    def __init__(self, splits: dict[str, Split], scratch: IO[bytes]) -> None:
        self.notices: list[str] = []
        self.blank = dict.fromkeys(splits, 0)
        self.held_out = {
            name: _examples("".join(_blocks(split)))
            for name, split in splits.items()
            if name != "train"
        }
        self._scratch, self._lines, self._characters = scratch, 0, 0
        self._sizes: list[int] = []  # of the blocks in the copy, in bytes
        for block in _blocks(splits["train"]):
            self._push(block)
        if "dev" not in self.held_out:
            self._hold_out_dev()

    def _push(self, block: str) -> None:
        self._sizes.append(self._scratch.write(block.encode()))
        self._lines += block.count("\n")
        self._characters += len(block)

    def _pop(self) -> str:
        size = self._sizes.pop()
        start = self._scratch.seek(self._scratch.tell() - size)
        block = self._scratch.read(size).decode()
        self._scratch.seek(start)
        self._lines -= block.count("\n")
        self._characters -= len(block)
        return block

    def train(self) -> Iterator[str]:
        self._scratch.seek(0)
        return (self._scratch.read(size).decode() for size in self._sizes)

    def _hold_out_dev(self) -> None:
        """The last tenth: of whole lines if they are short and many, or else of characters."""
        many_lines, kept, last = self._lines >= 10, math.ceil(0.9 * self._characters), []
        while self._sizes and self._characters >= kept - LONGEST_LEARNT:
            last.append(self._pop())
        text, cut = "".join(reversed(last)), kept - self._characters - 1
        start, end = text.rfind("\n", 0, cut) + 1, text.index("\n", cut)
        if many_lines and _is_short(text[start:end]):
            cut = end if end + 1 < len(text) else start - 1
        elif cut < end:
            cut = max(text.rfind(" ", max(start, cut - 32), cut + 1), 0) or cut
        # The line end takes the place of a space, but of no other character.
        train, dev = text[:cut], text[cut + (text[cut] in " \n") :]
        require(bool(train.strip() and dev.strip()), "there is no dev set, and too little text")
        self._push(train + "\n")
        self.held_out["dev"] = _examples(dev)
        held = counted(
            len(self.held_out["dev"]), "line", "(the last tenth) is", "(the last tenth) are"
        )
        self.notices.append(f"there is no dev set, so {held} held out")

    def sample(self) -> Iterator[str]:
        def lines() -> Iterator[str]:
            for block in self.train():
                for line in block.removesuffix("\n").split("\n"):
                    if _is_short(line):
                        yield line
                    else:
                        parts = cut_before_spaces(line, LONGEST_LEARNT // 4)
                        yield from (part.removeprefix(" ") for part in parts)

        stride = sample_stride(self._lines, sum(self._sizes))
        return filter(None, itertools.islice(lines(), 0, None, stride))

    def write_tokens(self, writer: TokenWriter, tokenizer: Tokenizer) -> dict[str, Any]:
        written = line_start = 0
        for tokens, line_ends in tokenizer.stream(self.train()):
            lengths = np.diff(written + line_ends, prepend=line_start)
            require(bool((lengths < 2**31).all()), "a line is over the limit of 2^31 tokens")
            written, line_start = written + len(tokens), line_start + lengths.sum()
            writer.write("target", tokens, lengths)
            writer.write("source", np.full(len(lengths), tokenizer.eos), np.ones_like(lengths))
        self.held_out = {name: _with_markers(x, tokenizer) for name, x in self.held_out.items()}
        marks, reasons = self._conventions(tokenizer)
        text_hash, inside_line = hashlib.sha256(marks.encode()), False
        for block in self.train():
            # As a pair's hash is, with an empty source: each side is followed by a NUL.
            lines = block.removesuffix("\n").replace("\n", "\0\0")
            text_hash.update(b"\0" * (not inside_line) + lines.encode())
            inside_line = not block.endswith("\n")
            text_hash.update(b"\0" * (not inside_line))
        return {
            "train_hash": text_hash.hexdigest()[:16],
            "read_otherwise": reasons,
            "examples": {"train": self._lines} | {k: len(x) for k, x in self.held_out.items()},
        }

    def _conventions(self, tokenizer: Tokenizer) -> tuple[str, list[str]]:
        """How the text is read otherwise than as plain lines: for its hash, and in words.

        Stored runs that read it as plain lines are thus kept apart only where that mattered.
        """

        def anywhere(found: Callable[[Iterable[str]], bool]) -> bool:
            return found(self.train()) or any(found([text_of(x)]) for x in self.held_out.values())

        def cut_otherwise(blocks: Iterable[str]) -> bool:
            own, plain = itertools.tee(blocks)
            streams = tokenizer.stream(own), Tokenizer.stream(tokenizer, plain)
            ids = (itertools.chain.from_iterable(x.tokens.tolist() for x in s) for s in streams)
            return any(a != b for a, b in itertools.zip_longest(*ids))

        documents = anywhere(lambda blocks: any(DOCUMENT_END in block for block in blocks))
        whole = not tokenizer.by_lines and (documents or anywhere(cut_otherwise))
        ids = [tokenizer.start, tokenizer.ends[0] if documents else None, whole or None]
        reasons = {
            "each window starts with the model's start token": tokenizer.start is not None,
            "each document ends in the model's end token": documents,
            "the text is tokenised whole, and not line by line": whole,
            "a marker in the text counts as no bytes": any(
                markers.strip(DOCUMENT_END) for x in self.held_out.values() for markers, _ in x
            ),
            "a line of white space alone is kept": anywhere(
                lambda blocks: any(map(_WHITE_LINE.search, blocks))
            ),
        }
        return str(ids) * (ids != [None] * 3), [text for text, holds in reasons.items() if holds]


def _with_markers(examples: list[Pair], tokenizer: Tokenizer) -> list[Pair]:
    """A held-out line's source holds its markers, so that its hash shows how it is scored."""
    return [(tokenizer.markers_in(line), line.removesuffix(DOCUMENT_END)) for _, line in examples]


def text_of(examples: Iterable[Pair]) -> str:
    """Held-out lines as `Tokenizer.stream` takes them."""
    return "".join(f"{line}{DOCUMENT_END * (DOCUMENT_END in x)}\n" for x, line in examples)


def _is_short(line: str) -> bool:
    return len(line) <= LONGEST_LEARNT // 4 or len(line.encode()) <= LONGEST_LEARNT


def _examples(text: str) -> list[Pair]:
    return [("", line) for line in text.removesuffix("\n").split("\n")]


def _blocks(examples: Iterable[Pair]) -> Iterator[str]:
    """The text, as runs of whole lines and as parts of very long lines."""
    lines: list[str] = []
    size, rest = 0, ""
    for _, line in examples:
        is_long = rest or isinstance(line, Unfinished) or len(line) > MAX_LINE_LENGTH
        if lines and (is_long or size > _BLOCK):
            yield "\n".join([*lines, ""])
            lines, size = [], 0
        if is_long:
            *parts, rest = cut_before_spaces(rest + line, _PART)
            yield from parts
            if not isinstance(line, Unfinished):
                yield rest + "\n"
                rest = ""
        else:
            lines.append(line)
            size += len(line) + 1
    if lines:
        yield "\n".join([*lines, ""])
