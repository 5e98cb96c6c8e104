"""score, which needs no JAX."""

import json
from argparse import Namespace
from pathlib import Path

from attn_research.core.errors import log
from attn_research.text.data.languages import language_of
from attn_research.text.metrics.inputs import read_inputs


def score(arguments: Namespace) -> None:
    from attn_research.text.metrics import bleu

    paths = [Path(name) for name in (arguments.hypotheses, *arguments.references)]
    language = arguments.language or ""
    if language and language_of(language) is None:
        log.warning("%r is no language's code, so the defaults for English apply", language)
    hypotheses, *references = read_inputs(paths, language)
    scores = bleu.score(hypotheses, references, language=language, tokenised=arguments.tokenised)
    if language:
        scores["bleu_paper_style"] = bleu.paper_style_bleu(
            hypotheses, references, language=language
        )
    if arguments.json:
        print(json.dumps(scores, indent=1))
        return
    print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
    print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    if language:
        print(f"paper-style BLEU {scores['bleu_paper_style']:.2f}, not comparable with sacreBLEU")
