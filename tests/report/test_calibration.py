"""A short form of `python -m benchmarks.calibration`. Its bounds allow for so few trials."""

import json
import statistics

import pytest

from benchmarks.calibration import CASES, FOLDERS, NOISY, median_runs, share, trials
from benchmarks.simulation import curves
from tests.support import ROOT

FIRST, _, LATER = FOLDERS


def test_the_fitted_curves_are_as_steep_as_the_real_searches():
    searches = map(dict, json.loads((ROOT / "tests/report/curves.json").read_text()))
    misses = [
        curve.at(-1) + curve.at(1) - losses[-1] - losses[1]
        for curve, losses in zip(curves(), searches, strict=True)
        if curve.edge > 1 and losses[1] < 0.18
    ]
    assert len(misses) > 30
    assert statistics.median(map(abs, misses)) < 0.01


def test_equal_rows_seldom_get_a_false_verdict_and_their_intervals_cover_zero():
    found = {case: trials(case, FIRST, 50) for case in CASES if not CASES[case].gain}
    noisy = found.pop(NOISY)
    usual = [outcome for outcomes in found.values() for outcome in outcomes]
    assert share(usual, "is_false") <= 0.08
    assert share(usual, "is_covered") >= 0.9
    assert share(found["the base again"], "is_right") >= 0.6
    assert share(noisy, "is_false") <= 0.14


@pytest.mark.parametrize(("folder", "runs"), [(FIRST, 12), (LATER, 6)])
def test_a_gain_of_four_percent_is_found_in_few_runs(folder, runs):
    found = trials("gains 4%", folder, 40, separate=False)
    assert median_runs(found) <= runs
    assert share(found, "is_right") >= 0.95
