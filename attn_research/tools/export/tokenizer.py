"""A run's vocabulary as the `tokenizer.json` of the `tokenizers` library."""

import itertools
import unicodedata
from typing import Any

from attn_research.core.errors import UserError
from attn_research.text.data.hub_tokenizer import HubTokenizer, compiled
from attn_research.text.data.tokenizer import BOS, EOS, RESERVED, Tokenizer
from attn_research.tools.export.fit import OTHERWISE
from attn_research.tools.export.source import Exported

Step = dict[str, Any]


def tokenizer_json(source: Exported) -> dict[str, Any]:
    """It gives the ids that the run's model reads for a text, with their markers."""
    if isinstance(source.tokenizer, HubTokenizer):
        converted = source.tokenizer.settings
        if not source.tokenizer.by_lines:
            return converted | {"truncation": None, "padding": None}
        converted = _by_lines(converted)
        _check(converted, source)
    else:
        converted = _from_sentencepiece(source)
        _check(converted | {"added_tokens": []}, source)  # which a text cannot spell
    return converted


def _by_lines(pretrained: dict[str, Any]) -> dict[str, Any]:
    """For a run that reads each line by itself, whole, and puts no marker before a text."""
    lines = {"type": "Split", "pattern": {"String": "\n"}, "behavior": "Isolated", "invert": False}
    steps = [step for step in (lines, pretrained.get("pre_tokenizer")) if step]
    off = dict.fromkeys(("post_processor", "truncation", "padding"))
    return pretrained | off | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _from_sentencepiece(source: Exported) -> dict[str, Any]:
    ours, translates = source.tokenizer, source.translates
    # With plain spaces, so that a "▁" in the text is spelt in bytes, as it is by us.
    pieces = [piece.replace("▁", " ") for piece in ours.pieces(range(ours.vocab_size))]
    if not translates:
        pieces[EOS] = "\n"
    markers = [EOS, BOS][: 1 + source.config.model.decoder_only] if translates else []
    starts = [] if ours.start is None else [ours.start]
    normalizers, decoders = _spacing(ours, translates)
    if translates:
        strip = {"type": "Strip", "strip_left": True, "strip_right": True}
        normalizers = [{"type": "NFC"}, strip, *normalizers]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    special = [*ours.suppressed, EOS] if translates else ours.suppressed
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": pieces[n], "special": True, **flags} for n in special
        ],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "post_processor": _template(
            {pieces[n]: n for n in starts}, {pieces[n]: n for n in markers}
        ),
        "decoder": {
            "type": "Sequence",
            "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}, *decoders],
        },
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: n for n, piece in enumerate(pieces)},
            "merges": _merges(pieces[RESERVED:]),
        },
    }


def _merges(learnt: list[str]) -> list[tuple[str, str]]:
    """SentencePiece joins whichever neighbours make the earliest piece."""
    known = set(learnt)
    cuts = ((piece[:n], piece[n:]) for piece in learnt for n in range(1, len(piece)))
    return [(left, right) for left, right in cuts if left in known and right in known]


def _spacing(ours: Tokenizer, one_line: bool) -> tuple[list[Step], list[Step]]:
    """The steps that give each line its leading space, and that take it away."""

    def replace(pattern: str, content: str) -> Step:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

    if ours.pieces(ours.encode(["\0"])[0])[0] != "▁":  # as with characters
        return [], []
    first_space = r"\A " if one_line else r"(?<![^\n]) "
    add = [{"type": "Prepend", "prepend": " "}, *([] if one_line else [replace(r"\n", "\n ")])]
    unless_bare = replace(rf"{first_space}(?![^\n▁])", "")
    return [*add, unless_bare], [replace(first_space, "")]


def _template(starts: dict[str, int], ends: dict[str, int]) -> Step:
    def marked(text: str) -> list[Step]:
        before, after = (
            [{"SpecialToken": {"id": x, "type_id": 0}} for x in y] for y in (starts, ends)
        )
        return [*before, {"Sequence": {"id": text, "type_id": 0}}, *after]

    return {
        "type": "TemplateProcessing",
        "single": marked("A"),
        "pair": [*marked("A"), {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {
            x: {"id": x, "ids": [n], "tokens": [x]} for x, n in (starts | ends).items()
        },
    }


def _check(converted: dict[str, Any], source: Exported) -> None:
    theirs, texts = compiled(converted), source.texts
    if source.translates:
        texts = [unicodedata.normalize("NFC", text).strip() for text in texts]
    else:
        texts = [f"{line}\n\n{following}" for line, following in itertools.pairwise(texts)]
    ours = source.config.text_task.text_settings(source.tokenizer)["vocabulary"]
    for text, ids in zip(texts, ours.encode(texts), strict=True):
        is_marked = source.tokenizer.start is not None
        if list(theirs.encode(text, add_special_tokens=is_marked).ids) != ids:
            raise UserError(
                f"transformers cannot hold the run's tokenizer: it would cut {text[:80]!r} "
                f"into other pieces. {OTHERWISE}"
            )
