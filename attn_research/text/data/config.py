"""The settings of a data set."""

import re
from dataclasses import dataclass
from typing import Literal

from attn_research.core.specs import operational

VOCABULARY = ("unit", "vocab_size", "start_token")  # the fields that a tokenizer is made by


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    """The text of a run, and how it is cut into tokens.

    Args:
        source: "docstrings", "synthetic", "multi30k", "multi30k-tok", "kyoto", "wmt14",
            "tfds:NAME", or the path of your own folder or file.
        columns: A table's columns, by number or name, as in "2,3". None finds them.
        header: Whether a table's first line is a header. None finds out.
        pair: The source and target languages. A language model reads the target.
        unit: "subword" for BPE, or "character".
        vocab_size: The most token ids, of which 260 are bytes and markers.
        max_length: Training pairs with more tokens are left out. None keeps 99.9% of them, within
            48 to 256 tokens.
        start_token: Whether each window and prompt of a language model starts with a marker.

    Examples:
        >>> DataConfig(source="multi30k", pair="de-en", vocab_size=4000).languages
        ('de', 'en')
    """

    # Where the text lies and how it is laid out. A run is tied to the text itself, by its hash.
    source: str = operational("synthetic")
    columns: str | None = operational(None)
    header: bool | None = operational(None)
    pair: str = "en-de"
    unit: Literal["subword", "character"] = "subword"
    vocab_size: int = 37_000
    max_length: int | None = None
    start_token: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+(-\w+){1,5}", self.pair) or len(set(self.languages)) != 2:
            raise ValueError(f"pair must name two languages, such as en-de, not {self.pair!r}")
        if not 300 <= self.vocab_size <= 1_000_000:
            raise ValueError(
                f"vocab_size must be from 300 (260 ids are bytes and markers) to 1,000,000, "
                f"not {self.vocab_size}"
            )
        if self.max_length is not None and self.max_length < 2:
            raise ValueError(f"max_length must be at least 2, not {self.max_length}")
        if not self.source:
            raise ValueError("source must not be empty")

    @property
    def languages(self) -> tuple[str, str]:
        source, target, *more = self.pair.split("-")
        if not more:
            return source, target
        from attn_research.text.data.languages import split_pair

        if len(readings := split_pair(self.pair)) != 1:
            raise ValueError(
                f"pair must name two languages, and {self.pair!r} is unclear; "
                "join a script or region to its language with _, as in en-pt_BR"
            )
        return readings[0]
