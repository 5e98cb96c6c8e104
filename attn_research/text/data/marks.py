"""What tools and publishers leave in a corpus that is not its text."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from attn_research.core.errors import counted

_BPE_MARK = re.compile(r"(?<=\S)@@( |$)")
_TAG_LINE = re.compile(r"\s*(<([a-z]+)\b[^<>]*>(.*</\2>)?|</[a-z]+>)\s*")


def piece_joiner(sample: Sequence[str]) -> tuple[str, Callable[[str], str]] | None:
    """The mark and a way to undo it, if the lines were split by subword-nmt or SentencePiece.

    Crawled text has a stray mark here and there, which is text.
    """
    lines = [line.strip() for line in sample if line.strip()]
    if sum(line.startswith("▁") for line in lines) > 0.9 * len(lines):
        return "▁", lambda line: line.replace(" ", "").replace("▁", " ").strip()
    if sum("@@ " in line and bool(_BPE_MARK.search(line)) for line in lines) > 0.02 * len(lines):
        return "@@", lambda line: _BPE_MARK.sub("", line)
    return None


def without_talk_tags(
    rows: Iterator[tuple[str, ...]], path: Path, notice: Callable[[str], None]
) -> Iterator[tuple[str, ...]]:
    """IWSLT's training files have lines such as <url>…</url>. The tags differ between years."""
    dropped, tagged = 0, ".tags." in path.name
    for number, row in enumerate(rows):
        tagged = tagged or (number == 0 and row[0].lstrip().startswith(("<url>", "<doc docid=")))
        if tagged and all(map(_TAG_LINE.fullmatch, row)):
            dropped += 1
        else:
            yield row
    if dropped:
        lines, verb = counted(dropped, "line"), "was" if dropped == 1 else "were"
        notice(f"{path.name}: {lines} of metadata, such as <url>, {verb} left out")
