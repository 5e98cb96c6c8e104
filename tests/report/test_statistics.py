"""Simulated sweeps, in which the truth is known."""

import numpy as np
import pytest
from scipy import stats

from attn_research.report import statistics
from attn_research.report.statistics import compare


def mean(sums):
    return sums[..., 0] / sums[..., 1]


def simulated(random, seeds, *, seed_noise=1.0, sentence_noise=5.0, effect=0.0, sentences=40):
    """Each row suits some sentences by chance, and each seed has an offset of its own."""
    difficulty, rows = random.normal(30, 10, sentences), {}
    for row, count in enumerate(seeds):
        scores = difficulty + random.normal(0, sentence_noise, sentences) + effect * (row == 1)
        scores = scores + random.normal(0, np.broadcast_to(seed_noise, len(seeds))[row], (count, 1))
        rows[row] = np.stack([scores, np.ones_like(scores)], axis=-1)
    return rows


def differences(rows, metrics=1):
    options = {"higher_is_better": True, "comparisons": metrics * (len(rows) - 1)}
    return compare(rows, 0, mean, **options)[0]


@pytest.mark.parametrize(
    ("seeds", "noise"),
    [
        ([2] * 20, {}),
        ([3] * 20, {"sentence_noise": 0}),
        ([5] * 20, {"seed_noise": 0.05}),
        ([2] * 2, {"sentence_noise": 0}),
        ([3] + [1] * 19, {"sentence_noise": 0}),
        ([3] * 20, {"sentence_noise": 0, "seed_noise": [1] * 19 + [3]}),
    ],
    ids=["2 seeds", "3 seeds", "5 seeds", "two rows", "borrowed noise", "one noisy row"],
)
def test_without_an_effect_few_reports_declare_a_winner(seeds, noise, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    random = np.random.default_rng(0)
    reports = [differences(simulated(random, seeds, **noise)).values() for _ in range(400)]
    alarms = np.mean([any(d.verdict != "no clear difference" for d in found) for found in reports])
    covered = np.mean([abs(d.estimate) <= d.margin for found in reports for d in found])
    print(f"false alarms {alarms:.3f}, coverage {covered:.3f}")
    assert alarms < 0.07
    assert 0.93 < covered < 0.995


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(("effect", "verdict"), [(10, "better"), (-10, "worse")])
def test_a_large_effect_is_found(seeds, effect, verdict):
    random = np.random.default_rng(1)
    for _ in range(5):
        assert differences(simulated(random, [seeds] * 20, effect=effect), 2)[1].verdict == verdict


def test_with_no_sampling_error_the_interval_is_students():
    first, second = np.array([1.0, 2.0, 4.0]), np.array([7.0, 9.0, 10.0])
    rows = {
        n: np.stack([x, np.ones(3)], -1)[:, None].repeat(2, 1)
        for n, x in enumerate((first, second))
    }
    found, (low, high) = differences(rows)[1], stats.ttest_ind(second, first).confidence_interval()
    assert (found.estimate - found.margin, found.estimate + found.margin) == pytest.approx(
        (low, high)
    )


@pytest.mark.parametrize(("seeds", "sentences"), [(1, 40), (3, 1)])
def test_one_seed_everywhere_or_one_sentence_gives_no_verdict(seeds, sentences):
    rows = simulated(np.random.default_rng(0), [seeds] * 2, effect=100, sentences=sentences)
    found = differences(rows)[1]
    assert (found.margin, found.verdict) == (None, None)
