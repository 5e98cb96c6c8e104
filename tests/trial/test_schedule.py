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

from attn_research.trial import Plan, RunKey, RunResult, judge, next_runs
from attn_research.trial.budget import trend
from attn_research.trial.dials import RATE, Dial
from attn_research.trial.intervals import Difference, Score
from attn_research.trial.measures import Measure
from attn_research.trial.plan import PENDING, Pair
from attn_research.trial.scaling import compute_saved
from attn_research.trial.schedule import likely_runs, outlook
from tests.support import environment

LOSS = Measure(key="m", label="m", name="m", higher_is_better=False, tie=0.01, unit="percent")
POINTS = dataclasses.replace(LOSS, higher_is_better=True, tie=0.5, unit="points")
ROWS = {"base": (0, 0.001), "good": (-0.1, 0.001), "same": (0, 0.001), "noisy": (0, 0.05)}
FAIR = Plan(
    rows=list(ROWS),
    baseline="base",
    measures=[LOSS],
    max_seeds=8,
    dials={row: [Dial(RATE, 0.04)] for row in ROWS},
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
    plan, results = (
        Plan(rows=["a"], baseline="a", measures=[measure], dials={"a": [Dial(RATE, first)]}),
        {},
    )
    while (runs := next_runs(plan, results))[0].tuning:
        results |= {run: result(loss(dict(run.settings)[RATE])) for run in runs}
    tried = {dict(run.settings)[RATE]: found.loss for run, found in results.items()}
    return tried, dict(runs[0].settings)[RATE]


def test_the_trial_imports_neither_jax_nor_the_rest_of_the_package():
    code = (
        "import sys, attn_research.trial.scaling, attn_research.trial.intervals as x\n"
        "x.PairedMean(1, 3, 1, 2, 3, 1).margin(0.05)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    names = [name.split(".") for name in loaded.split()]
    assert {name[0] for name in names} & {"scipy", "jax", "jaxlib", "flax"} == {"scipy"}
    assert {name[1] for name in names if name[0] == "attn_research" and name[1:]} <= {
        "core",
        "trial",
    }


def finished(plan, loss, results=None):
    results = dict(results or {})
    while runs := next_runs(plan, results):
        results |= {run: loss(run) for run in runs}
    return results


@given(st.floats(-6, 6), st.floats(1.1, 9))
def test_the_search_ends_at_the_lowest_point_of_a_parabola(octaves, cliff):
    def loss(rate):
        away = math.log2(rate / 0.01) - octaves
        return math.inf if away > cliff else 3 + 0.1 * away**2

    tried, chosen = searched(loss, 0.01)
    assert loss(chosen) < 3.0021  # it stays on the grid for a smaller gain
    assert min(tried) < chosen < max(tried)


def test_a_good_first_rate_takes_three_runs_and_a_cliff_is_kept_away_from():
    tried, chosen = searched(lambda rate: 3 + 0.2 * math.log2(rate / 0.011) ** 2, 0.01)
    assert (sorted(tried), chosen) == ([0.00707, 0.01, 0.0141], 0.011)
    assert searched(lambda rate: 5 if rate > 0.01 else 3 - 10 * rate, 0.01)[1] == 0.00917


def test_further_dials_are_tuned_in_turn_and_then_the_rate_again():
    def loss(run):
        rate, beta, warmup = dict(run.settings).values()
        away = math.log2((1 - beta) / 0.005), math.log2(rate / (0.02 if beta > 0.99 else 0.01))
        return result(3 + 0.3 * away[0] ** 2 + 0.1 * away[1] ** 2 - 1e-6 * warmup)

    dials = [Dial(RATE, 0.01), Dial("beta", 0.98, lowest=-5), Dial("warmup", 100, whole=True)]
    results = finished(Plan(rows=["a"], baseline="a", measures=[LOSS], dials={"a": dials}), loss)
    [judging] = (run for run in results if not run.tuning)
    assert judging.settings == ((RATE, 0.02), ("beta", 0.995), ("warmup", 100))
    assert {run.seed for run in results if run.tuning} == {10_000}


def two_rows(**options):
    dials = {row: [Dial(RATE, 0.01)] for row in ("base", "idea")}
    options |= {"measures": [LOSS], "max_seeds": 12, "noise": {"m": 0.005}, "dials": dials}
    return Plan(rows=list(dials), baseline="base", **options)


def test_a_clear_gain_over_a_shipped_base_takes_six_runs_and_no_search():
    plan = two_rows(known={"base": ((RATE, 0.01),)})
    results = finished(plan, lambda run: result(3 - 0.05 * (run.row == "idea")))
    assert sorted((run.row, run.seed) for run in results) == [
        (row, seed) for row in ("base", "idea") for seed in (0, 1, 10_000)
    ]
    assert judge(plan, results)["idea"]["m"].verdict == "better"


def test_a_row_that_was_lucky_once_is_tuned_before_it_is_called_worse():
    """At its first rate it is worse, but for the tuning seed. At its best it is better."""

    def loss(run):
        rate = dict(run.settings)[RATE]
        best, gain = (0.02, 0.1 + 0.1 * run.tuning) if run.row == "idea" else (0.01, 0)
        return result(3 - gain + 0.15 * math.log2(rate / best) ** 2)

    plan, results, seen = two_rows(), {}, []
    while runs := next_runs(plan, results):
        results[runs[0]] = loss(runs[0])
        seen += [x["m"].verdict for x in judge(plan, results).values()]
    judging = sorted(
        (x.seed, x.settings[0][1]) for x in results if x.row == "idea" and not x.tuning
    )
    assert judging == [(0, 0.01), (1, 0.01), (2, 0.02), (3, 0.02)]
    assert set(seen) == {None, "better"}
    assert judge(plan, results)["idea"]["m"].estimate == pytest.approx(-0.1)


def test_a_pair_has_its_own_sides_and_its_other_side_is_always_tuned():
    rows = {"base": 0, "relu": 0.05, "gelu": 0.049}
    plan = dataclasses.replace(
        two_rows(),
        rows=list(rows),
        dials={row: [Dial(RATE, 0.01)] for row in rows},
        pairs={"swiglu": Pair("base", "relu"), "gelu": Pair("gelu", "relu")},
        references={"relu"},
    )
    results = finished(
        plan, lambda run: result(3 + rows[run.row] + math.log2(run.settings[0][1] / 0.01) ** 2 / 5)
    )
    found = {name: (x["m"].verdict, x["m"].estimate) for name, x in judge(plan, results).items()}
    assert found == {
        "swiglu": ("better", pytest.approx(-0.05)),
        "gelu": ("equal", pytest.approx(-0.001)),
    }
    assert [sum(x.tuning and x.row == row for x in results) for row in rows] == [3, 3, 3]


@pytest.mark.parametrize(
    ("short", "whole", "course"),
    [
        (-0.1, -0.03, "fades"),
        (0.02, 0.09, "grows"),
        (-0.05, -0.045, "holds"),
        (0.05, -0.05, "reverses"),
    ],
)
def test_a_trend_compares_the_effect_on_two_budgets(short, whole, course):
    base = {n: RunResult("done", 3 + n, short_loss=4 - n) for n in range(3)}
    row = {n: RunResult("done", 3 + n + whole, short_loss=4 - n + short) for n in range(3)}
    assert trend(row, base, LOSS, 0.002) == (
        pytest.approx(short),
        pytest.approx(whole),
        course,
        True,
    )
    assert not trend(row, base, LOSS, 0.1).is_clear
    assert trend({0: row[0]}, base, LOSS, 0.002) is None


@pytest.mark.parametrize(("measure", "scale"), [(LOSS, 1), (POINTS, 50)])
def test_the_search_leaves_a_plateau_where_nothing_is_learnt_and_always_ends(measure, scale):
    def loss(rate):
        found = 3 + abs(math.log(rate / 0.006)) if rate < 0.02 else 6 + 0.005 * (rate != 0.096)
        return scale * found

    assert searched(loss, 0.096, measure)[1] == pytest.approx(0.006, 0.1)
    assert min(searched(lambda rate: math.inf, 1, measure)[0]) == pytest.approx(1 / 256, 0.01)
    assert searched(lambda rate: -rate, 1, measure)[1] == 256


def test_the_order_in_which_runs_end_changes_nothing_and_the_forecast_bounds_the_rest():
    outcomes = []
    for random in map(np.random.default_rng, range(4)):
        results, most = {}, []
        while runs := next_runs(FAIR, results):
            results |= dict.fromkeys(runs, PENDING)
            if not any(run.tuning for run in runs):
                later = outlook(FAIR, results)[1].values()
                assert not any(fewest for fewest, _ in later)
                most.append(len(results) + sum(each for _, each in later))
            results[run] = formula(run := runs[random.integers(len(runs))])
        assert min(most) == len(results) < max(most)
        outcomes.append((sorted(results), judge(FAIR, results)))
    runs, verdicts = outcomes[0]
    assert all(each[0] == runs for each in outcomes)
    seeds = {row: sum(run.row == row and not run.tuning for run in runs) for row in ROWS}
    assert (seeds["base"], seeds["good"], seeds["noisy"]) == (8, 3, 8)
    assert all(x.settings[0][1] == pytest.approx(0.01, 0.1) for x in runs if not x.tuning)
    found = {row: each["m"].verdict for row, each in verdicts.items()}
    assert found == {"good": "better", "same": "equal", "noisy": "no clear difference"}


@pytest.mark.parametrize(("failed", "goes_on"), [("good", True), ("base", False)])
def test_a_failed_run_holds_up_other_rows_only_if_it_is_the_baselines(failed, goes_on):
    plan = dataclasses.replace(FAIR, dials={})
    results = {run: formula(run._replace(settings=((RATE, 0.01),))) for run in next_runs(plan, {})}
    results[RunKey(failed, 1)] = RunResult("failed")
    runs = next_runs(plan, results)
    assert RunKey(failed, 1) in runs
    assert (RunKey("noisy", 3) in runs) == goes_on
    assert RunKey("good", 3) not in runs


def test_a_seed_of_the_baseline_that_diverges_is_made_up_for():
    def loss(run):
        return result(math.inf if run[:2] == ("base", 1) else 3 - 0.1 * (run.row == "idea"))

    plan = dataclasses.replace(two_rows(), dials={})
    found = judge(plan, finished(plan, loss))["idea"]["m"]
    assert (found.verdict, found.seeds) == ("better", 2)


def test_likely_runs_are_the_further_seeds_or_the_nearest_rates():
    plan = dataclasses.replace(FAIR, first_seed=5)
    assert [run.seed for run in likely_runs(plan, RunKey("good", 9))] == [10, 11, 12]
    first = [run for run in next_runs(plan, {}) if run.row == "base"]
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
