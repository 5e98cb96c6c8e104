"""Text from a TMX translation memory."""

import functools
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from attn_research.core.errors import UserError, require
from attn_research.text.data.compressed import Unreadable, file_chunks
from attn_research.text.data.languages import closest
from attn_research.text.data.segments import DECLARES_ENTITIES, one_line

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}  # they hold the original file's formatting


def read_tmx(path: Path, languages: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """A text for each language, blank where a unit lacks it."""
    seen: set[str] = set()
    any_whole = False
    for unit in _units(path):
        variants = unit.findall("{*}tuv")
        codes = tuple(each.get(_XML_LANG) or each.get("lang", "") for each in variants)
        seen.update(codes)
        try:
            places = _places(codes, languages)
            texts = tuple("" if n is None else _segment(variants[n]) for n in places)
        except Unreadable as error:
            raise UserError(f"{path}, line {unit.sourceline}: {error}") from None
        any_whole = any_whole or None not in places
        yield texts
    require(
        any_whole,
        f"{path} has no unit in {' and '.join(languages)}; its languages are "
        f"{', '.join(sorted(seen)[:20]) or 'none'}. Choose with --pair",
    )


@functools.lru_cache(256)
def _places(codes: tuple[str, ...], languages: tuple[str, ...]) -> list[int | None]:
    found = [closest(language, [[code] for code in codes]) for language in languages]
    places = [place for each in found for place in each]
    if max(map(len, found)) > 1 or len(set(places)) < len(places):
        raise Unreadable(
            f"which of {', '.join(codes)} to read is unclear; spell the codes so in --pair"
        )
    return [each[0] if each else None for each in found]


def _segment(variant: Any) -> str:
    segments = variant.findall("{*}seg")
    if len(segments) > 1:
        raise Unreadable("a <tuv> has several <seg>")
    return unicodedata.normalize("NFC", one_line("".join(map(_text, segments))))


def _text(element: Any) -> str:
    if element.tag is etree.Entity:
        raise Unreadable(f"{element.text} is not one of XML's own escapes")
    if element.tag.rpartition("}")[2] in _INLINE_CODES:
        return ""
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)


def _units(path: Path) -> Iterator[Any]:
    parser = etree.XMLPullParser(
        ("start", "end"),
        tag=("{*}tmx", "{*}tu"),
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        for chunk in file_chunks(path):
            try:
                parser.feed(chunk)
            finally:  # a declared entity explains whatever error follows it
                events = list(parser.read_events())
                if events and (dtd := events[0][1].getroottree().docinfo.internalDTD) is not None:
                    require(not dtd.entities(), f"{path} {DECLARES_ENTITIES}")
            for event, element in events:
                if event == "end" and element.tag.endswith("tu"):
                    yield element
                    while element.getprevious() is not None:
                        del element.getparent()[0]
        parser.close()
    except Unreadable as error:
        raise UserError(f"{path}: {error}") from None
    except etree.XMLSyntaxError as error:
        raise UserError(f"{path}, line {error.lineno or 1}: not valid XML ({error.msg})") from None
