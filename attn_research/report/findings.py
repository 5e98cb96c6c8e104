"""A plain sentence for each row."""

from attn_research.core.errors import counted
from attn_research.report import agreement, caveats, ladder, screening, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import millions
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

_FEW_ROWS = 6  # whose sentences can all be read at the top of a report


def are_many(report: Summary) -> bool:
    return len(report.compared) > _FEW_ROWS or bool(report.outline.batches)


def summary(report: Summary) -> list[str]:
    """What a report leads with: a sentence for each of a few rows, or else the rows by verdict."""
    if report.outline.batches:
        return screening.sentences(report)
    if not (found := sentences(report)) or not are_many(report):
        return found
    base = "what it is set against" if report.has_other_sides else report.outline.baseline
    lines = []
    for measure in (each for each in report.measures if not each.extra):
        headings = {
            "better": f"Better than {base}",
            "worse": f"Worse than {base}",
            "equal": f"Equal to {base} within ±{wording.size(measure, measure.tie)}",
            "no clear difference": "No clear difference",
            "unstable": "Unstable",
            None: "No verdict",
        }
        for verdict, heading in headings.items():
            rows = [(row, row.differences.get(measure.key)) for row in report.rows]
            alike = [(row, x) for row, x in rows if x and x.verdict == verdict]
            alike.sort(key=lambda item: -abs(item[1].estimate))
            names = [_in_list(report, row, measure, x) for row, x in alike]
            lines += [f"{heading} in {measure.name}: {wording.listed(names)}."] if names else []
    return [*lines, *agreement.sentences(report)]


def _in_list(report: Summary, row: RowSummary, measure: Measure, found: Difference) -> str:
    said = [wording.change(measure, found)] * (found.verdict in ("better", "worse"))
    said += [f"against {row.against.name}"] if row.against and report.has_other_sides else []
    said += [caveats.unsound(row)] * (found.verdict == "unstable")
    said += caveats.qualifiers(report, row) if found.verdict else [caveats.no_verdict(report, row)]
    return row.name + f" ({', '.join(said)})" * bool(said)


def sentences(report: Summary) -> list[str]:
    """For a sweep that was tuned, matched or seeded in rounds; others have their table."""
    outline = report.outline
    if not (outline.tuned_from or outline.match or outline.in_rounds or report.ladder):
        return []
    gains, found = ladder.gains(report), []
    for row in report.compared:
        effects = [
            _effect(report, row, measure)
            for measure in report.measures
            if measure.key in row.differences and not measure.extra
        ]
        savings = {gain.size: gain.saving for gain in gains if gain.row.name == row.name}
        own = [f"at size {size:g}, {ladder.saved_text(x)}" for size, x in savings.items() if x]
        saved = [f"Compute saved: {'; '.join(own)}."] if own else []
        lasts = _trend(report, row), ladder.conclusion(gains, row), agreement.quoted(report, row)
        found.append(
            " ".join(filter(None, [*effects, _solved(row), _setting(report, row), *lasts, *saved]))
        )
    return found


def _effect(report: Summary, row: RowSummary, measure: Measure) -> str:
    found, base = row.differences[measure.key], (row.against or row).name
    but = caveats.after(report, row)
    effect = f"{wording.change(measure, found)} in {measure.name}"
    seeds = counted(found.seeds, "seed")
    if found.verdict == "unstable":
        rest = f" On the other {seeds} it differs from {base} by {effect}." if found.seeds else ""
        return f"{row.name} is unstable: {caveats.unsound(row)}.{rest}"
    if found.level is None or found.detectable is None:
        why = caveats.no_verdict(report, row)
        return f"{row.name} has no verdict against {base}, as {why}: {effect} ({seeds}){but}."
    interval = f"{wording.confidence(found.level)} interval {wording.interval(measure, found)}"
    effect, margin = f"{effect} ({interval}, {seeds})", f"±{wording.size(measure, measure.tie)}"
    if found.verdict in ("better", "worse"):
        small = f", though by less than the margin of {margin}" if found.within_margin else ""
        return f"{row.name} is {found.verdict} than {base}{but}{small}: {effect}."
    if found.verdict == "equal":
        return f"{row.name} equals {base} within {margin}{but}: {effect}."
    unseen = f"an effect under {wording.size(measure, found.detectable)}"
    return (
        f"{row.name} shows no clear difference from {base}{but}: {effect}; "
        f"{'any effect' if wording.is_too_wide(measure, found) else unseen} could have been missed."
    )


def _solved(row: RowSummary) -> str:
    if row.against is None or not (row.solved or row.against.solved):
        return ""
    ours, theirs = (
        f"{x.solved or 0} of {counted(len(x.runs), 'seed')}" for x in (row, row.against)
    )
    return f"It solved the task on {ours}, and {row.against.name} on {theirs}."


def _trend(report: Summary, row: RowSummary) -> str:
    if (trend := row.trend) is None:
        return ""
    main, share = report.main, row.record.config["train"]["short_budget"]
    course = wording.course(trend.course, trend.is_clear)
    return (
        f"The effect {course} with the budget: it is {wording.effect(main, trend.short)} on "
        f"{share:.0%} of the steps, and {wording.effect(main, trend.whole)} on all."
    )


def _setting(report: Summary, row: RowSummary) -> str:
    record, base = row.record, row.against or row
    kind = "rates" if record.is_program else "peak rates"
    ours, theirs = (f"{x.peak_rate:.3g}" for x in (record, base.record))
    rates = f"{'un' * (not report.outline.tuned_from)}tuned {kind} of {ours} against {theirs}"
    if row.is_untuned:
        rates = f"{kind} of {ours}, which was not tuned, against {theirs}"
    if record.is_program:
        return f"That is at {rates}." * bool(record.peak_rate)
    start = record.config["start"]
    origin = f", starting from {wording.without_folders(start['source'])}" if start else ""
    unit = "examples from" if record.is_on_arrays else "tokens of"
    tokens = f"and {millions(record.tokens)}M {unit} " if record.tokens else "on "
    return (
        f"That is at {millions(record.params)}M parameters "
        f"({wording.signed(100 * (record.params / base.record.params - 1))}%) {tokens}"
        f"{record.data['name']}{origin}, with {rates}."
    )
