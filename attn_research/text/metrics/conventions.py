"""How the field scores a language, and where that differs from the `sacrebleu` command."""

import functools
from collections.abc import Sequence
from typing import Any

import regex
from sacrebleu.metrics import BLEU

from attn_research.text.data.languages import language_of
from attn_research.text.data.marks import piece_joiner

_HAN = ("Hans", "Hant", "Hani")
_WITHOUT_SPACES = ("Hira", "Kana", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Java", "Bali", "Yiii")
_LETTER_WITHOUT_SPACES = regex.compile(
    "[" + "".join(rf"\p{{Script={script}}}" for script in ("Hani", *_WITHOUT_SPACES)) + "]"
)
_WITHOUT_MECAB = {"ja-mecab": "char", "ko-mecab": "13a"}


def usual_tokeniser(language: str) -> str:
    """By sacreBLEU's name for it, whether or not it is installed."""
    found = language_of(language)
    if found is None:
        return "13a"
    script = found.maximize().script
    if found.language == "ja" and script in ("Jpan", "Hrkt", "Hira", "Kana", *_HAN):
        return "ja-mecab"
    if found.language == "ko" and script in ("Kore", "Hang"):
        return "ko-mecab"
    return "zh" if script in _HAN else "char" if script in ("Jpan", *_WITHOUT_SPACES) else "13a"


@functools.cache
def _is_installed(tokeniser: str) -> bool:
    try:
        BLEU(tokenize=tokeniser)
    except RuntimeError:
        return False
    return True


def tokeniser(language: str, tokenised: bool) -> str:
    if tokenised:
        return "none"
    usual = usual_tokeniser(language)
    return _WITHOUT_MECAB[usual] if usual in _WITHOUT_MECAB and not _is_installed(usual) else usual


def whole_words(lines: Sequence[str]) -> Sequence[str]:
    joiner = piece_joiner(lines)
    return list(map(joiner[1], lines)) if joiner else lines


def present(references: Sequence[Sequence[str]]) -> list[Sequence[Any]]:
    """None for a blank, where another reference has the line."""
    rows = (
        [line if line.strip() else None for line in row] if "".join(row).strip() else row
        for row in zip(*references, strict=True)
    )
    return list(zip(*rows, strict=True))


def notices(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], language: str, tokenised: bool
) -> list[str]:
    found = [] if tokenised else _tokeniser_notices(references[0], language)
    for mark in {joiner[0] for joiner in map(piece_joiner, [hypotheses, *references]) if joiner}:
        found.append(
            f"the text was split into pieces with {mark}, which were joined; the sacrebleu "
            "command would score the pieces, and inflate the result"
        )
    if blanks := sum(line is None for lines in present(references) for line in lines):
        found.append(
            f"{blanks:,} blank reference line(s) count as missing; the sacrebleu command takes "
            "them for references of length 0, and will differ"
        )
    return found


def _tokeniser_notices(reference: Sequence[str], language: str) -> list[str]:
    usual, used = usual_tokeniser(language), tokeniser(language, False)
    if used != usual:
        return [
            f"BLEU is by tok:{used}, and not comparable with sacreBLEU's {usual} for {language}, "
            f'which needs an extra: pip install ".[{usual[:2]}]"'
        ]
    if used != "13a":
        same = language in ("zh", "ja", "ko")
        notice = f"BLEU for {language} is by tok:{used}; the sacrebleu command needs -tok {used}"
        return [] if same else [f"{notice} to agree"]
    text = "".join("".join(line.split()) for line in reference[:1000])
    words = sum(len(line.split()) for line in reference[:1000])
    unspaced = len(_LETTER_WITHOUT_SPACES.findall(text))
    if unspaced > max(0.3 * len(text), 2 * words):
        return [
            "the references are in a script without spaces, for which BLEU by tok:13a means "
            "little; name their language, such as zh, ja or th, with --language or --pair"
        ]
    return []
