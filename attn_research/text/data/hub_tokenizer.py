"""A pretrained model's tokenizer, for the runs that start from that model."""

import dataclasses
import functools
import importlib.util
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from attn_research.core.errors import UserError, require
from attn_research.core.files import digest
from attn_research.text.data.tokenizer import DOCUMENT_END, Stretch, Tokenizer

FORMAT = 2
_LINE_ENDS = ("Ċ", "\n", "<0x0A>")  # as byte-level and SentencePiece vocabularies spell one
_PART = 1 << 13  # characters; a long text is tokenised in parts of one to two times so many
_PARTS_AT_ONCE = 64
_BETWEEN_TOKENS = re.compile(r"(?<=\w)(?= \w)|(?<=\S\n)(?=\w)")


def compiled(settings: dict[str, Any]) -> Any:
    """The `tokenizers.Tokenizer` of a tokenizer.json, which neither cuts nor pads."""
    import tokenizers

    whole_texts = settings | {"truncation": None, "padding": None}
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
    # From tokenizers 1.0, only a compiled one encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@dataclass(frozen=True)
class HubConventions:
    """What a pretrained model's files say of its text. An export says the same."""

    ends: list[int] = field(default_factory=list)  # each stops a text; the first ends a document
    config: dict[str, Any] = field(default_factory=dict)  # its markers' ids, and its positions
    tokenizer_config: dict[str, Any] = field(default_factory=dict)  # their names, and its template


class HubTokenizer(Tokenizer):
    """For running text, so `eos` is what ends a line. `settings` are its tokenizer.json.

    One without `conventions` reads as a vocabulary of our own does: each line by itself.
    """

    def __init__(self, model: bytes) -> None:
        installed = importlib.util.find_spec("tokenizers") is not None
        require(installed, 'a pretrained tokenizer needs tokenizers: pip install ".[pretrained]"')
        self.model = model
        try:
            fields = json.loads(model)
            require(fields["format"] <= FORMAT, "its format is that of a later release")
            self.settings: dict[str, Any] = fields["tokenizer"]
            self._hub = compiled(self.settings)
            self.vocab_size = fields["vocab_size"]
            self.bos = self.eos = fields["line_end"]
            known = fields.get("conventions")
            self.conventions = HubConventions(**known) if known else None
        except Exception as error:  # the library raises nothing more specific
            raise UserError(f"the tokenizer cannot be read: {error}") from None
        self.suppressed = tuple(range(self._hub.get_vocab_size(), self.vocab_size))
        self._breaks = functools.cache(lambda id_: self.decode([id_]).count("\n"))
        if self.conventions is not None:
            self.ends = tuple(self.conventions.ends)
            self.by_lines = not any(map(self._breaks, self.encode(["a\nb"])[0]))
            [plain], marked = self.encode(["a"]), list(self._hub.encode("a").ids)
            self.start = None if marked[: len(plain)] == plain else marked[0]
            named = (self.start, self.conventions.config.get("bos_token_id"), *self.ends, self.eos)
            self.bos = next(id_ for id_ in named if id_ is not None)

    @classmethod
    def of(cls, settings: dict[str, Any], *, vocab_size: int, conventions: HubConventions) -> Self:
        """`vocab_size` is the model's. An end token ends a line if no token is a line break."""
        hub = compiled(settings)
        require(
            hub.get_vocab_size() <= vocab_size,
            f"the tokenizer has {hub.get_vocab_size():,} tokens, but the model only {vocab_size:,}",
        )
        line_ends = [
            x for x in (*map(hub.token_to_id, _LINE_ENDS), *conventions.ends) if x is not None
        ]
        require(bool(line_ends), "the model has no token for a line break, and no eos_token_id")
        fields = {"format": FORMAT, "vocab_size": vocab_size, "line_end": line_ends[0]}
        fields |= {"tokenizer": settings, "conventions": dataclasses.asdict(conventions)}
        return cls(json.dumps(fields).encode())

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return [list(x.ids) for x in self._hub.encode_batch(list(lines), add_special_tokens=False)]

    def encode_continuation(self, text: str) -> list[int]:
        return self._encode_parts([(text, True)])[0]

    def _encode_parts(self, parts: Sequence[tuple[str, bool]]) -> list[list[int]]:
        """A part that continues a text is read after a lead, which takes a text's leading space."""
        leads = [("0" if text[:1].isspace() else "\n") * continues for text, continues in parts]
        led = self.encode([lead + text for lead, (text, _) in zip(leads, parts, strict=True)])
        return [
            ids[len(own) :] if ids[: len(own)] == own else self.encode([text])[0]
            for ids, own, (text, _) in zip(led, self.encode(leads), parts, strict=True)
        ]

    def stream(self, blocks: Iterable[str]) -> Iterator[Stretch]:
        """Each document as one text, and an end token in place of its last line break."""
        if self.by_lines:
            yield from super().stream(blocks)
            return
        parts, last = _parts(blocks), None
        while batch := list(itertools.islice(parts, _PARTS_AT_ONCE)):
            bare = [(text.removesuffix(DOCUMENT_END), continues) for text, continues in batch]
            for (text, continues), ids in zip(batch, self._encode_parts(bare), strict=True):
                if not continues and self.start is not None:
                    # The first document gets its start token from the window that it is read in.
                    ids = ids[ids[:1] == [self.start] :]
                    ids = ids if last in (None, self.start) else [self.start, *ids]
                found = np.repeat(np.arange(len(ids)) + 1, [self._breaks(id_) for id_ in ids])
                ends_document = text.endswith(DOCUMENT_END)
                if ends_document and (ids[-1] if ids else last) not in self.ends:
                    ids.append(self.ends[0])
                last = ids[-1] if ids else last
                # A marker may swallow the line break after it, whose line then ends with the part.
                breaks = text.count("\n")
                line_ends = [*found.tolist(), *[len(ids)] * breaks][:breaks]
                line_ends += [len(ids)] * ends_document
                yield Stretch(np.array(ids, np.int32), np.array(line_ends, np.int64))

    def markers_in(self, text: str) -> str:
        return "".join(self._markers.findall(text))

    @functools.cached_property
    def _markers(self) -> re.Pattern[str]:
        added = self.settings.get("added_tokens") or ()
        names = sorted((x["content"] for x in added if x["special"]), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, [*names, DOCUMENT_END])))

    def decode(self, ids: Sequence[int]) -> str:
        return self._hub.decode(list(ids), skip_special_tokens=False)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        pieces = (self._hub.id_to_token(id_) or "" for id_ in ids)
        return [piece.replace("Ġ", "▁").replace("Ċ", "↵") for piece in pieces]

    @functools.cached_property
    def blank(self) -> list[int]:
        return [id_ for id_ in range(self._hub.get_vocab_size()) if not self.decode([id_]).strip()]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the vocabulary. Its conventions count in a text's hash, where they change its ids."""
        fields = {"format": 1, "vocab_size": self.vocab_size, "line_end": self.eos}
        return digest(fields | {"tokenizer": self.settings})


def _parts(blocks: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each with whether it continues a document. The last of a document keeps its mark."""
    rest, continues = "", False
    for block in blocks:
        for text in re.split(f"(?<={DOCUMENT_END})\n", rest + block):
            start = 0
            while len(text) - start > 2 * _PART:
                cut = _BETWEEN_TOKENS.search(text, start + _PART, start + 2 * _PART)
                end = cut.start() if cut else start + 2 * _PART
                yield text[start:end], continues
                start, continues = end, True
            rest = text[start:]
            if rest.endswith(DOCUMENT_END):
                yield rest, continues
                rest, continues = "", False
    if rest:
        yield rest, continues


def read_tokenizer(model: bytes) -> Tokenizer:
    """From a `tokenizer.model`, which is SentencePiece's or else JSON."""
    return HubTokenizer(model) if model.startswith(b"{") else Tokenizer(model)
