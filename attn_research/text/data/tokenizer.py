"""A SentencePiece vocabulary in which every text round-trips."""

import functools
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import sentencepiece
from jaxtyping import Int

from attn_research.core.errors import UserError
from attn_research.core.files import digest
from attn_research.text.data.text import MAX_LINE_LENGTH

PAD, UNK, BOS, EOS = range(4)
_START = "<start>"  # the name of BOS in a vocabulary that wants it before every window
RESERVED = 260  # ids, for those four and the bytes
LONGEST_LEARNT = 1 << 14  # bytes; a longer line is tokenised, but not learnt from
DOCUMENT_END = "\0"  # marks a document's last line, as no text holds a NUL
_SPACE_MARK = "▁"


class Stretch(NamedTuple):
    """Some of a running text."""

    tokens: Int[np.ndarray, " tokens"]
    line_ends: Int[np.ndarray, " lines"]  # so many of the tokens lie up to the end of each line


class TooManyCharacters(UserError):
    """The text has more distinct characters than the vocabulary has room for."""


def cut_before_spaces(text: str, size: int) -> Iterator[str]:
    """Parts of at most `size` characters. No piece spans a cut, if the text has spaces."""
    start = 0
    while len(text) - start > size:
        space = text.rfind(" ", start + 1, start + size + 1)
        end = space if space > 0 else start + size
        yield text[start:end]
        start = end
    yield text[start:]


class Tokenizer:
    bos, eos = BOS, EOS
    suppressed: tuple[int, ...] = (PAD, UNK, BOS)
    # How running text is read.
    by_lines = True  # each line by itself, and followed by `eos`
    start: int | None = None  # what every window and prompt starts with
    ends: tuple[int, ...] = ()  # what stops a text

    def __init__(self, model: bytes) -> None:
        self.model = model
        try:
            self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError as error:
            raise UserError(f"the tokenizer is damaged: {error}") from None
        self.vocab_size: int = self._pieces.get_piece_size()
        self.start = BOS if self._pieces.id_to_piece(BOS) == _START else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.model == other.model

    def __hash__(self) -> int:
        return hash(self.model)

    @classmethod
    def train(
        cls,
        lines: Iterable[str],
        *,
        vocab_size: int,
        unit: str,
        whole_words: Sequence[str] = (),
        starts: bool = False,
    ) -> Self:
        """At most `vocab_size` pieces. Each of `whole_words` is one piece after a space."""
        # Naming the usual piece would change the model's bytes, and so its hash.
        marker: dict[str, Any] = {"bos_piece": _START} if starts else {}
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_writer=model,
                model_type="bpe" if unit == "subword" else "char",
                add_dummy_prefix=unit == "subword",
                user_defined_symbols=[_SPACE_MARK + word for word in whole_words],
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999 if unit == "subword" else 1.0,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                max_sentence_length=LONGEST_LEARNT,
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                minloglevel=2,
                **marker,
            )
        except RuntimeError as error:
            reason = str(error).rpartition("] ")[2].split(" Increase")[0] or "no usable line"
            kind = TooManyCharacters if "required_chars" in reason else UserError
            raise kind(f"cannot learn data.vocab_size={vocab_size} pieces: {reason}") from None
        return cls(model.getvalue())

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Without markers."""
        encoded = self._pieces.encode([x if len(x) <= MAX_LINE_LENGTH else "" for x in lines])
        for index, line in enumerate(lines):
            if len(line) > MAX_LINE_LENGTH:  # SentencePiece would take gigabytes
                first, *others = cut_before_spaces(line, LONGEST_LEARNT)
                [encoded[index]] = self.encode([first])
                for part in others:
                    encoded[index] += self.encode_continuation(part)
            elif _SPACE_MARK in line:
                encoded[index] = self._encode_marked(line)
        return encoded

    def encode_continuation(self, text: str) -> list[int]:
        """For text from the middle of a line, which must not get a line's leading space."""
        [after_nul] = self.encode([f"\0{text}"])  # the NUL takes that space
        return after_nul[after_nul.index(self._pieces.piece_to_id("<0x00>")) + 1 :]

    def stream(self, blocks: Iterable[str]) -> Iterator[Stretch]:
        """The tokens of a running text, whose blocks may end inside a line."""
        inside_line = False
        for block in blocks:
            lines = block.split("\n")
            encoded = [self.encode_continuation(lines[0])] if inside_line else []
            encoded += self.encode(lines[len(encoded) :])
            ended = itertools.chain.from_iterable((*ids, self.eos) for ids in encoded)
            line_ends = np.cumsum([len(ids) + 1 for ids in encoded])
            yield Stretch(np.fromiter(ended, np.int32)[:-1], line_ends[:-1])
            inside_line = not block.endswith("\n")

    def markers_in(self, text: str) -> str:
        """What in a text is read as markers, and so is not text."""
        return ""

    def _encode_marked(self, line: str) -> list[int]:
        """SentencePiece would turn its own mark for a space into a space; spell it in bytes."""
        mark = [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]
        first, *others = line.split(_SPACE_MARK)
        ids = self._pieces.encode(first)
        for part in others:
            ids += mark + self.encode_continuation(part)
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._pieces.decode(list(ids))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return self._pieces.id_to_piece(list(ids))

    @functools.cached_property
    def blank(self) -> list[int]:
        """The ids that add nothing but white space."""
        texts = self._pieces.decode([[id_] for id_ in range(self.vocab_size)])
        return [id_ for id_, text in enumerate(texts) if not text.strip()]

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self.pieces(range(self.vocab_size)))
