"""How often real trials and a real screen are wrong about rows whose truth is known.

python -m benchmarks.real_calibration    # trains both; benchmarks.tables renews the manual
"""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from attn_research import run_sweep, screen
from attn_research.core.scripts import load_file
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.runs.sweep_folder.results import result_of
from attn_research.text.metrics.measures import PPL
from attn_research.trial import Plan, judge
from attn_research.trial.intervals import Difference, look_from
from attn_research.trial.plan import MAX_SEEDS, Results
from attn_research.trial.rows import rows_in
from attn_research.trial.schedule import first_seeds

FILE = "experiments/calibration.py"


def stored(folder: Path) -> tuple[Plan, Results]:
    sweep = read_sweep([folder])
    results = {run: result_of(x, [PPL]) for run, x in sweep.declared_runs().items()}
    return dataclasses.replace(sweep.outline.plan(), measures=[PPL]), results


def is_equal_row(name: str) -> bool:
    return name.startswith(("base", "placebo-", "scaled-by-"))


def as_judged(plan: Plan, results: Results, prefix: str) -> list[Difference]:
    verdicts = judge(plan, results)
    return [found[PPL.key] for name, found in verdicts.items() if name.startswith(prefix)]


def as_lone_trials(plan: Plan, results: Results) -> Iterator[Difference]:
    """Each two equal rows in a folder of their own, with their real searches and shuffled seeds.

    Such a folder has no usual noise to lean on.
    """
    rows = {name: x for name, x in rows_in(plan, results).items() if is_equal_row(name)}
    random = np.random.default_rng(0)
    for pair in itertools.combinations(rows, 2):
        alone = dataclasses.replace(plan, rows=pair, baseline=pair[0], max_seeds=MAX_SEEDS)
        own = {run: x for run, x in results.items() if run.row in pair}
        own = {
            run: x for run, x in own.items() if run.tuning or run.settings == rows[run.row].settings
        }
        shared = sorted(rows[pair[0]].ended.keys() & rows[pair[1]].ended.keys())
        yield _until_decided(alone, own, list(random.permutation(shared)))


def _until_decided(plan: Plan, results: Results, seeds: list[int]) -> Difference:
    count = first_seeds(plan)
    while True:
        seen = {run: x for run, x in results.items() if run.tuning or run.seed in seeds[:count]}
        found = judge(plan, seen)[plan.rows[1]][PPL.key]
        if found.verdict != "no clear difference" or count >= len(seeds):
            return found
        count = look_from(count + 1)


def counts(found: list[Difference]) -> list[str]:
    """How many trials there are, how many got a false verdict, and how many covered zero."""
    false = sum(x.verdict in ("better", "worse") for x in found)
    covered = sum(x.margin is not None and abs(x.estimate) <= x.margin for x in found)
    return [str(len(found)), *(f"{x} ({x / len(found):.1%})" for x in (false, covered))]


def main() -> None:
    declared = load_file(Path(FILE))
    print(run_sweep(declared.sweep, out="runs/calibration"))
    ideas = declared.PLACEBOS | declared.CHANGES
    print(screen(ideas, scale=f"{FILE}:base", out="runs/calibration-screen"))


if __name__ == "__main__":
    main()
