"""The SGML and XML of WMT and IWSLT. Often they are not well formed, so the parser is HTML's."""

import html
import html.entities
import html.parser
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attn_research.core.errors import UserError, require
from attn_research.text.data.languages import closest
from attn_research.text.data.names import kind_of
from attn_research.text.data.text import BOM, MAX_DOCUMENT_LENGTH, Unfinished, raw_lines

DECLARES_ENTITIES = "declares XML entities, which can expand without limit and are not read"
_SETS = ("srcset", "refset", "tstset")
_ROLES = {"src": "src", "srcset": "src", "ref": "ref", "refset": "ref", "tstset": "hyp"}
_OUTERMOST = ("mteval", "dataset", *_SETS)
_OPENING = re.compile(rf"<({'|'.join(_OUTERMOST)}|seg)[\s>]", re.IGNORECASE)
_ESCAPE = re.compile(r"<!\[CDATA\[(.*?)\]\]>|&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|(\w+));", re.S)
Key = tuple[str, str]  # the ids of a document and of a segment in it


@dataclass
class Version:
    """The source, one reference or one system's output."""

    role: str  # src, ref or hyp
    language: str
    name: str
    segments: dict[Key, str] = field(default_factory=dict)


def one_line(text: str) -> str:
    """Markup may be wrapped and indented."""
    return " ".join(filter(None, map(str.strip, text.split("\n"))))


def peek_markup(lines: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Whether the lines start as a document of segments does, and the same lines."""
    head = list(itertools.islice(lines, 20))
    start = "\n".join(line[:4000] for line in head).lstrip(BOM).lstrip()
    return start.startswith("<") and bool(_OPENING.search(start)), itertools.chain(head, lines)


def versions_or_lines(path: Path) -> list[Version] | Iterator[str]:
    """The versions, if the file is markup by its name or by its start; or else its raw lines."""
    if kind_of(path) == "markup":
        return read_versions(raw_lines(path, MAX_DOCUMENT_LENGTH), path)
    is_markup, lines = peek_markup(raw_lines(path))
    return read_versions(lines, path) if is_markup else lines


def read_versions(lines: Iterable[str], path: Path) -> list[Version]:
    parts, size = [], 0
    for line in lines:
        parts.append(line if isinstance(line, Unfinished) else line + "\n")
        if (size := size + len(line) + 1) > MAX_DOCUMENT_LENGTH:
            raise UserError(f"{path} is over the limit of {MAX_DOCUMENT_LENGTH:,} characters")
    text, parser = "".join(parts), _SegmentParser(path)
    require(not re.search(r"<!ENTITY\s", text), f"{path} {DECLARES_ENTITIES}")
    try:
        parser.feed(text)
        parser.close()
    except AssertionError as error:  # how html.parser refuses a declaration
        raise UserError(f"{path}, line {parser.getpos()[0]}: not valid markup ({error})") from None
    unclosed = "seg" if parser.inside is not None else parser.outermost
    require(unclosed is None, f"{path} is cut off: its <{unclosed}> is never closed")
    require(bool(parser.versions), f"{path} has no <seg>, as the files of WMT and IWSLT do")
    return list(parser.versions.values())


def choose(versions: list[Version], role: str, language: str = "") -> list[Version]:
    """Those in the language, where the file has several, and of them those with the role."""
    if len({version.language for version in versions}) > 1 and language:
        versions = [versions[n] for n in closest(language, [[x.language] for x in versions])]
    return [version for version in versions if version.role == role] or versions


def side_by_side(versions: Sequence[Version], paths: Sequence[Path]) -> list[list[str]]:
    """The texts of each version in the first one's order, blank where a segment is missing."""
    order = versions[0].segments
    for version, path in zip(versions, paths, strict=True):
        if extra := next((key for key in version.segments if key not in order), None):
            raise UserError(f"{describe(extra)} of {path} is not in {paths[0]}")
    return [[version.segments.get(key, "") for key in order] for version in versions]


def describe(key: Key) -> str:
    return f"segment {key[1]} of document {key[0]!r}"


def _unescaped(match: re.Match[str]) -> str:
    if match[1] is not None:
        return match[1]
    return (
        html.entities.html5.get(f"{match[2]};", match[0]) if match[2] else html.unescape(match[0])
    )


class _SegmentParser(html.parser.HTMLParser):
    # A segment is text up to its end tag, even if it holds `<unk>` or a bare ampersand.
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]
    RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[misc]

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.document, self.segment = path, "", ""
        self.role = self.language = self.name = ""
        self.versions: dict[tuple[str, str, str], Version] = {}
        self.outermost: str | None = None
        self.inside: list[str] | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag in _OUTERMOST:
            self.outermost = self.outermost or tag
        if tag in _ROLES or tag in ("hyp", "supplemental"):
            self.role = _ROLES.get(tag, tag)
            self.language = given.get("lang") or given.get("language", "")
            self.language = given.get("srclang" if tag == "srcset" else "trglang", self.language)
            names = (given.get(key) for key in ("translator", "system", "refid", "sysid"))
            self.name = next(filter(None, names), "")
        elif tag == "doc":
            self.document = given.get("docid") or given.get("id", "")
            self.name = given.get("sysid", self.name)
        elif tag == "seg":
            self.segment, self.inside = given.get("id", ""), []

    def handle_data(self, data: str) -> None:
        if self.inside is not None:
            self.inside.append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag == self.outermost:
            self.outermost = None
        if tag != "seg":
            return
        where = f"{self.path}, line {self.getpos()[0]}"
        require(self.inside is not None, f"{where}: a </seg> has no <seg> before it")
        text, self.inside = "".join(self.inside or ()), None
        require(not re.search(r"(?i)<seg[\s>]", text), f"{where}: a <seg> before is not closed")
        if self.role != "supplemental":
            names = (self.role, self.language, self.name)
            segments = self.versions.setdefault(names, Version(*names)).segments
            key = (self.document, self.segment or str(len(segments) + 1))
            require(key not in segments, f"{where}: {describe(key)} comes twice")
            segments[key] = unicodedata.normalize("NFC", one_line(_ESCAPE.sub(_unescaped, text)))
