"""Languages, however their codes are spelt: de, deu, ger, DE, de-AT, deu_Latn or German."""

import functools
import re
from collections.abc import Sequence

import langcodes
from langcodes import Language

_CODE = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE | re.ASCII)
_NAMED_IN = ("en", "de")  # besides the language itself


@functools.lru_cache(1024)
def _of_code(code: str) -> Language | None:
    if _CODE.fullmatch(code) and langcodes.tag_is_valid(code) and Language.get(code).language:
        return Language.get(code).prefer_macrolanguage()
    return None


@functools.lru_cache(64)
def language_of(spelling: str) -> Language | None:
    """Of a code or a name that the user gave. None for one such as `src2` or `question`."""
    if (found := _of_code(spelling)) or len(spelling) <= 3:
        return found
    try:
        return langcodes.find(spelling, language="en").prefer_macrolanguage()
    except LookupError:
        first = re.split("[-_.@]", spelling)[0]
        return _of_code(first) if first != spelling else None


@functools.lru_cache(64)
def _names(language: str) -> set[str]:
    return {Language.get(language).language_name(x).casefold() for x in (*_NAMED_IN, language)}


def _closeness(wanted: str, found: str) -> int:
    """0 for another language, script or region; 3 for the same spelling."""
    if wanted.casefold().replace("_", "-") == found.casefold().replace("_", "-"):
        return 3
    ours, theirs = language_of(wanted), _of_code(found)
    if ours is None or ours.language is None:
        return 0
    if theirs is None or theirs.language != ours.language:
        return int(found.isalpha() and found.casefold() in _names(ours.language))
    if ours == theirs:
        return 2
    if not all(each.script or each.territory for each in (ours, theirs)):
        return 1
    regions = {ours.territory, theirs.territory} - {None}
    return int(len(regions) < 2 and ours.maximize().script == theirs.maximize().script)


def closest(wanted: str, spellings: Sequence[Sequence[str]]) -> list[int]:
    """The places of the items that name the language best. Each item has several spellings."""
    ranks = [max((_closeness(wanted, x) for x in each), default=0) for each in spellings]
    return [place for place, rank in enumerate(ranks) if 0 < rank == max(ranks)]


def split_pair(pair: str) -> list[tuple[str, str]]:
    """The ways to read a pair such as en-pt-BR as two codes."""
    parts = pair.split("-")
    halves = (("-".join(parts[:n]), "-".join(parts[n:])) for n in range(1, len(parts)))
    valid = [both for both in halves if all(map(_of_code, both))]

    def has_usual_case(code: str) -> bool:
        language, *rest = re.split("[-_]", code)
        return language.islower() and not any(map(str.islower, rest))

    return [both for both in valid if all(map(has_usual_case, both))] or valid
