"""Table 3 of "Attention Is All You Need". Sizes are multiples of the base's, at any scale."""

from attn_research import Claim, Row, Sweep, times
from attn_research.layers import Learned


def scaled(**factors: float) -> dict[str, object]:
    return {f"model.{name}": times(factor) for name, factor in factors.items()}


def paper(ppl: float, bleu: float, params: float | None = None) -> dict[str, float]:
    return {"PPL": ppl, "BLEU": bleu} | ({"params": params} if params else {})


rows = {
    "base": Row({}, published=paper(4.92, 25.8, 65)),
    "A-h1": Row(scaled(heads=1 / 8, d_k=8, d_v=8), published=paper(5.29, 24.9)),
    "A-h4": Row(scaled(heads=1 / 2, d_k=2, d_v=2), published=paper(5.00, 25.5)),
    "A-h16": Row(scaled(heads=2, d_k=1 / 2, d_v=1 / 2), published=paper(4.91, 25.8)),
    "A-h32": Row(scaled(heads=4, d_k=1 / 4, d_v=1 / 4), published=paper(5.01, 25.4)),
    "B-dk16": Row(scaled(d_k=1 / 4), published=paper(5.16, 25.1, 58)),
    "B-dk32": Row(scaled(d_k=1 / 2), published=paper(5.01, 25.4, 60)),
    "C-n2": Row(scaled(layers=2 / 6), published=paper(6.11, 23.7, 36)),
    "C-n4": Row(scaled(layers=4 / 6), published=paper(5.19, 25.3, 50)),
    "C-n8": Row(scaled(layers=8 / 6), published=paper(4.88, 25.5, 80)),
    "C-d256": Row(scaled(d_model=1 / 2, d_k=1 / 2, d_v=1 / 2), published=paper(5.75, 24.5, 28)),
    "C-d1024": Row(scaled(d_model=2, d_k=2, d_v=2), published=paper(4.66, 26.0, 168)),
    "C-ff1024": Row(scaled(d_ff=1 / 2), published=paper(5.12, 25.4, 53)),
    "C-ff4096": Row(scaled(d_ff=2), published=paper(4.75, 26.2, 90)),
    "D-drop0": Row({"model.dropout": 0.0}, published=paper(5.77, 24.6)),
    "D-drop0.2": Row({"model.dropout": 0.2}, published=paper(4.95, 25.5)),
    "D-ls0": Row({"train.label_smoothing": 0.0}, published=paper(4.67, 25.3)),
    "D-ls0.2": Row({"train.label_smoothing": 0.2}, published=paper(5.47, 25.7)),
    "E-learned": Row({"model.positions": Learned()}, published=paper(4.92, 25.7)),
    "big": Row(
        scaled(d_model=2, d_ff=2, heads=2) | {"model.dropout": 0.3},
        at_scale={"paper": {"train.steps": times(3)}},
        published=paper(4.33, 26.4, 213),
    ),
}

sweep = Sweep(
    title="Table 3: variations on the Transformer",
    published_on="WMT14 en-de (newstest2013, paper-style BLEU, one run a row)",
    rows=rows,
    claims=[
        Claim("One head is worse than eight", {"A-h1": "worse"}),
        Claim("Too many heads are worse too", {"A-h32": "worse"}),
        Claim("A smaller d_k hurts", {"B-dk16": "worse"}),
        Claim("Bigger is better", {"C-n2": "worse", "C-d256": "worse", "C-d1024": "better"}),
        Claim("The big model beats the base", {"big": "better"}),
        Claim("Dropout helps", {"D-drop0": "worse"}),
        Claim("Label smoothing worsens perplexity", {"D-ls0": {"ppl": "better"}}),
        Claim("Label smoothing improves BLEU", {"D-ls0": {"bleu": "worse"}}),
        Claim("Learned and sinusoidal positions tie", {"E-learned": "same"}),
    ],
)
