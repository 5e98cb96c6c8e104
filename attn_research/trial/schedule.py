"""Which runs a trial needs next: first each row's search, then its seeds in rounds."""

from collections.abc import Iterator

from attn_research.trial import search
from attn_research.trial.intervals import round_of
from attn_research.trial.plan import PENDING, RATE, Plan, Results, RunKey
from attn_research.trial.verdicts import judge, undecided


def next_runs(plan: Plan, results: Results) -> list[RunKey]:
    """The runs that are needed and have not finished. With none, the trial is over.

    A round begins once the last has ended in every row, so the order in which runs end changes
    nothing. A row with a failed run gets no more seeds, and holds up no other.
    """
    seeds = _seeds(plan, results)
    waiting = _unfinished(plan, results, seeds)
    failed = {run.row for run, result in results.items() if result.status == "failed"}
    if plan.max_seeds is None or {run.row for run in waiting} - (failed - {plan.baseline}):
        return waiting
    growing = {row for row, count in seeds.items() if count < plan.max_seeds} - failed
    if growing:
        for row in growing.intersection(undecided(plan.measures, judge(plan, results))):
            seeds[row] = min(plan.max_seeds, round_of(seeds[row] + 1).seeds)
        seeds[plan.baseline] = max(seeds.values())
    return _unfinished(plan, results, seeds)


def likely_runs(plan: Plan, run: RunKey) -> Iterator[RunKey]:
    """What may be needed after this run, the likeliest first. Idle lanes can train these."""
    if not run.tuning:
        seeds = range(run.seed + 1, plan.first_seed + (plan.max_seeds or 0))
        return (run._replace(seed=seed) for seed in seeds)
    near = search.half_steps_of(plan.first_rates[run.row], dict(run.settings)[RATE])
    return (_tuning_run(plan, run.row, step) for step in search.steps_around(near))


def later_runs(plan: Plan, results: Results) -> dict[str, tuple[int, int]]:
    """The fewest and the most runs that each row is likely to need after those of `next_runs`.

    `results` must hold those, as pending.
    """
    seeds, later = _seeds(plan, results), {}
    waiting = {run.row for run in _unfinished(plan, results, seeds)}
    # A row that has fewer seeds than one that is still training was left behind as decided.
    this_round = min((seeds[row] for row in waiting - {plan.baseline} or waiting), default=None)
    for row, count in seeds.items():
        runs = _needed(plan, results, row, count)
        fewest = max(0, search.FEWEST_RUNS - len(runs)) + count if runs[-1].tuning else 0
        may_grow = this_round is not None and count >= this_round
        later[row] = fewest, fewest + ((plan.max_seeds or count) - count) * may_grow
    return later


def _seeds(plan: Plan, results: Results) -> dict[str, int]:
    """In rounds, a row has the seeds of the last round that one of its runs has begun."""
    begun = dict.fromkeys(plan.rows, plan.seeds)
    if plan.max_seeds is None:
        return begun
    for run in results:
        if run.row in begun and run.row != plan.baseline and not run.tuning:
            begun[run.row] = max(begun[run.row], run.seed - plan.first_seed + 1)
    seeds = {row: min(plan.max_seeds, round_of(count).seeds) for row, count in begun.items()}
    return seeds | {plan.baseline: max(seeds.values())}


def _unfinished(plan: Plan, results: Results, seeds: dict[str, int]) -> list[RunKey]:
    needed = (run for row, count in seeds.items() for run in _needed(plan, results, row, count))
    return [run for run in needed if not results.get(run, PENDING).finished]


def _needed(plan: Plan, results: Results, row: str, seeds: int) -> list[RunKey]:
    """The row's search is replayed as far as the results go. Its seeds follow, at the best rate."""
    tried: dict[int, RunKey] = {}
    steps = list(search.FIRST_STEPS) if row in plan.first_rates else []
    while steps:
        tried |= {step: _tuning_run(plan, row, step) for step in steps}
        if not all(results.get(tried[step], PENDING).finished for step in steps):
            return list(tried.values())
        losses = {step: results[run].loss for step, run in tried.items()}
        steps = search.next_steps(losses, plan.measures[0])
    settings = tried[search.best(losses)].settings if tried else ()
    return [*tried.values(), *(RunKey(row, plan.first_seed + n, settings) for n in range(seeds))]


def _tuning_run(plan: Plan, row: str, half_steps: int) -> RunKey:
    rate = search.rate_at(plan.first_rates[row], half_steps)
    return RunKey(row, search.tuning_seed(plan.first_seed), ((RATE, rate),), tuning=True)
