"""The screen alone, on simulated runs whose truth is known."""

import statistics

import numpy as np
import pytest
from scipy import stats

from attn_research.text.metrics.measures import PPL
from attn_research.trial import judge, next_runs
from attn_research.trial.intervals import PairedMean, discover, share_at
from attn_research.trial.plan import PENDING
from benchmarks.calibration import found_share, one_screen, runs_of_full_trials
from benchmarks.simulation import PRIOR, World


def test_of_thirty_rows_it_keeps_the_gains_and_no_placebos_for_a_third_of_the_runs():
    screens = [one_screen(seed, apart=0) for seed in range(8)]
    assert max(x.placebos for x in screens) <= 1
    assert found_share(screens, 4) == 1
    full = statistics.fmean(map(runs_of_full_trials, screens[:4]))
    assert statistics.fmean(len(x.world.results) for x in screens) <= full / 3


def test_the_order_in_which_runs_end_changes_nothing():
    world = one_screen(0, apart=1).world
    names = list(world.rows)[17:]
    plan = world.plan(*names, batches=[names], noise=PRIOR, max_seeds=6)
    (whole := World(world.rows, world.random)).carry_out(plan)
    random, results = np.random.default_rng(0), {}
    while runs := next_runs(plan, results):
        results |= dict.fromkeys(runs, PENDING)
        results[run] = whole.results[run := runs[random.integers(len(runs))]]
    assert results.keys() == whole.results.keys()
    assert judge(plan, results).keys() < set(names)


def means(estimates):
    return {f"{n} {x}": PairedMean(x, 6, 1.0, 5, 100, 0.0) for n, x in enumerate(estimates)}


def better(batches):
    return {name for name, x in discover(batches, PPL).items() if x.verdict == "better"}


def test_a_first_batch_is_judged_by_benjamini_hochberg_and_later_ones_leave_it_be():
    random, counts = np.random.default_rng(0), set()
    for _ in range(30):
        first = means(-random.uniform(0, 9, 5))
        p = [min(1, stats.t.cdf(x.estimate, 5) / share_at(6)) for x in first.values()]
        passed = stats.false_discovery_control(p) < 0.05 / 2
        assert better([(first, 0)]) == {x for x, holds in zip(first, passed, strict=True) if holds}
        assert better([(first, 0), (means([-50, -60]), 0)]) & first.keys() == better([(first, 0)])
        counts.add(passed.sum())
    assert len(counts) > 3


def test_adding_ideas_one_by_one_spends_no_more_than_the_error_rate():
    batches = [({n: PairedMean(0, 6, 1.0, 5, 100, 0.0)}, 0) for n in range(200)]
    spent = sum((1 - x.level) / 2 / share_at(6) for x in discover(batches, PPL).values())
    assert spent == pytest.approx(0.05, 0.01)
