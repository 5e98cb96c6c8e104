"""What withholds a row's verdict, or must be said in the same breath."""

import collections

from attn_research.core.errors import counted
from attn_research.report import misjudged, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.runs.record import Record
from attn_research.runs.settings import setting
from attn_research.trial.intervals import Difference
from attn_research.trial.rows import Flaw

MORE = 1.05  # of the baseline's budget, past which a verdict names it
_BUDGETS = {"flops": "compute", "params": "parameters", "tokens": "tokens"}


def of(report: Summary, row: RowSummary, found: Difference) -> str:
    """The `caveat` column."""
    reasons = [] if found.verdict else [no_verdict(report, row)]
    reasons += [unsound(row)] * (found.verdict == "unstable")
    return "; ".join([*reasons, *qualifiers(report, row)])


def verdict(report: Summary, row: RowSummary, found: Difference) -> str:
    """A table's cell."""
    if row.flaws:
        return f"none: {no_verdict(report, row)}"
    if found.verdict == "unstable":
        return f"unstable, {len(row.unsound)} of {len(row.runs)}{after(report, row)}"
    return found.verdict + after(report, row) if found.verdict else ""


def unsound(row: RowSummary) -> str:
    fates = {run.record.status for run in row.runs if run.seed in row.unsound}
    how = " or ".join("collapsed" if fate == "done" else fate for fate in sorted(fates))
    return f"{len(row.unsound)} of {counted(len(row.runs), 'seed')} {how}"


def after(report: Summary, row: RowSummary) -> str:
    """What follows the verdict in its cell or sentence."""
    return "".join(f", {text}" for text in qualifiers(report, row))


def no_verdict(report: Summary, row: RowSummary) -> str:
    """Why a row that has a difference has no verdict."""
    if row.flaws:
        return wording.listed(_flaw(report, row, flaw) for flaw in row.flaws)
    if shared_seeds(row) < 2:
        return f"it shares fewer than two seeds with {other_side(report, row)}"
    if row.is_untuned:
        return "its rate has not been tuned"
    return f"its records have too few counts to resample the {report.split} set"


def shared_seeds(row: RowSummary) -> int:
    def sound(side: RowSummary | None) -> set[int]:
        return {x.seed for x in side.runs if x.record.finished} - {*side.unsound} if side else set()

    return len(sound(row) & sound(row.against))


def other_side(report: Summary, row: RowSummary) -> str:
    return (
        row.against.name if row.against and row.against is not report.baseline else "the baseline"
    )


def _flaw(report: Summary, row: RowSummary, flaw: Flaw) -> str:
    whose = "its" if flaw.row == row.runs_of else f"{other_side(report, row)}'s"
    return {
        "learnt nothing": f"{other_side(report, row)} did not beat a trivial model",
        "no best rate": f"{whose} search found no best rate",
        "failed seed": f"one or more of {whose} seeds failed",
        "leak": f"{whose} weights could see the answer",
        "edited": f"{whose} runs are of earlier code",
        "one loss": f"{whose} seeds all gave the same loss",
        "untuned": f"{whose} rate has not been tuned",
    }[flaw.kind]


def qualifiers(report: Summary, row: RowSummary) -> list[str]:
    if (base := row.against) is None:
        return []
    ours, theirs, outline = row.record, base.record, report.outline
    larger = more(report, row)
    most = max(passes(ours) or 0, passes(theirs) or 0)
    starts = {setting(record.config, "start.digest") for record in (ours, theirs)}
    both = [*row.done, *base.done]
    precisions = {x["precision"] for each in both for x in each.environments}
    versions = collections.Counter(x for x, _ in {x for each in both for x in each.scripts.items()})
    edited = sorted(wording.without_folders(x) for x, count in versions.items() if count > 1)
    kinds = misjudged.kinds(ours, theirs) if outline.scale == "proxy" else ""
    said = {
        f"with {larger}": bool(larger),
        "by at least this much": row.is_untuned and _is_better(report, row),
        f"though {base.name} is unstable ({unsound(base)})": bool(base.unsound) and not row.flaws,
        f"after {wording.passes(most)} over the text": most > MORE and not ours.is_on_arrays,
        "from other first weights": len(starts) > 1,
        "in another precision": len(precisions) > 1,
        "its code not checked for edits": row.name in outline.unchecked,
        "not checked for leaks": any(map(_may_leak, row.done)),
        f"though {', '.join(edited)} changed between its runs": bool(edited),
        "from losses that were rounded to 0.01": ours.is_program and _are_rounded(both),
        f"though proxy misjudges {kinds}": bool(kinds),
    }
    return [text for text, holds in said.items() if holds]


def _are_rounded(records: list[Record]) -> bool:
    """So coarsely that seeds may agree by chance."""
    losses = [record.metrics["dev_loss"] for record in records]
    return len(losses) > 2 and all(round(loss, 2) == loss for loss in losses)


def _is_better(report: Summary, row: RowSummary) -> bool:
    return (found := row.differences.get(report.main.key)) is not None and found.verdict == "better"


def _may_leak(record: Record) -> bool:
    """An earlier release checked a user's parts only in a small, untrained model."""
    return (
        bool(record.code) and "tokenizer_hash" in record.data and "causality" not in record.checks
    )


def more(report: Summary, row: RowSummary, but: str = "") -> str:
    """What it has more of than its other side. Time counts only if it was measured side by side."""
    if (base := row.against) is None:
        return ""
    found = {
        name: getattr(row.record, field) / theirs
        for field, name in _BUDGETS.items()
        if (theirs := getattr(base.record, field))
    }
    if (times := report.outline.step_times).keys() >= {row.runs_of, base.name}:
        ours, theirs = (times[x.runs_of] * x.record.config["train"]["steps"] for x in (row, base))
        found["time"] = ours / theirs
    over = [f"{x:.3g}× the {name}" for name, x in found.items() if x > MORE and name != but]
    return wording.listed(over) if over else ""


def passes(record: Record) -> float | None:
    """How often its training text was read, by the run that it extends too."""
    earlier = setting(record.config, "start.after_tokens") or 0
    size = record.data.get("train_tokens")
    return (earlier + record.tokens) / size if size else None
