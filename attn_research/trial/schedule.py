"""Which runs a trial needs next: first each row's search, then its seeds in rounds.

The whole trial is replayed from its start, as far as the results go. So neither a kill nor the
order in which runs end changes what is run.
"""

from collections.abc import Iterator

from attn_research.trial import noise, search
from attn_research.trial.dials import FARTHEST, RATE
from attn_research.trial.intervals import look_from
from attn_research.trial.plan import PENDING, Plan, Results, RunKey
from attn_research.trial.rows import rows_in
from attn_research.trial.screening import Screen, is_hopeful
from attn_research.trial.search import RowSearch
from attn_research.trial.verdicts import Verdicts, short_of_seeds, undecided, verdicts_on

# A row that gains so much at its first settings is judged there, for as long as it gains half.
_CLEAR_GAIN = 0.02  # see Measure.gap


def next_runs(plan: Plan, results: Results) -> list[RunKey]:
    """The runs that are needed and have not finished. With none, the trial is over.

    A round begins once the last has ended in every row. A row with a failed run gets no more
    seeds, and holds up no other.
    """
    return _Replay(plan, results).waiting


def outlook(plan: Plan, results: Results) -> tuple[list[RunKey], dict[str, tuple[int, int]]]:
    """The next runs, and the fewest and the most that each row is likely to need after those."""
    replay = _Replay(plan, results)
    return replay.waiting, replay.later()


def first_seeds(plan: Plan) -> int:
    """Two seeds can decide only with a noise that is known from elsewhere."""
    if plan.max_seeds is None:
        return plan.seeds
    is_known = plan.noise or len(plan.rows) >= noise.FEWEST_ROWS
    return min(plan.max_seeds, look_from(max(plan.seeds, 2 if is_known else 3)))


def likely_runs(plan: Plan, run: RunKey) -> Iterator[RunKey]:
    """What may be needed after this run, the likeliest first. Idle lanes can train these."""
    if not run.tuning:
        seeds = range(run.seed + 1, plan.first_seed + (plan.max_seeds or 0))
        return (run._replace(seed=seed) for seed in seeds)
    if run.row in plan.known:
        return iter(())
    rate = plan.dials[run.row][0]
    steps = sorted(range(-FARTHEST, FARTHEST + 1), key=rate.at)
    near = min(steps, key=lambda step: abs(rate.at(step) - dict(run.settings)[RATE]))
    steps.sort(key=lambda step: abs(step - near))
    return (run._replace(settings=((RATE, rate.at(x)), *run.settings[1:])) for x in steps)


class _Replay:
    def __init__(self, plan: Plan, results: Results) -> None:
        self.plan, self.results = plan, results
        self.pairs = plan.pairs_among(plan.rows)
        self.failed = {run.row for run, result in results.items() if result.status == "failed"}
        self.early: set[str] = set()
        self.unsifted: set[str] = set()  # the rows that a screen has yet to keep or drop
        if plan.batches:
            screen = Screen(plan, results)
            self.searches = {row: screen.searches[row] for row in plan.rows}
            fates = {name: idea.fate for name, idea in screen.ideas.items()}
            self.unsifted = {x.row for n, x in self.pairs.items() if fates.get(n) == "waiting"}
            self.pairs = {name: x for name, x in self.pairs.items() if fates.get(name) == "kept"}
        else:
            self.searches = {row: search.search(plan, results, row) for row in plan.rows}
            self.early = self._start_early()
        self.spent = dict.fromkeys(plan.rows, plan.first_seed)  # each row's seeds below this
        for run in (x for x in results if not x.tuning and x.row in self.searches):
            if self.searches[run.row].chosen not in (None, run.settings):
                self.spent[run.row] = max(self.spent[run.row], run.seed + 1)
        self.counts = dict.fromkeys(self.pairs, first_seeds(plan))
        self.open = set(self.pairs)
        while self._goes_on():
            pass

    def _start_early(self) -> set[str]:
        """The rows that skip their search. They run once on the tuning seed, to earn that."""
        plan, results, early = self.plan, self.results, set()
        others = {plan.baseline, *(pair.against for pair in plan.pairs.values())}
        for row, against in self.pairs.values() if plan.max_seeds else ():
            own, theirs = self.searches[row], self.searches[against]
            has_begun = any(run in results for run in own.runs[1:])
            if row in others or not own.runs or has_begun or len(plan.dials[row]) > 1:
                continue
            theirs = search.with_a_run(plan, theirs, against)
            first, *others_runs = (results.get(x, PENDING) for x in (own.runs[0], *theirs.runs))
            needed = list(dict.fromkeys([own.runs[0], *theirs.runs]))
            if theirs.chosen is None or not all(x.finished for x in (first, *others_runs)):
                self.searches[row] = RowSearch(needed, None)
            elif min(x.loss for x in others_runs) - first.loss > plan.measures[0].gap(_CLEAR_GAIN):
                self.searches[row] = RowSearch(needed, own.runs[0].settings)
                early.add(row)
            else:
                self.searches[row] = RowSearch([*needed[1:], *own.runs], own.chosen)
        return early

    def _needed(self) -> list[RunKey]:
        seeds: dict[str, set[int]] = {row: set() for row in self.plan.rows}
        for name, pair in self.pairs.items():
            start = max(self.spent[row] for row in pair)
            for row in pair:
                seeds[row].update(range(start, start + self.counts[name]))
        runs: list[RunKey] = []
        for row, (tuning, chosen, _) in self.searches.items():
            own = seeds[row] or range(self.spent[row], self.spent[row] + self._fewest_seeds(row))
            runs += [*tuning, *(RunKey(row, x, chosen) for x in sorted(own) if chosen is not None)]
        return list(dict.fromkeys(runs))

    def _fewest_seeds(self, row: str) -> int:
        """Of a row that is in no pair."""
        return first_seeds(self.plan) * (row == self.plan.baseline or not self.plan.batches)

    def _goes_on(self) -> bool:
        """Looks at the round that has just been planned, and plans the next if there is one."""
        plan, results, needed = self.plan, self.results, self._needed()
        self.waiting = [run for run in needed if not results.get(run, PENDING).finished]
        holding = {run.row for run in self.waiting} - (self.failed - {plan.baseline})
        if plan.max_seeds is None or holding:
            return False
        asked = set(needed)
        so_far = {x: r for x, r in results.items() if x in asked or x.row not in self.searches}
        # At the end, what earlier commands added counts too, as it does in the report.
        for seen in (so_far, results)[: 1 + (len(so_far) < len(results))]:
            verdicts = verdicts_on(plan, rows := rows_in(plan, seen))
            sound = {x: pair for x, pair in self.pairs.items() if self.failed.isdisjoint(pair)}
            if doubted := [x.row for name, x in sound.items() if self._doubted(name, verdicts)]:
                runs = (x for row in doubted for x in search.search(plan, results, row).runs)
                self.waiting += [run for run in runs if not results.get(run, PENDING).finished]
                return False
            self.open = set()
            for name in sound.keys() & {*self._undecided(verdicts), *short_of_seeds(plan, rows)}:
                had = max(self.counts[name], *(x.seeds for x in verdicts[name].values()))
                if had < plan.max_seeds:
                    self.counts[name] = min(plan.max_seeds, look_from(had + 1))
                    self.open.add(name)
            if self.open:
                return True
        return False

    def _undecided(self, verdicts: Verdicts) -> list[str]:
        if not self.plan.batches:
            return undecided(self.plan.measures, verdicts)
        main = self.plan.measures[:1]
        return [x for x, found in verdicts.items() for m in main if is_hopeful(found.get(m.key), m)]

    def _doubted(self, name: str, verdicts: Verdicts) -> bool:
        """Whether a row that skipped its search has to have it, as it gains too little."""
        if self.pairs[name].row not in self.early:
            return False
        found, main = verdicts.get(name, {}), self.plan.measures[0]
        own = [found[x.key] for x in self.plan.measures if x.key in found and not x.extra]
        if all(x.verdict == "better" for x in own):
            return False
        gains = main.key in found and -main.sign * own[0].estimate > main.gap(_CLEAR_GAIN / 2)
        can_win = all(x.verdict in ("better", "no clear difference") for x in own)
        return not (gains and can_win and own[0].seeds < (self.plan.max_seeds or 0))

    def later(self) -> dict[str, tuple[int, int]]:
        plan, later = self.plan, {}
        counts, room = dict.fromkeys(plan.rows, 0), dict.fromkeys(plan.rows, 0)
        for name, pair in self.pairs.items():
            for row in pair:
                counts[row] = max(counts[row], self.counts[name])
                room[row] = max(room[row], (plan.max_seeds or 0) * (name in self.open))
        for row, (runs, chosen, _) in self.searches.items():
            count = counts[row] or self._fewest_seeds(row)
            fewest, most = 0, (row in self.unsifted) * (2 + (plan.max_seeds or 0))
            if chosen is None:
                tried = sum(run.row == row for run in runs)
                search_runs = search.FEWEST_RUNS + 2 * (len(plan.dials[row]) - 1)
                fewest, most = count, max(most, count + max(0, search_runs - tried))
            later[row] = fewest, most + max(0, room[row] - count)
        return later
