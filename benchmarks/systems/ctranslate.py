"""CTranslate2 in float32, with the same weights."""

import tempfile
from typing import Any

import ctranslate2
import jax
import numpy as np

from attn_research import TextModel
from attn_research.layers.tokens import Tokens
from attn_research.tools.export.to_ctranslate2 import specification
from attn_research.training.process import usable_cores
from benchmarks.arena import Turn
from benchmarks.work import SEARCH, Decoding

_MARKERS = ("<blank>", "<unk>", "<s>", "</s>")


def _convert(model: TextModel, words: list[str]) -> ctranslate2.Translator:
    spec = specification(model.model.config, jax.device_get(model.params), words, longest=512)
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        return ctranslate2.Translator(
            folder, "auto", compute_type="float32", intra_threads=len(usable_cores())
        )


def decode(work: Decoding) -> Turn:
    model = work.model()
    words = [*_MARKERS, *map(str, range(len(_MARKERS), model.model.vocab_size))]
    numbers = {word: number for number, word in enumerate(words)}
    translator, batches = _convert(model, words), work.batches(model.vocabulary)

    source = batches[0][0][0]
    tokens = Tokens.padded([[model.vocabulary.bos, *source[:-1]]]), Tokens.padded([source])
    with jax.default_matmul_precision("highest"):
        logits: Any = jax.jit(model.model.apply)({"params": model.params}, *tokens)
    [theirs] = translator.score_batch(
        [[words[n] for n in source]], [[words[n] for n in source[:-1]]]
    )
    ours = np.asarray(jax.nn.log_softmax(logits[0]))[range(len(source)), source]
    np.testing.assert_allclose(theirs.log_probs, ours, atol=0.01, err_msg="not the same model")

    def turn() -> float:
        results = []
        for sources, held in batches:
            results += translator.translate_batch(
                [[words[n] for n in ids] for ids in sources],
                beam_size=SEARCH.beam,
                length_penalty=SEARCH.alpha,
                min_decoding_length=held or 1,
                max_decoding_length=held or len(sources[-1]) + SEARCH.extra_length,
            )
        outputs = [[numbers[word] for word in result.hypotheses[0]] for result in results]
        return work.keep("ctranslate.decode", outputs)

    return turn
