"""What became of each idea of a screen."""

import math
from typing import NamedTuple

from attn_research.core.errors import counted
from attn_research.report import caveats, wording
from attn_research.report.summary import Summary
from attn_research.trial.screening import Screened

_HEADINGS = {
    "not confirmed": "Kept by the screening, but not confirmed",
    "dropped": "Dropped, which does not show that they are no better",
    "unfinished": "Unfinished",
}


class Idea(NamedTuple):
    name: str
    fate: str  # "confirmed", "broken", or one of the headings
    first: float | None = None  # see Screened; here they have the sign of the main measure
    tuned: float | None = None
    error: str | None = None


def ideas(report: Summary) -> list[Idea]:
    """The best first. Empty for what is no screen."""
    found = {name: _idea(report, name, x) for name, x in report.screened.items()}
    found |= {name: Idea(name, "broken", error=x) for name, x in report.outline.broken.items()}
    fates = ["confirmed", *_HEADINGS, "broken"]
    return sorted(
        found.values(), key=lambda x: (fates.index(x.fate), report.main.sign * (x.first or 0))
    )


def _idea(report: Summary, name: str, screened: Screened) -> Idea:
    fate, sign = screened.fate, report.main.sign
    first, tuned = (x and sign * x for x in (screened.first, screened.tuned))
    sides, row = report.outline.pairs.get(name, [name, report.outline.baseline]), report.row(name)
    records = [record for side in sides for record in report.tuning.get(side, ())]
    records += [run.record for run in row.runs] if row else []
    if errors := [x.error or "no message" for x in records if x.status == "failed"]:
        return Idea(name, "broken", first, tuned, errors[0])
    if fate != "kept" or not (found := row and row.differences.get(report.main.key)):
        return Idea(name, "dropped" if fate == "dropped" else "unfinished", first, tuned)
    return Idea(name, "confirmed" if found.verdict == "better" else "not confirmed", first, tuned)


def effect(report: Summary, amount: float) -> str:
    return wording.effect(report.main, amount) if math.isfinite(amount) else "diverged"


def sentences(report: Summary) -> list[str]:
    found, main, confirmed = ideas(report), report.main, []
    for row in (report.named[idea.name] for idea in found if idea.fate == "confirmed"):
        gain = row.differences[main.key]
        said = [f"{wording.change(main, gain)} {wording.interval(main, gain)}"]
        said += [f"against {row.against.name}"] if row.against and report.has_other_sides else []
        confirmed.append(f"{row.name} ({', '.join([*said, *caveats.qualifiers(report, row)])})")
    lead = (
        f"Of {counted(len(found), 'idea')}, {len(confirmed) or 'none'} proved better in {main.name}"
    )
    texts = [f"{lead}: {wording.listed(confirmed)}." if confirmed else f"{lead}."]
    for fate, heading in _HEADINGS.items():
        if names := [idea.name for idea in found if idea.fate == fate]:
            texts.append(f"{heading}: {wording.listed(names)}.")
    broken = (f"{x.name} is broken: {wording.error(x.error)}" for x in found if x.error)
    return texts + [text + "." * (not text.endswith("?")) for text in broken]


def method(report: Summary) -> list[str]:
    if not report.outline.batches:
        return []
    text = "test set, which the screening never saw"
    if report.split == "dev":
        text = "dev set, which the screening used too, so a gain may be particular to it"
    return [
        "Each idea ran once on the tuning seed at the baseline's best settings, and the best of "
        "those with no large gain were tuned. The figures of that screening are flattered by the "
        f"choice. Those that it kept were judged on other seeds and on the {text}."
    ]
