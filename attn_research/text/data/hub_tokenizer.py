"""A pretrained model's tokenizer, for the runs that start from that model."""

import functools
import importlib.util
import json
from collections.abc import Sequence
from typing import Any, Self

from attn_research.core.errors import UserError, require
from attn_research.core.files import digest
from attn_research.text.data.tokenizer import Tokenizer

FORMAT = 1
_LINE_ENDS = ("Ċ", "\n", "<0x0A>")  # as byte-level and SentencePiece vocabularies spell one


def compiled(settings: dict[str, Any]) -> Any:
    """The `tokenizers.Tokenizer` of a tokenizer.json, which neither cuts nor pads."""
    import tokenizers

    whole_texts = settings | {"truncation": None, "padding": None}
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(whole_texts))
    # From tokenizers 1.0, only a compiled one encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


class HubTokenizer(Tokenizer):
    """For running text, so `eos` is what ends a line. `settings` are its tokenizer.json."""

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
        except Exception as error:  # the library raises nothing more specific
            raise UserError(f"the tokenizer cannot be read: {error}") from None
        self.suppressed = tuple(range(self._hub.get_vocab_size(), self.vocab_size))

    @classmethod
    def of(cls, settings: dict[str, Any], *, vocab_size: int, eos: int) -> Self:
        """`vocab_size` is the model's. `eos` ends a line if no token is a line break."""
        hub = compiled(settings)
        require(
            hub.get_vocab_size() <= vocab_size,
            f"the tokenizer has {hub.get_vocab_size():,} tokens, but the model only {vocab_size:,}",
        )
        line_end = next((x for x in map(hub.token_to_id, _LINE_ENDS) if x is not None), eos)
        fields = {"format": FORMAT, "vocab_size": vocab_size, "line_end": line_end}
        return cls(json.dumps(fields | {"tokenizer": settings}).encode())

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return [list(x.ids) for x in self._hub.encode_batch(list(lines), add_special_tokens=False)]

    def encode_continuation(self, text: str) -> list[int]:
        return self.encode([text])[0]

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
        return digest(json.loads(self.model))


def read_tokenizer(model: bytes) -> Tokenizer:
    """From a `tokenizer.model`, which is SentencePiece's or else JSON."""
    return HubTokenizer(model) if model.startswith(b"{") else Tokenizer(model)
