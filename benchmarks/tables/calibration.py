"""The figures from real runs in docs/reference/calibration.md."""

import collections

from benchmarks import real_calibration
from benchmarks.tables.results import Results, read, table


def real_trials(found: Results) -> str:
    trial = real_calibration.stored(found.source)
    kinds = {
        "a placebo against the base": real_calibration.as_judged(*trial, "placebo-"),
        "scaled weights against the base": real_calibration.as_judged(*trial, "scaled-by-"),
        "any two of those rows, alone": list(real_calibration.as_lone_trials(*trial)),
    }
    lines = ([name, *real_calibration.counts(x)] for name, x in kinds.items())
    return table("Trial | Trials | False verdict | Covered", "lrrr", lines)


def real_screen(screened: Results, trials: Results) -> str:
    fates = {x["row"]: x["fate"] for x in read(screened.folder / "screening.csv")}
    changes = [row for row in fates if not real_calibration.is_equal_row(row)]
    changes.sort(key=lambda row: float(trials.differences[row, "ppl"]["difference"]))
    lines = [
        [f"`{row}`", trials.effect(row, "{change} {interval}, {verdict}{caveat}"), fates[row]]
        for row in changes
    ]
    placebos = collections.Counter(fate for row, fate in fates.items() if row not in changes)
    counted = (f"{placebos[x]} {x}" for x in ("confirmed", "not confirmed", "dropped"))
    lines.append([f"{placebos.total()} placebos", "", ", ".join(counted)])
    runs = (real_calibration.stored(x.source)[1] for x in (trials, screened))
    lines.append(["runs", *(str(sum(x.row in ("base", *fates) for x in each)) for each in runs)])
    return table("Idea | Full trial | Screen", "lll", lines)


def blocks(found: dict[str, Results]) -> dict[str, str]:
    return {
        "real-trials": real_trials(found["calibration"]),
        "real-screen": real_screen(found["calibration-screen"], found["calibration"]),
    }
