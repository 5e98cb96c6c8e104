"""The files of a test set: plain lines, or the SGML and XML of WMT and IWSLT."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from attn_research.core.errors import UserError, log, require
from attn_research.text.data import segments
from attn_research.text.data.names import kind_of
from attn_research.text.data.segments import Version
from attn_research.text.data.text import aligned, cleaned, read_lines


def read_inputs(paths: Sequence[Path], language: str) -> list[Sequence[str]]:
    """The hypotheses, from the first file, and then each reference."""
    read = [
        (path, text)
        for number, path in enumerate(paths)
        for text in _texts(path, "ref" if number else "hyp", language)
    ]
    marked = [(path, text) for path, text in read if isinstance(text, Version)]
    in_order = iter(_in_one_order(marked, isinstance(read[0][1], Version)) if marked else ())
    texts = [next(in_order) if isinstance(text, Version) else text for _, text in read]
    return list(zip(*aligned(texts, [path for path, _ in read]), strict=True))


def read_sources(path: Path) -> Iterator[str]:
    """What there is to translate in a file."""
    if kind_of(path) != "markup":
        return read_lines(path)
    [source] = _texts(path, "src", "")
    return iter(source.segments.values() if isinstance(source, Version) else source)


def _texts(path: Path, role: str, language: str) -> Sequence[Version | list[str]]:
    if isinstance(found := segments.versions_or_lines(path), list):
        return _versions(found, path, role, language)
    if kind_of(path) != "plain":
        log.warning("%s is scored as plain text, a sentence a line, in spite of its name", path)
    raw = [line.rstrip("\r") for line in found]
    clean = list(map(cleaned, raw))
    if changed := sum(before != after for before, after in zip(raw, clean, strict=True)):
        log.warning(
            "%s: %d line(s) lost a byte-order mark or had their accents composed (NFC); "
            "the sacrebleu command does neither, and may differ",
            *(path, changed),
        )
    return [clean]


def _versions(versions: list[Version], path: Path, role: str, language: str) -> list[Version]:
    found = segments.choose(versions, role, language)
    require(bool(found), f"{path} has no text in {language}")
    if len(versions) > 1:
        require(found[0].role == role, f"{path} has several texts, and none is marked <{role}>")
    languages = sorted({version.language for version in found})
    require(len(languages) == 1, f"{path} has {', '.join(languages)}; choose with --language")
    names = ", ".join(version.name for version in found[:10])
    require(role == "ref" or len(found) == 1, f"{path} has several systems: {names}. Keep one")
    return found


def _in_one_order(marked: list[tuple[Path, Version]], has_hypotheses: bool) -> list[list[str]]:
    """Segments go together by their ids. One of several references may lack some."""
    paths, versions = zip(*marked, strict=True)
    references = versions[has_hypotheses:]
    fullest = max(references, key=lambda version: len(version.segments), default=versions[0])
    # Plain lines follow the order of the references' documents.
    leader = versions[0] if has_hypotheses else fullest
    for key in leader.segments:
        if references and not any(key in version.segments for version in references):
            raise UserError(f"{segments.describe(key)} of {paths[0]} has no reference")
    first = paths[versions.index(leader)]
    return segments.side_by_side([leader, *versions], [first, *paths])[1:]
