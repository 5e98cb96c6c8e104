"""sacreBLEU and chrF, the paper's own style of BLEU, and BLEU from per-sentence counts."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import BLEU, CHRF

from attn_research.core.errors import log, require
from attn_research.text.data.languages import language_of
from attn_research.text.metrics.conventions import (
    notices,
    present,
    tokeniser,
    usual_tokeniser,
    whole_words,
)

_ASCII_QUOTES = str.maketrans("„“”«»‚‘’", '"""""\'\'\'')


def score(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    language: str = "",
    tokenised: bool = False,
) -> dict[str, Any]:
    """`references` holds one list of lines for each reference translation."""
    require(not isinstance(hypotheses, str), "hypotheses must be a list of lines")
    require(len(hypotheses) > 0 and len(references) > 0, "there is nothing to score")
    for lines in references:
        require(not isinstance(lines, str), "references must be a list of lists of lines")
        require(
            len(lines) == len(hypotheses),
            f"there are {len(hypotheses)} hypotheses, but a reference has {len(lines)} lines",
        )
    bleu, chrf = BLEU(tokenize=tokeniser(language, tokenised), force=True), CHRF()
    outputs, wanted = whole_words(hypotheses), present(list(map(whole_words, references)))
    result = bleu.corpus_score(outputs, wanted)
    require(result.ref_len > 0, "the references are blank")
    for notice in notices(hypotheses, references, language, tokenised):
        log.warning("%s", notice)
    return {
        "bleu": result.score,
        "chrf": chrf.corpus_score(outputs, wanted).score,
        "length_ratio": result.sys_len / result.ref_len,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
    }


def paper_style_bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], *, language: str
) -> float:
    """Cased, on Moses tokens with ASCII quotes, and each hyphenated compound split in three.

    Moses cannot split a script without spaces, which is scored by character.
    """
    from sacremoses import MosesTokenizer

    found = language_of(language)
    moses = MosesTokenizer(lang=found.language if found else language)
    by_character = {"zh": "zh", "ja-mecab": "char", "char": "char"}.get(usual_tokeniser(language))

    def split(lines: Sequence[str]) -> list[str]:
        plain = [line.translate(_ASCII_QUOTES) for line in whole_words(lines)]
        if by_character:
            return plain
        tokens = (moses.tokenize(line, return_str=True) for line in plain)
        return [re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in tokens]

    bleu = BLEU(tokenize=by_character or "none", smooth_method="none", force=True)
    return bleu.corpus_score(split(hypotheses), present(list(map(split, references)))).score


def sentence_counts(
    hypotheses: Sequence[str], references: Sequence[str], *, language: str, tokenised: bool
) -> list[list[int]]:
    """For each sentence: the two lengths, then matches and totals for 1- to 4-grams."""
    bleu = BLEU(tokenize=tokeniser(language, tokenised), effective_order=True)
    pairs = zip(whole_words(hypotheses), whole_words(references), strict=True)
    scores = (bleu.sentence_score(hypothesis, [reference]) for hypothesis, reference in pairs)
    return [[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores]


def bleu_of_counts(sums: Float[np.ndarray, "*samples 10"]) -> Float[np.ndarray, "*samples"]:
    """sacreBLEU's formula, with its default smoothing, for many resampled corpora at once."""
    length, reference, matches, totals = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    precision = np.log(smoothed / np.maximum(totals, 1)).mean(-1)
    brevity = np.minimum(0, 1 - reference / np.maximum(length, 1))
    return 100 * np.exp(precision + brevity) * matches.any(-1) * totals.all(-1)
