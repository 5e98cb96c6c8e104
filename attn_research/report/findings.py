"""A plain sentence for each row, and answers to a reviewer's first questions."""

from attn_research.core.errors import counted
from attn_research.report import ladder, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import millions
from attn_research.trial.intervals import Difference
from attn_research.trial.measures import Measure

_SAME_SIZE = 0.01  # the share by which rows may differ in parameters without a remark
_FEW_ROWS = 6  # whose sentences can all be read at the top of a report


def are_many(report: Summary) -> bool:
    return len(report.compared) > _FEW_ROWS


def summary(report: Summary) -> list[str]:
    """What a report leads with: a sentence for each of a few rows, or else the rows by verdict."""
    if not (found := sentences(report)) or not are_many(report):
        return found
    base, lines = report.outline.baseline, []
    for measure in (each for each in report.measures if not each.extra):
        headings = {
            "better": f"Better than {base}",
            "worse": f"Worse than {base}",
            "equal": f"Equal to {base} within ±{wording.size(measure, measure.tie)}",
            "no clear difference": "No clear difference",
            None: "No verdict",
        }
        for verdict, heading in headings.items():
            rows = [
                item for item in report.differences(measure).items() if item[1].verdict == verdict
            ]
            rows.sort(key=lambda item: -abs(item[1].estimate))
            clear = verdict in ("better", "worse")
            names = [name + f" ({wording.change(measure, x)})" * clear for name, x in rows]
            lines += [f"{heading} in {measure.name}: {wording.listed(names)}."] if names else []
    return lines


def sentences(report: Summary) -> list[str]:
    """For a sweep that was tuned, matched or seeded in rounds; others have their table."""
    outline, base = report.outline, report.baseline
    if base is None or not (
        outline.tuned_from or outline.match or outline.in_rounds or report.ladder
    ):
        return []
    gains, found = ladder.gains(report), []
    for row in report.compared:
        effects = [
            _effect(row, base, measure, row.differences[measure.key])
            for measure in report.measures
            if measure.key in row.differences and not measure.extra
        ]
        savings = {gain.size: gain.saving for gain in gains if gain.row.name == row.name}
        own = [f"at size {size:g}, {ladder.saved_text(x)}" for size, x in savings.items() if x]
        saved = [f"Compute saved: {'; '.join(own)}."] if own else []
        found.append(" ".join([*effects, _setting(report, row, base), *saved]))
    return found


def _effect(row: RowSummary, base: RowSummary, measure: Measure, found: Difference) -> str:
    effect = f"{wording.change(measure, found)} in {measure.name}"
    seeds = counted(found.seeds, "seed")
    if found.level is None or found.detectable is None:
        return f"{row.name} has no verdict against {base.name}: {effect} ({seeds}, no interval)."
    interval = f"{wording.confidence(found.level)} interval {wording.interval(measure, found)}"
    effect, margin = f"{effect} ({interval}, {seeds})", f"±{wording.size(measure, measure.tie)}"
    if found.verdict in ("better", "worse"):
        small = f", though by less than the margin of {margin}" if found.within_margin else ""
        return f"{row.name} is {found.verdict} than {base.name}{small}: {effect}."
    if found.verdict == "equal":
        return f"{row.name} equals {base.name} within {margin}: {effect}."
    return (
        f"{row.name} shows no clear difference from {base.name}: {effect}; an effect under "
        f"{wording.size(measure, found.detectable)} could have been missed."
    )


def _setting(report: Summary, row: RowSummary, base: RowSummary) -> str:
    record, rates = row.record, "tuned" if report.outline.tuned_from else "untuned"
    diverged = [
        f" {each.name} diverged on {len(each.diverged)} of {counted(len(each.runs), 'seed')}."
        for each in (row, base)
        if each.diverged
    ]
    start = record.config["start"]
    origin = f", starting from {start['source']}" if start else ""
    tokens = f"and {millions(record.tokens)}M tokens of " if record.tokens else "on "
    return (
        f"That is at {millions(record.params)}M parameters "
        f"({wording.signed(100 * (record.params / base.record.params - 1))}%) {tokens}"
        f"{record.data['name']}{origin}, "
        f"with {rates} peak rates of {record.peak_rate:.3g} against {base.record.peak_rate:.3g}."
    ) + "".join(diverged)


def answers(report: Summary) -> list[tuple[str, str]]:
    base, rows = report.baseline, report.compared
    if base is None or not rows:
        return []
    return [
        ("Was the baseline tuned?", _tuning(report, base)),
        ("Is it just more parameters?", _matching(report, rows, base)),
        ("Is it seed luck?", _luck(report, rows)),
    ]


def _tuning(report: Summary, base: RowSummary) -> str:
    if not report.outline.tuned_from:
        return (
            "No. Each row trained at the one rate in its config, and another rate can reverse a "
            "verdict. --tune searches for each row's best."
        )
    text = (
        "Yes. Every row had the same search for its peak rate, in full-length runs on a seed that "
        "does not judge. Nothing else was tuned."
    )
    if (search := report.searches.get(base.name)) is not None and search.losses:
        rates = list(search.losses)
        span = f"from {rates[0]:.3g} to" if len(rates) > 1 else "of"
        text += (
            f" {base.name} tried {counted(len(rates), 'rate')} {span} "
            f"{rates[-1]:.3g}, and chose {base.record.peak_rate:.3g}."
        )
    if open_ended := unbracketed(report):
        return f"{text} The best rate may lie beyond those tried for {wording.listed(open_ended)}."
    return f"{text} Each chosen rate has a worse one on both sides."


def unbracketed(report: Summary) -> list[str]:
    """The rows whose chosen rate is not shown to have a worse one on each side."""
    tuned = (row.name for row in report.rows if report.outline.tuned_from)
    return [x for x in tuned if x not in report.searches or not report.searches[x].bracketed]


def _matching(report: Summary, rows: list[RowSummary], base: RowSummary) -> str:
    outline = report.outline
    ratios = {row.name: row.record.params / base.record.params - 1 for row in rows}
    apart = [
        f"{x} ({wording.signed(100 * r, 0)}%)" for x, r in ratios.items() if abs(r) > _SAME_SIZE
    ]
    text = (
        f"It may be for {wording.listed(apart)}, whose parameters differ from {base.name}'s."
        if apart
        else f"No. Every row is within {_SAME_SIZE:.0%} of {base.name}'s {base.record.params:,}."
    )
    scaled = [
        f"{row.name} from {outline.matched_from[row.name]} to {row.record.config['model']['d_ff']}"
        for row in report.rows
        if row.name in outline.matched_from
    ]
    if scaled:
        what = {"params": "parameters", "flops": "FLOPs"}[outline.match]
        text += f" To match {what}, d_ff was scaled: {wording.listed(scaled)}."
    if any(row.record.position_params for row in (*rows, base)):
        text += " Position tables are not counted."
    return text


def _luck(report: Summary, rows: list[RowSummary]) -> str:
    seeds = sorted({x.seeds for row in rows for x in row.differences.values() if x.verdict})
    if not seeds:
        return "It may be: no row has an interval, so there are no verdicts."
    count = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
    looks = " and every round of seeds" if report.outline.in_rounds else ""
    sample = "text" if "tokenizer_hash" in rows[0].record.data else "examples"
    return (
        f"Not where a row is better or worse. Each interval comes from the row's own {count} "
        f"seeds, paired with the baseline's, and also covers the choice of {report.split} "
        f"{sample}. Over all rows{looks}, the chance of any false verdict in a metric is held "
        "to 5%. A failure too rare to show in these seeds is not in the interval."
    )
