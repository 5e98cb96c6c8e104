"""The metrics of text that every report knows."""

import math

import numpy as np
from jaxtyping import Float, Int

from attn_research.text.metrics.bleu import bleu_of_counts
from attn_research.text.metrics.chrf import chrf_of_counts
from attn_research.trial.measures import MOST_BLOCKS, Measure, Statistic, Sums, Values, ratio

_FEWEST_BYTES = 256  # in a block


def bits_per_byte(sums: Sums) -> Values:
    return ratio(sums) / math.log(2)


def loss_by_bytes(
    windows: Float[np.ndarray, "windows 2"], lines: Int[np.ndarray, "lines 2"]
) -> Float[np.ndarray, "blocks 2"]:
    """[loss, bytes] for equal stretches of a text, which are the same under any tokenizer.

    `windows` holds [loss, tokens] and `lines` [bytes, tokens]. The totals are exact; a window
    that crosses the edge of a stretch is shared in proportion.
    """
    (loss, tokens), (size, line_tokens) = (
        np.pad(each.cumsum(axis=0), ((1, 0), (0, 0))).T for each in (windows, lines)
    )
    edges = np.linspace(0, size[-1], min(MOST_BLOCKS, math.ceil(size[-1] / _FEWEST_BYTES)) + 1)
    loss_so_far = np.interp(np.interp(edges, size, line_tokens), tokens, loss)
    return np.stack([np.diff(loss_so_far), np.diff(edges)], axis=1)


def _f1(sums: Sums) -> Values:
    return 200 * sums[..., 0] / np.maximum(sums[..., 1] + sums[..., 2], 1)


def bleu_without_brevity(sums: Sums) -> Values:
    """As if the references were no longer than the output."""
    return bleu_of_counts(np.concatenate([sums[..., [0, 0]], sums[..., 2:]], axis=-1))


def _points(key: str, name: str) -> Measure:
    return Measure(key=key, label=name, name=name, higher_is_better=True, tie=0.5)


PPL = Measure(
    key="ppl",
    label="PPL",
    name="perplexity",
    higher_is_better=False,
    tie=math.log(1.01),
    unit="percent",
    per_token=True,
)
BITS = Measure(
    key="bits_per_byte",
    label="bits/byte",
    name="bits per byte",
    higher_is_better=False,
    tie=0.005,
    unit="bits",
)
BLEU, CHRF, F1 = _points("bleu", "BLEU"), _points("chrf", "chrF"), _points("f1", "F1")
# Each with what turns its counts, summed, into the value that is judged.
MEASURES: dict[Measure, Statistic] = {
    PPL: ratio,
    BITS: bits_per_byte,
    BLEU: bleu_of_counts,
    CHRF: chrf_of_counts,
    F1: _f1,
}
