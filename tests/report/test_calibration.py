"""The trial's own rounds, run on draws from real runs. tests/tools/pool.py made those."""

import functools
import json
import math

import numpy as np
import pytest

from attn_research.text.metrics.measures import PPL
from attn_research.trial import Plan, RunResult, judge, next_runs
from attn_research.trial.intervals import Score
from tests.support import ROOT

POOL = json.loads((ROOT / "tests/report/pool.json").read_text())
TOKENS, BUDGET, DRAWS = np.array(POOL["tokens"]), 8, 2000
PLAN = Plan(rows=["base", "row"], baseline="base", measures=[PPL], max_seeds=BUDGET)
DOCS = (ROOT / "docs/compare.md").read_text("utf-8")


@functools.cache
def runs(row, *, dev_error=True):
    found = []
    for losses in np.array(POOL["losses"][row]):
        value = losses.sum() / TOKENS.sum()
        moves = (losses.sum() - losses) / (TOKENS.sum() - TOKENS) - value
        found.append(Score(value, moves * dev_error))
    return found


def mean(scores):
    return np.mean([score.value for score in scores])


def replayed(row, base, *, paired):
    """The last look of each trial. Draws are with replacement, so the pool is the population."""
    random, found = np.random.default_rng(0), []
    pool = {
        name: [RunResult("done", score.value, {PPL.key: score}) for score in scores]
        for name, scores in {"row": row, "base": base}.items()
    }
    for _ in range(DRAWS):
        ours, theirs = random.integers(len(base), size=(2, BUDGET))
        drawn, results = {"row": ours, "base": ours if paired else theirs}, {}
        while needed := next_runs(PLAN, results):
            results |= {run: pool[run.row][drawn[run.row][run.seed]] for run in needed}
        found.append(judge(PLAN, results)["row"][PPL.key])
    return found


def share(flags):
    return float(np.mean(list(flags)))


def test_the_docs_describe_the_pool():
    assert {len(seeds) for seeds in POOL["losses"].values()} == {24}
    spread = {row: np.std([x.value for x in runs(row)], ddof=1) for row in POOL["losses"]}
    assert spread["on-cliff"] > spread["near-cliff"] > spread["base"]
    for row, value in spread.items():
        assert f"| {row} | {math.exp(mean(runs(row))):.2f} | {math.expm1(value):.2%} |" in DOCS


@pytest.mark.parametrize("row", ["steady", "near-cliff"])
def test_intervals_cover_the_pools_own_difference(row):
    """All runs share one dev set, so an interval must also do so without its dev-set part."""
    truth, covered = mean(runs(row)) - mean(runs("base")), []
    for dev_error in (True, False):
        sides = (runs(name, dev_error=dev_error) for name in (row, "base"))
        found = replayed(*sides, paired=True)
        covered.append(share(abs(x.estimate - truth) <= x.margin for x in found))
    assert min(covered) >= 0.93
    assert f"{row} against base | {covered[0]:.1%} | {covered[1]:.1%} |" in DOCS


def test_rare_collapses_escape_the_interval_but_give_no_false_verdict():
    row, base = runs("on-cliff"), runs("base")
    paired, found = (
        [a.value - b.value for a, b in zip(row, base, strict=True)],
        replayed(row, base, paired=True),
    )
    of_mean, of_median = (
        share(abs(x.estimate - truth) <= x.margin for x in found)
        for truth in (np.mean(paired), np.median(paired))
    )
    assert of_median >= 0.93
    assert not any(x.verdict == "better" or x.within_margin for x in found)
    assert f"mean difference only {of_mean:.0%} of the time, and its median {of_median:.1%}" in DOCS


def test_base_against_base_seldom_gets_a_verdict():
    false = []
    for dev_error in (True, False):
        base = runs("base", dev_error=dev_error)
        found = replayed(base, base, paired=False)
        false.append(share(x.verdict in ("better", "worse") for x in found))
    assert max(false) <= 0.06
    assert f"base against base | {false[0]:.1%} | {false[1]:.1%} |" in DOCS


@pytest.mark.parametrize("percent", [0, 0.5, 1, 2])
def test_the_docs_give_the_power(percent):
    """For a row as noisy as the steady one, moved so that its true gain is the given one."""
    shift = mean(runs("base")) - mean(runs("steady")) + math.log1p(-percent / 100)
    row = [Score(x.value + shift, x.without_block) for x in runs("steady")]
    found = replayed(row, runs("base"), paired=True)
    better = share(x.verdict == "better" for x in found)
    equal = share(x.verdict == "equal" for x in found)
    undecided = share(x.verdict == "no clear difference" for x in found)
    seeds = np.mean([x.seeds for x in found])
    assert f"| {percent:g}% | {better:.0%} | {equal:.0%} | {undecided:.0%} | {seeds:.1f} |" in DOCS
