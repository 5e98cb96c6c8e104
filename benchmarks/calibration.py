"""How often a trial is wrong, and what it costs, on simulated runs with the search included.

python -m benchmarks.calibration    # rewrites the tables of docs/reference/calibration.md
"""

import argparse
import dataclasses
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from attn_research.text.metrics.measures import PPL
from attn_research.trial import judge
from attn_research.trial.intervals import Difference
from attn_research.trial.rows import rows_in
from benchmarks.simulation import PRIOR, Truth, World, curves

PAGE = Path(__file__).parent.parent / "docs/reference/calibration.md"
NOISY = "equal, three times as noisy"
FOLDERS = ("first change", "first, with no prior", "later change")


class Case(NamedTuple):
    gain: float = 0.0
    apart: float = 0.0  # the most steps of √2 between the two rows' best rates
    noise: float = 1.0
    own_curve: bool = False


GAINS = (1, 1, 2, 2, 3, 4, 4, 6, 10, 15)  # of a screen's real ideas
CASES = {
    "the base again": Case(),
    "equal, at another best rate": Case(apart=3),
    "equal, with another curve too": Case(apart=3, own_curve=True),
    NOISY: Case(apart=1, noise=3),
    **{f"gains {gain}%": Case(gain, apart=1, own_curve=True) for gain in (1, 2, 4, 15)},
}


class Outcome(NamedTuple):
    found: Difference
    truth: Truth
    runs: int
    is_untuned: bool

    @property
    def is_false(self) -> bool:
        wrong = {"worse": True, "better": not self.truth.gain, "equal": self.truth.gain >= 1}
        return wrong.get(self.found.verdict or "", False)

    @property
    def is_right(self) -> bool:
        return self.found.verdict == ("better" if self.truth.gain else "equal")

    @property
    def is_covered(self) -> bool:
        """An untuned row's interval says only that it gains at least so much."""
        low, high = self.found.ends or (-np.inf, np.inf)
        return self.truth.effect <= high and (self.is_untuned or low <= self.truth.effect)


def one_trial(case: Case, folder: str, random: np.random.Generator, separate: bool) -> Outcome:
    curve, other = (curves()[n] for n in random.integers(len(curves()), size=2))
    base = Truth(curve, random.uniform(-0.5, 0.5))
    best_step = base.best_step + random.uniform(-case.apart, case.apart)
    row = Truth(other if case.own_curve else curve, best_step, case.gain, case.noise)
    world = World({"base": base, "earlier": dataclasses.replace(base, gain=1), "row": row}, random)
    options = {"noise": {} if folder == FOLDERS[1] else PRIOR, "separate": separate}
    if folder == FOLDERS[2]:
        world.carry_out(world.plan("earlier", **options))
    runs = world.carry_out(plan := world.plan("row", **options))
    found = judge(plan, world.results)["row"].get(PPL.key, Difference(np.nan, 0))
    return Outcome(found, row, runs, rows_in(plan, world.results)["row"].is_untuned)


def trials(case: str, folder: str, count: int, *, separate: bool = True) -> list[Outcome]:
    """Rows that are not `separate` share the error rate."""
    random = np.random.default_rng([list(CASES).index(case), FOLDERS.index(folder)])
    return [one_trial(CASES[case], folder, random, separate) for _ in range(count)]


class Screening(NamedTuple):
    world: World
    confirmed: set[str]

    @property
    def placebos(self) -> int:
        return sum(not self.world.rows[name].gain for name in self.confirmed)


def one_screen(seed: int, apart: float, commands: int = 1) -> Screening:
    """Of 20 placebos and the GAINS, whose best rates are up to so many steps from the base's."""
    random = np.random.default_rng(seed)
    base, *shapes = (curves()[n] for n in random.integers(len(curves()), size=1 + len(GAINS)))
    rows = {"base": Truth(base, centre := random.uniform(-0.5, 0.5))}
    rows |= {f"placebo {n}": rows["base"] for n in range(20)}
    for n, (gain, curve) in enumerate(zip(GAINS, shapes, strict=True)):
        rows[f"idea {n}"] = Truth(curve, centre + random.uniform(-apart, apart), gain)
    world, names = World(rows, random), list(map(str, random.permutation(list(rows)[1:])))
    batches = [names[n::commands] for n in range(commands)]
    for count, batch in enumerate(batches, 1):
        plan = world.plan(*batch, batches=batches[:count], noise=PRIOR, max_seeds=6)
        world.carry_out(plan)
    verdicts = judge(plan, world.results)
    return Screening(
        world, {x for x, found in verdicts.items() if found[PPL.key].verdict == "better"}
    )


def runs_of_full_trials(screening: Screening) -> int:
    """In one folder, so that they share the base's runs."""
    world = World(screening.world.rows, screening.world.random)
    return world.carry_out(world.plan(*list(world.rows)[1:], noise=PRIOR, separate=True))


def found_share(screens: list[Screening], least: float, below: float = np.inf) -> float:
    rows = ((x, name, row) for x in screens for name, row in x.world.rows.items())
    return statistics.fmean(
        name in x.confirmed for x, name, row in rows if least <= row.gain < below
    )


def share(outcomes: Iterable[Outcome], name: str) -> float:
    return statistics.fmean(getattr(outcome, name) for outcome in outcomes)


def median_runs(outcomes: Iterable[Outcome]) -> float:
    return statistics.median(outcome.runs for outcome in outcomes)


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rule = "|---|" + "--:|" * (len(headings) - 1)
    first, *others = (f"| {' | '.join(cells)} |" for cells in (headings, *lines))
    return "".join(f"{line}\n" for line in (first, rule, *others))


def _shares(*groups: list[Outcome]) -> list[str]:
    outcomes = [outcome for group in groups for outcome in group]
    return [f"{share(outcomes, name):.1%}" for name in ("is_false", "is_covered", "is_right")]


def trial_tables(count: int) -> dict[str, str]:
    found = {case: {x: trials(case, x, count) for x in FOLDERS} for case in CASES}
    shares = ["False verdict", "Covered", "Right verdict"]
    by_case = (
        [case, *_shares(*each.values()), *(f"{median_runs(x):g}" for x in each.values())]
        for case, each in found.items()
    )
    by_folder = (
        [
            folder,
            *_shares(*(each[folder] for case, each in found.items() if case != NOISY)),
            _shares(found[NOISY][folder])[0],
            _shares(found["the base again"][folder])[2],
        ]
        for folder in FOLDERS
    )
    return {
        "cases": _table(["The row", *shares, *(f"Runs, {x}" for x in FOLDERS)], by_case),
        "folders": _table(
            ["As", *shares, "False, of the noisy row", "The base again is equal"], by_folder
        ),
    }


def screen_table(count: int) -> str:
    kinds = {
        "at the base's best rate": (0, 1),
        "up to √2 from it": (1, 1),
        "the same, added in three commands": (1, 3),
    }
    lines = []
    for kind, options in kinds.items():
        screens = [one_screen(seed, *options) for seed in range(count)]
        runs = statistics.fmean(len(x.world.results) for x in screens)
        full = statistics.fmean(map(runs_of_full_trials, screens[: count // 6]))
        shares = (found_share(screens, *gains) for gains in ((4,), (2, 4), (1, 2)))
        placebos = f"{sum(x.placebos for x in screens)} of {20 * count:,}"
        lines.append([kind, f"{runs:.0f}", f"{full:.0f}", placebos, *(f"{x:.0%}" for x in shares)])
    found = ["Found, of gains from 4%", "of 2 and 3%", "of 1%"]
    return _table(
        ["The ideas' best rates", "Runs", "Full trials", "Placebos confirmed", *found], lines
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="for each row and kind of folder")
    parser.add_argument("--screens", type=int, default=60, help="of each kind")
    options, text = parser.parse_args(), PAGE.read_text("utf-8")
    tables = trial_tables(options.trials) if options.trials else {}
    tables |= {"screens": screen_table(options.screens)} if options.screens else {}
    for name, table in tables.items():
        print(table)
        text = re.sub(rf"(<!-- calibration: {name} -->\n)(\|.*\n)*", rf"\1{table}", text)
    PAGE.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
