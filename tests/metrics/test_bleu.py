import json
import random

import numpy as np
import pytest
import sacrebleu

from attn_research import UserError
from attn_research.text.metrics import bleu
from tests.support import PAIRS, attn, real_data


def test_score_gives_the_official_wmt22_figures():
    files = sorted(path for path in real_data("wmt22").iterdir() if path.suffix == ".de")
    [system] = [path for path in files if ".ref." not in path.name]
    references = [path for path in files if path != system]
    one, both = (
        json.loads(attn("score", system, *references[:n], "--json").stdout) for n in (1, 2)
    )
    assert one["bleu"] == pytest.approx(35.685103722891746, abs=1e-9)
    assert one["chrf"] == pytest.approx(62.13486259873768, abs=1e-9)
    assert both["bleu"] == pytest.approx(48.39941920323298, abs=1e-9)
    assert both["signature"].startswith("nrefs:2|case:mixed|eff:no|tok:13a")


@pytest.mark.parametrize("kept", [0.0, 0.1, 0.3, 0.8, 1.0])
def test_bleu_from_sentence_counts_is_sacrebleus(kept):
    chance, references = random.Random(0), [target for _, target in PAIRS[:12]]
    outputs = [" ".join(w for w in line.split() if chance.random() < kept) for line in references]
    counts = bleu.sentence_counts(outputs, references, language="de", tokenised=False)
    expected = sacrebleu.corpus_bleu(outputs, [references]).score
    assert bleu.bleu_of_counts(np.sum(counts, axis=0)) == pytest.approx(expected)


def test_the_papers_style_splits_compounds_and_plains_quotes():
    output, reference = ["Das „US-Team“ gewinnt heute."], [['Das "US-Team" gewinnt morgen.']]
    # Nine tokens a side, of which only the eighth differs.
    expected = 100 * (8 / 9 * 6 / 8 * 5 / 7 * 4 / 6) ** 0.25
    assert bleu.paper_style_bleu(output, reference, language="de") == pytest.approx(expected)


def test_transposed_references_are_refused():
    with pytest.raises(UserError, match="2 hypotheses, but a reference has 1"):
        bleu.score(["a b c d", "e f g h"], [["a b c d"], ["e f g h"]])
