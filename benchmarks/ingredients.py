"""Where the gain from 2017 to today comes from, by the records of `modern` and `today`.

python -m benchmarks.ingredients MODERN_FOLDER TODAY_FOLDER PICTURE.svg
"""

import dataclasses
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from attn_research import load_sweep
from attn_research.core.errors import require
from attn_research.core.figures import BLUE, ORANGE, encode, styled
from attn_research.report import notes, wording
from attn_research.report.plots import caption
from attn_research.report.summary import Summary, read_report
from attn_research.text.metrics.measures import PPL
from attn_research.trial.intervals import ALPHA, Difference, PairedMean, Score, Scores

FIRST, LAST = "Added to 2017's", "Added to all the others"
SUM, WHOLE, EXCESS = "the sum of these", "all at once", "all at once, less the sum"
Effects = dict[str, Difference]


def turned(difference: Difference) -> Difference:
    """The baseline less the row."""
    return dataclasses.replace(difference, estimate=-difference.estimate)


def total(rows: Sequence[Scores]) -> Scores:
    """Seed by seed and block by block, so that an interval allows for the runs that terms share."""
    totals = {}
    for seed in sorted(set.intersection(*(set(row) for row in rows))):
        moves = [move for row in rows if (move := row[seed].without_block) is not None]
        require(len(moves) == len(rows), "a record has no counts for its dev text")
        totals[seed] = Score(sum(row[seed].value for row in rows), np.sum(moves, axis=0))
    return totals


def contrast(pairs: Sequence[tuple[Scores, Scores]]) -> Difference:
    """The sum of each pair's first less its second, with a 95% interval."""
    mean = PairedMean.of(
        total([first for first, _ in pairs]), total([second for _, second in pairs])
    )
    if mean is None:
        raise SystemExit("the rows share fewer than two seeds")
    return Difference(mean.estimate, mean.seeds, mean.margin(ALPHA))


def effects(modern: Summary, today: Summary) -> dict[str, Effects]:
    """Each ingredient's as its own table gives it, and then their sum against the whole."""
    names = [x.removeprefix("without ") for x in load_sweep("today").rows if x != "2017"]
    added, left_out = ({row.name: row for row in each.rows} for each in (modern, today))
    ends = added["base"].record, left_out["2017"].record
    require(
        len({(each.fingerprint, each.data["dev_hash"]) for each in ends}) == 1,
        "the first folder's base and the second's 2017 differ in their config or their dev text",
    )
    old, new = added["base"].scores[PPL.key], left_out["today"].scores[PPL.key]
    first = {name: added[name].differences[PPL.key] for name in names}
    last = {name: turned(left_out[f"without {name}"].differences[PPL.key]) for name in names}
    steps = {
        FIRST: [(added[name].scores[PPL.key], old) for name in names],
        LAST: [(new, left_out[f"without {name}"].scores[PPL.key]) for name in names],
    }
    return {
        way: each
        | {
            SUM: contrast(steps[way]),
            WHOLE: turned(left_out["2017"].differences[PPL.key]),
            EXCESS: contrast([(new, old), *((before, after) for after, before in steps[way])]),
        }
        for way, each in {FIRST: first, LAST: last}.items()
    }


def table(found: dict[str, Effects]) -> str:
    lines = [f"| Ingredient | {FIRST} | {LAST} |", "|---|--:|--:|"]
    for name in found[FIRST]:
        both = (each[name] for each in found.values())
        cells = (f"{wording.change(PPL, x)} {wording.interval(PPL, x)}" for x in both)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def picture(found: dict[str, Effects], report: Summary) -> Figure:
    parts = [name for name in found[FIRST] if name not in (SUM, WHOLE, EXCESS)]
    names = [*sorted(parts, key=lambda name: found[FIRST][name].estimate), SUM]
    with styled():
        figure = Figure(figsize=(6.4, 3.9))
        axes = figure.subplots()
        axes.axvline(0, color="black", linewidth=0.7)
        axes.axhline(len(parts) - 0.5, color="#E5E7EB", linewidth=0.7)

        def draw(shown: list[Difference], start: float, colour: str, label: str = "") -> None:
            places = start + np.arange(len(shown))
            sizes, margins = [x.estimate for x in shown], [x.margin or 0 for x in shown]
            axes.errorbar(sizes, places, xerr=margins, fmt="o", ms=4, color=colour, label=label)

        draw([found[FIRST][name] for name in names], -0.15, BLUE, FIRST.lower())
        draw([found[LAST][name] for name in names], 0.15, ORANGE, LAST.lower())
        draw([found[FIRST][WHOLE]], len(names), "black")
        axes.set_yticks(range(len(names) + 1), [*names, WHOLE])
        axes.invert_yaxis()
        low, high = axes.get_xlim()
        percents = [x for x in range(-90, 100, 5) if low <= math.log1p(x / 100) <= high]
        labels = [f"{x:+}%".replace("-", "−") if x else "0" for x in percents]
        axes.set_xticks(np.log1p(np.array(percents) / 100), labels)
        axes.set_xlabel("change in perplexity (lower is better)")
        figure.legend(loc="outside lower center", ncols=2)
        caption(figure, report, f"{notes.measured_on(report)} Bars are intervals.")
    return figure


def main(modern_folder: Path, today_folder: Path, target: Path) -> None:
    modern, today = read_report([modern_folder]), read_report([today_folder])
    found = effects(modern, today)
    print(table(found))
    target.write_bytes(encode(picture(found, today), target.suffix[1:]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
