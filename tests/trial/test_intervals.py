"""Simulated sweeps, in which the truth is known."""

import itertools

import numpy as np
import pytest
from scipy import stats

from attn_research.trial import Plan, RunKey, RunResult, judge
from attn_research.trial.intervals import PairedMean, Score, look_from, share_at
from attn_research.trial.measures import Measure
from attn_research.trial.noise import usual_noise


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
    """Row 0 is the baseline. None stands for a seed that diverged."""
    measure = Measure(key="m", label="m", name="m", higher_is_better=True, tie=tie)
    results = {
        RunKey(name, seed): RunResult("done", 0, {"m": score}) if score else RunResult("diverged")
        for name, row in rows.items()
        for seed, score in row.items()
    }
    plan = Plan(rows=(), baseline=0, measures=[measure], **options)
    return {name: found["m"] for name, found in judge(plan, results).items()}


@pytest.mark.parametrize(
    ("seeds", "noise"),
    [
        ([2] * 8, {}),
        ([3] * 8, {"block_noise": 0}),
        ([5] * 8, {"seed_noise": 0.05}),
        ([2] * 2, {"block_noise": 0}),
        ([3] * 7, {"block_noise": 0, "seed_noise": [1] * 6 + [6]}),
    ],
    ids=["2 seeds", "3 seeds", "5 seeds", "two rows", "one noisy row"],
)
def test_without_an_effect_few_reports_declare_a_winner(seeds, noise):
    random = np.random.default_rng(0)
    reports = [differences(simulated(random, seeds, **noise)).values() for _ in range(300)]
    alarms = np.mean([any(d.verdict != "no clear difference" for d in found) for found in reports])
    assert alarms < 0.08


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


def test_a_look_at_every_count_of_seeds_keeps_to_the_error_rate():
    assert sorted({look_from(n) for n in range(1, 28)}) == [2, 3, 4, 6, 8, 12, 18, 27]
    draws = np.random.default_rng(0).normal(size=(20_000, 40))
    alarms = [
        stats.ttest_1samp(draws[:, :n], 0, axis=1).pvalue < 0.05 * share_at(n) for n in range(2, 41)
    ]
    assert 0.03 < np.any(alarms, axis=0).mean() < 0.055
    found = differences({0: flat(1, 2, 3, 4), 1: flat(2, 4, 3, 9)}, in_rounds=[1])[1]
    assert found.level == pytest.approx(0.99)


def test_how_a_seed_suits_each_block_is_not_counted_twice():
    """The true error of the mean is that of 3 seeds × 40 blocks of independent noise."""
    random = np.random.default_rng(0)
    zero = scores(np.zeros((3, 40)))
    found = [PairedMean.of(scores(x), zero) for x in random.normal(size=(500, 3, 40))]
    variance = np.mean([x.seed_error**2 + x.sampling_error**2 for x in found])
    assert variance == pytest.approx(1 / 120, 0.15)


def test_the_usual_noise_is_that_of_most_rows_and_can_only_be_overruled_upwards():
    random = np.random.default_rng(0)
    rows = {n: flat(*random.normal(n, 50 if n < 3 else 1, 2 + n % 3)) for n in range(60)}
    assert usual_noise(rows) == pytest.approx(np.sqrt(2), 0.25)
    assert usual_noise({n: rows[n] for n in range(7)}) is None
    calm, wild = (PairedMean.of(flat(0, x), flat(0, 0), 1.0) for x in (0.01, 20))
    assert (calm.freedom, wild.freedom) == (3, 1)
    assert (calm.seed_error, wild.seed_error) == pytest.approx((np.sqrt(2 / 3 / 2), 10), 1e-3)


def test_an_effect_of_the_detectable_size_is_seen_four_times_in_five():
    random = np.random.default_rng(3)
    size = PairedMean(0, 8, 1 / np.sqrt(8), 7, 100, 0).detectable(0.05)
    draws = ({0: flat(*[0] * 8), 1: flat(*random.normal(size, 1, 8))} for _ in range(600))
    assert np.mean([differences(x)[1].verdict == "better" for x in draws]) == pytest.approx(
        0.8, 0.06
    )


@pytest.mark.parametrize(("seeds", "blocks"), [([9, 1, 9], 40), ([1, 9], 40), ([3, 3], 1)])
def test_one_seed_or_one_block_gives_no_interval_whatever_the_other_rows_have(seeds, blocks):
    found = differences(simulated(np.random.default_rng(0), seeds, effect=100, blocks=blocks))[1]
    assert (found.margin, found.verdict, found.within_margin) == (None, None, None)
    assert found.estimate == pytest.approx(100, abs=15)


def test_one_seed_that_diverges_makes_a_row_unstable_and_the_rest_describe_it():
    base, row = flat(0, 0, 0, 0), flat(30, 31, 32, 0) | {3: None}
    found = differences({0: base, 1: row})[1]
    assert (found.verdict, found.seeds, found.estimate) == ("unstable", 3, 31)
    assert found.ends == pytest.approx(
        tuple(stats.ttest_1samp([30, 31, 32], 0).confidence_interval())
    )
    assert differences({0: row, 1: base})[1].verdict == "worse"
    assert differences({0: base, 1: {0: None}})[1].verdict == "unstable"
