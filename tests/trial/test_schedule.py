"""The trial alone: no folder, no model and no JAX, only losses that follow a formula."""

import dataclasses
import itertools
import math
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attn_research.trial import Plan, RunKey, RunResult, judge, next_runs, search
from attn_research.trial.intervals import Difference, Score
from attn_research.trial.measures import Measure
from attn_research.trial.plan import PENDING, RATE
from attn_research.trial.scaling import compute_saved
from attn_research.trial.schedule import later_runs, likely_runs
from tests.support import environment

LOSS = Measure(key="m", label="m", name="m", higher_is_better=False, tie=0.01, unit="percent")
POINTS = dataclasses.replace(LOSS, higher_is_better=True, tie=0.5, unit="points")
ROWS = {"base": (0, 0.001), "good": (-0.1, 0.001), "same": (0, 0.001), "noisy": (0, 0.05)}
FAIR = Plan(
    rows=list(ROWS),
    baseline="base",
    measures=[LOSS],
    max_seeds=8,
    first_rates=dict.fromkeys(ROWS, 0.04),
)


def result(loss):
    if loss == math.inf:
        return RunResult("diverged")
    return RunResult("done", loss, {"m": Score(loss, np.zeros(2))})


def formula(run):
    """Each row has its effect and its noise, and is best at a rate of 0.01."""
    (effect, noise), rate = ROWS[run.row], dict(run.settings)[RATE]
    luck = np.random.default_rng(zlib.crc32(repr(run).encode())).normal()
    return result(3 + effect + 0.5 * math.log2(rate / 0.01) ** 2 + noise * luck)


def searched(loss, first, measure=LOSS):
    plan, results = Plan(rows=["a"], baseline="a", measures=[measure], first_rates={"a": first}), {}
    while (runs := next_runs(plan, results))[0].tuning:
        results |= {run: result(loss(dict(run.settings)[RATE])) for run in runs}
    tried = {dict(run.settings)[RATE]: found.loss for run, found in results.items()}
    return tried, dict(runs[0].settings)[RATE]


def test_the_trial_imports_neither_jax_nor_the_rest_of_the_package():
    code = (
        "import sys, attn_research.trial.scaling, attn_research.trial.intervals as x\n"
        "x.PairedMean(1, 3, 1, 3, 1).margin(0.05)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    names = [name.split(".") for name in loaded.split()]
    assert {name[0] for name in names} & {"scipy", "jax", "jaxlib", "flax"} == {"scipy"}
    assert {name[1] for name in names if name[0] == "attn_research" and name[1:]} <= {
        "core",
        "trial",
    }


@given(st.floats(-6, 6), st.floats(0.3, 9))
def test_the_search_ends_at_the_best_half_step_with_a_worse_one_on_each_side(octaves, cliff):
    def loss(rate):
        away = math.log2(rate / 0.01) - octaves
        return math.inf if away > cliff else 3 + 0.05 * away**2

    tried, best = searched(loss, 0.01)
    assert tried[best] == min(loss(search.rate_at(0.01, step)) for step in range(-16, 17))
    assert min(tried) < best < max(tried)


@pytest.mark.parametrize(("measure", "scale"), [(LOSS, 1), (POINTS, 50)])
def test_the_search_leaves_a_plateau_where_nothing_is_learnt_and_always_ends(measure, scale):
    def loss(rate):
        found = 3 + abs(math.log(rate / 0.006)) if rate < 0.02 else 6 + 0.005 * (rate != 0.096)
        return scale * found

    assert searched(loss, 0.096, measure)[1] == 0.006
    assert min(searched(lambda rate: math.inf, 1, measure)[0]) == pytest.approx(1 / 256, 0.01)
    assert searched(lambda rate: -rate, 1, measure)[1] == 256


def test_the_order_in_which_runs_end_changes_nothing_and_the_forecast_bounds_the_rest():
    outcomes = []
    for random in map(np.random.default_rng, range(4)):
        results, most = {}, []
        while runs := next_runs(FAIR, results):
            results |= dict.fromkeys(runs, PENDING)
            if not any(run.tuning for run in runs):
                later = later_runs(FAIR, results).values()
                assert not any(fewest for fewest, _ in later)
                most.append(len(results) + sum(each for _, each in later))
            results[run] = formula(run := runs[random.integers(len(runs))])
        assert min(most) == len(results) < max(most)
        outcomes.append((sorted(results), judge(FAIR, results)))
    runs, verdicts = outcomes[0]
    assert all(each[0] == runs for each in outcomes)
    seeds = {row: sum(run.row == row and not run.tuning for run in runs) for row in ROWS}
    assert seeds == {"base": 8, "good": 3, "same": 5, "noisy": 8}
    assert {run.settings for run in runs if not run.tuning} == {((RATE, 0.01),)}
    found = {row: each["m"].verdict for row, each in verdicts.items()}
    assert found == {"good": "better", "same": "equal", "noisy": "no clear difference"}


@pytest.mark.parametrize(("failed", "goes_on"), [("good", True), ("base", False)])
def test_a_failed_run_holds_up_other_rows_only_if_it_is_the_baselines(failed, goes_on):
    plan = dataclasses.replace(FAIR, first_rates={})
    results = {run: formula(run._replace(settings=((RATE, 0.01),))) for run in next_runs(plan, {})}
    results[RunKey(failed, 1)] = RunResult("failed")
    runs = next_runs(plan, results)
    assert RunKey(failed, 1) in runs
    assert (RunKey("noisy", 4) in runs) == goes_on
    assert RunKey("good", 3) not in runs


def test_likely_runs_are_the_further_seeds_or_the_nearest_rates():
    plan = dataclasses.replace(FAIR, first_seed=5)
    assert [run.seed for run in likely_runs(plan, RunKey("good", 9))] == [10, 11, 12]
    first = [run for run in next_runs(plan, {}) if run.row == "good"]
    assert set(itertools.islice(likely_runs(plan, first[0]), 3)) == set(first)


@pytest.mark.parametrize(
    ("measure", "law"),
    [
        (dataclasses.replace(LOSS, per_token=True), lambda flops: 9 * flops**-0.1),
        (dataclasses.replace(LOSS, unit="points"), lambda flops: 9 * flops**-0.1),
        (LOSS, lambda flops: math.log(0.01 * flops**-0.3)),
        (POINTS, lambda flops: 20 + 4 * math.log(flops)),
    ],
    ids=["cross-entropy", "error", "logarithm of an error", "score"],
)
def test_a_row_that_is_worth_half_as_much_compute_again_saves_that(measure, law):
    def seeds(flops):
        return dict.fromkeys(range(3), Score(law(flops), np.zeros(2)))

    ladder = {size: (100 * size, seeds(100 * size)) for size in (1, 4, 16)}
    for size, extrapolated in {4: False, 16: True}.items():
        gain = Difference(law(150 * size) - law(100 * size), 3, margin=1e-5)
        saved = compute_saved(measure, ladder, size, 100 * size, gain)
        assert (saved.factor, saved.extrapolated) == (pytest.approx(1.5), extrapolated)
        assert 1.49 < saved.bounds[0] < 1.5 < saved.bounds[1] < 1.51
