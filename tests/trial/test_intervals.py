"""Simulated sweeps, in which the truth is known."""

import itertools

import numpy as np
import pytest
from scipy import stats

from attn_research.trial.intervals import ALPHA, PairedMean, Score, compare_rows, round_of, rounds
from attn_research.trial.measures import Measure


def scores(values):
    """Of a mean over blocks, from an array of seeds × blocks."""
    return {
        seed: Score(x.mean(), (x.sum() - x) / (len(x) - 1) - x.mean() if len(x) > 1 else None)
        for seed, x in enumerate(np.asarray(values, float))
    }


def flat(*values):
    return scores(np.array(values)[:, None].repeat(2, 1))


def simulated(random, seeds, *, seed_noise=1.0, block_noise=5.0, effect=0.0, blocks=40):
    """Each row suits some blocks by chance, and each seed has an offset of its own."""
    difficulty, rows = random.normal(30, 10, blocks), {}
    for row, count in enumerate(seeds):
        values = difficulty + random.normal(0, block_noise, blocks) + effect * (row == 1)
        values = values + random.normal(0, np.broadcast_to(seed_noise, len(seeds))[row], (count, 1))
        rows[row] = scores(values)
    return rows


def differences(rows, tie=0.0, **options):
    others = {name: row for name, row in rows.items() if name != 0}
    measure = Measure(key="m", label="m", name="m", higher_is_better=True, tie=tie)
    return compare_rows(others, rows[0], measure, **options)


@pytest.mark.parametrize(
    ("seeds", "noise"),
    [
        ([2] * 8, {}),
        ([3] * 8, {"block_noise": 0}),
        ([5] * 8, {"seed_noise": 0.05}),
        ([2] * 2, {"block_noise": 0}),
        ([3] * 8, {"block_noise": 0, "seed_noise": [1] * 7 + [6]}),
    ],
    ids=["2 seeds", "3 seeds", "5 seeds", "two rows", "one noisy row"],
)
def test_without_an_effect_few_reports_declare_a_winner(seeds, noise):
    random = np.random.default_rng(0)
    reports = [differences(simulated(random, seeds, **noise)).values() for _ in range(500)]
    alarms = np.mean([any(d.verdict != "no clear difference" for d in found) for found in reports])
    assert alarms < 0.07


@pytest.mark.parametrize(("effect", "verdict"), [(15, "better"), (-15, "worse")])
def test_a_large_effect_is_found(effect, verdict):
    random = np.random.default_rng(1)
    for _ in range(5):
        assert differences(simulated(random, [5] * 20, effect=effect))[1].verdict == verdict


def test_with_no_sampling_error_the_interval_is_the_paired_t_tests():
    first, second = [1.0, 2.0, 4.0, 100.0], [7.0, 9.0, 10.0]
    found, test = (
        differences({0: flat(*first), 1: flat(*second)})[1],
        stats.ttest_rel(second, first[:3]),
    )
    bounds = found.estimate - found.margin, found.estimate + found.margin
    assert bounds == pytest.approx(tuple(test.confidence_interval()))
    assert (found.seeds, found.level) == (3, 0.95)
    assert PairedMean.of(flat(*second), flat(*first)).p_value() == pytest.approx(test.pvalue)


def test_with_no_seed_noise_the_interval_is_the_paired_t_test_over_blocks():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    found = differences({0: scores([first] * 2), 1: scores([second] * 2)})[1]
    bounds = found.estimate - found.margin, found.estimate + found.margin
    assert bounds == pytest.approx(tuple(stats.ttest_rel(second, first).confidence_interval()))


def test_verdicts_are_holms_and_agree_with_their_intervals():
    random, counts = np.random.default_rng(2), set()
    for _ in range(100):
        values = random.normal(np.arange(6)[:, None] * random.uniform(0, 2), 1, (6, 5))
        found = differences({n: flat(*x) for n, x in enumerate(values)})
        p = {n: stats.ttest_rel(values[n], values[0]).pvalue for n in found}
        ranked = enumerate(sorted(p, key=p.get))
        passed = itertools.takewhile(lambda x, p=p: p[x[1]] < 0.05 / (5 - x[0]), ranked)
        decided = {n for n, each in found.items() if each.verdict != "no clear difference"}
        assert decided == {n for _, n in passed}
        assert decided == {n for n, each in found.items() if abs(each.estimate) > each.margin}
        counts.add(len(decided))
    assert counts == set(range(6))


def test_the_rounds_spend_the_error_rate_once():
    seeds, shares = zip(*itertools.islice(rounds(), 60), strict=True)
    assert seeds[:6] == (3, 5, 8, 12, 18, 27)
    assert sum(shares) == pytest.approx(1)
    found = differences({0: flat(1, 2, 3, 4), 1: flat(2, 4, 3, 9)}, in_rounds=[1])[1]
    assert found.level == pytest.approx(1 - ALPHA * round_of(5)[1])


def test_an_effect_of_the_detectable_size_is_seen_four_times_in_five():
    random = np.random.default_rng(3)
    size = PairedMean(0, 8, 1 / np.sqrt(8), 100, 0).detectable(0.05)
    draws = ({0: flat(*[0] * 8), 1: flat(*random.normal(size, 1, 8))} for _ in range(600))
    assert np.mean([differences(x)[1].verdict == "better" for x in draws]) == pytest.approx(
        0.8, 0.06
    )


@pytest.mark.parametrize(("seeds", "blocks"), [([9, 1, 9], 40), ([1, 9], 40), ([3, 3], 1)])
def test_one_seed_or_one_block_gives_no_interval_whatever_the_other_rows_have(seeds, blocks):
    found = differences(simulated(np.random.default_rng(0), seeds, effect=100, blocks=blocks))[1]
    assert (found.margin, found.verdict, found.within_margin) == (None, None, None)
    assert found.estimate == pytest.approx(100, abs=15)


def test_a_row_that_mostly_diverges_is_not_better_than_a_baseline_that_diverges_more():
    def row(diverged):
        return {n: Score(30.0 * (n >= diverged), np.zeros(2), n < diverged) for n in range(40)}

    assert differences({0: row(39), 1: row(20)})[1].verdict == "better"
    assert differences({0: row(39), 1: row(21)})[1].verdict is None
    assert not differences({0: row(21), 1: row(21)}, tie=1)[1].within_margin
