"""Learning a vocabulary of the size that was asked for, or saying why it differs."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Sequence

from attn_research.core.errors import require
from attn_research.text.data.config import DataConfig
from attn_research.text.data.tokenizer import RESERVED, Tokenizer, TooManyCharacters

# A larger corpus is thinned evenly to learn the vocabulary, which takes 3.5 times its size.
SAMPLE_EXAMPLES, SAMPLE_BYTES = 1_000_000, 350_000_000
_SHARE_FOR_CHARACTERS = 0.75  # of a vocabulary that cannot hold them all; the rest is for merges


def sample_stride(examples: int, size: int = 0) -> int:
    return max(math.ceil(examples / SAMPLE_EXAMPLES), math.ceil(size / SAMPLE_BYTES))


def learn_vocabulary(
    sample: Callable[[], Iterable[str]], data: DataConfig, whole_words: Sequence[str] = ()
) -> tuple[Tokenizer, list[str]]:
    """The tokenizer, and notices of where it falls short of `data.vocab_size`."""
    size = data.vocab_size
    train = functools.partial(
        Tokenizer.train,
        vocab_size=size,
        unit=data.unit,
        whole_words=whole_words,
        starts=data.start_token,
    )
    counts: collections.Counter[str] = collections.Counter()
    try:
        tokenizer = train(sample())
        if data.unit == "character" and tokenizer.vocab_size == size:
            counts = _character_counts(sample())
    except TooManyCharacters:
        room = int(_SHARE_FOR_CHARACTERS * (size - RESERVED - len(whole_words)))
        require(room > 1, f"data.vocab_size={size} cannot hold the {len(whole_words):,} labels")
        counts = _character_counts(sample())
        # SentencePiece puts a tab in no piece, and cannot itself be told to drop so many.
        rare = {ord(letter): "\t" for letter, _ in counts.most_common()[room:] if letter != " "}
        tokenizer = train(line.translate(rare) for line in sample())
    notices = []
    if in_bytes := counts.keys() - {" ", *tokenizer.pieces(range(tokenizer.vocab_size))}:
        needed = RESERVED + len(whole_words) + len(counts.keys() | {" "})
        rarest, verb = (
            ("rarest", "is") if len(in_bytes) == 1 else (f"{len(in_bytes):,} rarest", "are")
        )
        notices.append(
            f"the {rarest} of the text's {len(counts):,} characters {verb} spelt in "
            f"bytes; data.vocab_size={needed} would hold them all"
        )
    elif data.unit == "subword" and tokenizer.vocab_size < size:
        notices.append(
            f"the text supports a vocabulary of {tokenizer.vocab_size:,}, not the "
            f"{size:,} asked for; the model is sized for the smaller one"
        )
    return tokenizer, notices


def _character_counts(lines: Iterable[str]) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for line in lines:
        counts.update(line)
    del counts["\t"]
    return counts
