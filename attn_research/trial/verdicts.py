"""What the results show: each pair of rows, in each measure."""

from collections.abc import Iterable, Mapping

from attn_research.trial.intervals import (
    ALPHA,
    Difference,
    PairedMean,
    decide,
    discover,
    without_interval,
)
from attn_research.trial.measures import Measure
from attn_research.trial.noise import usual_noise
from attn_research.trial.plan import Pair, Plan, Results
from attn_research.trial.rows import Flaw, RowRuns, flaws_of, rows_in

Verdicts = Mapping[str, dict[str, Difference]]  # by the pair's name, and by measure
Rows = Mapping[str, RowRuns]


def judge(plan: Plan, results: Results) -> Verdicts:
    """A pair has no entry for a measure in which its rows cannot be compared."""
    return verdicts_on(plan, rows_in(plan, results))


def verdicts_on(plan: Plan, rows: Rows) -> Verdicts:
    pairs = plan.pairs_among(rows)
    verdicts: Verdicts = {name: {} for name in pairs}
    for measure in plan.measures:
        comparable = {
            name: pair
            for name, pair in pairs.items()
            if plan.stand_ins.get(measure.key) not in verdicts[name]
            and _comparable(rows[pair.row], rows[pair.against], measure)
        }
        for name, difference in _differences(plan, rows, comparable, measure).items():
            verdicts[name][measure.key] = difference
    return verdicts


def flaws(plan: Plan, rows: Rows, pair: Pair) -> list[Flaw]:
    return [x for row in pair for x in flaws_of(plan, row, rows[row], is_against=row != pair.row)]


def noise_in(plan: Plan, rows: Rows, measure: Measure) -> float | None:
    """The folder's own, or with too few rows for that, what was measured for its base."""
    found = usual_noise({name: row.scores(measure) for name, row in rows.items()})
    return plan.noise.get(measure.key) if found is None else found


def _differences(
    plan: Plan, rows: Rows, pairs: Mapping[str, Pair], measure: Measure
) -> dict[str, Difference]:
    usual = noise_in(plan, rows, measure) if pairs else None
    found, means, without_verdict = {}, {}, set()
    for name, pair in pairs.items():
        ours, theirs = (rows[row].scores(measure) for row in pair)
        found[name] = without_interval(ours, theirs)
        mean = PairedMean.of(ours, theirs, usual, measure if plan.dials else None)
        if mean and len({x.solved for row in pair for x in rows[row].sound.values()} - {None}) > 1:
            mean = mean.by_ranks_too(ours, theirs)
        is_broken = bool(flaws(plan, rows, pair))
        if rows[pair.row].unsound and not is_broken:
            margin, level = (mean.margin(ALPHA), 1 - ALPHA) if mean else (None, None)
            found[name] = Difference(
                found[name].estimate, found[name].seeds, margin, "unstable", level
            )
        if is_broken or rows[pair.row].unsound:
            without_verdict |= {name} if len(rows[pair.row].ended) > 1 else set()
        elif mean:
            means[name] = mean
    for name, difference in _decided(plan, pairs, means, without_verdict, measure).items():
        # A search could only help the row, so only a gain stands without one.
        is_early = rows[pairs[name].row].is_untuned and measure is plan.measures[0]
        if not (is_early and difference.verdict in ("worse", "equal")):
            found[name] = difference
    return found


def _decided(
    plan: Plan,
    pairs: Mapping[str, Pair],
    means: Mapping[str, PairedMean],
    without_verdict: set[str],
    measure: Measure,
) -> dict[str, Difference]:
    if plan.batches:
        batches = (
            ({name: means[name] for name in x if name in means}, len(without_verdict & {*x}))
            for x in plan.batches
        )
        return discover(batches, measure)
    # A row's seeds are in every pair that it is part of.
    grown = {*plan.in_rounds, *(plan.rows if plan.max_seeds else ())}
    grown -= set() if plan.baseline in plan.in_rounds else {plan.baseline}
    in_rounds = {name for name, pair in pairs.items() if grown & {name, *pair}}
    if plan.separate:
        return {name: decide({name: x}, measure, in_rounds, 0)[name] for name, x in means.items()}
    return decide(means, measure, in_rounds, len(without_verdict) + plan.dropped)


def undecided(measures: Iterable[Measure], verdicts: Verdicts) -> list[str]:
    """The pairs that more seeds could settle in a measure that is not an extra."""
    own = {measure.key for measure in measures if not measure.extra}
    return [
        name
        for name, found in verdicts.items()
        if any(found[key].verdict == "no clear difference" for key in own & found.keys())
    ]


def short_of_seeds(plan: Plan, rows: Rows) -> list[str]:
    """The pairs that have no interval only because seeds of the other side were not sound."""
    return [
        name
        for name, pair in plan.pairs_among(rows).items()
        if rows[pair.against].sound
        and len(rows[pair.row].sound.keys() & rows[pair.against].sound.keys()) < 2
        and not (rows[pair.row].unsound or flaws(plan, rows, pair))
    ]


def _comparable(row: RowRuns, against: RowRuns, measure: Measure) -> bool:
    if not against.scores(measure) or (row.sound and not row.scores(measure)):
        return False
    bases = {x.basis.get(measure.key, ()) for each in (row, against) for x in each.ended.values()}
    return all(len(set(parts) - {None}) <= 1 for parts in zip(*bases - {()}, strict=True))
