"""Text as the batch in which a model reads it whole."""

from collections.abc import Sequence

import numpy as np

from attn_research.core.errors import require
from attn_research.layers.tokens import Batch, Tokens
from attn_research.text.decoding.text_model import TextModel


def teacher_forced(model: TextModel, texts: Sequence[str], outputs: Sequence[str] | None) -> Batch:
    """A row for each text. Without `outputs`, a translation model reads its own."""
    words, config = model.vocabulary, model.model.config
    require(not isinstance(texts, str), "expected a list of texts, not one string")
    require(len(texts) > 0 and all(text.strip() for text in texts), "a text is blank")
    sources: list[list[int]] = [[] for _ in texts]
    if model.translates:
        asked = [model.instruction + text for text in texts]
        sources = [[*ids, words.eos] for ids in model.encode(asked)]
        if outputs is None:
            written = [list(best.ids) for best, *_ in model.search(asked)]
        else:
            require(len(outputs) == len(texts), "give one output for each text")
            written = words.encode(outputs)
        targets = [[words.bos, *ids, words.eos] for ids in written]
    else:
        require(outputs is None, "a language model has no output apart from its text")
        targets = [[*ids, 0] for ids in model.encode(texts)]
    unscored = [0] * len(texts)
    if config.decoder_only:
        unscored = [len(source) for source in sources]
        targets = [source + target for source, target in zip(sources, targets, strict=True)]
    inputs = Tokens.padded([ids[:-1] for ids in targets])
    longest, limit = max(inputs.ids.shape[1], *map(len, sources)), config.positions.limit()
    require(limit is None or longest <= limit, f"{longest} tokens exceed the context of {limit}")
    ends = np.array([[len(ids) - 1 - (not model.translates)] for ids in targets])
    places = np.arange(inputs.ids.shape[1])
    weights = (places >= np.array(unscored)[:, None]) & (places < ends)
    labels = Tokens.padded([ids[1:] for ids in targets]).ids
    source = None if config.decoder_only else Tokens.padded(sources)
    return Batch(inputs, labels, weights.astype(np.float32), source)
