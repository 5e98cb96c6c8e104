"""Answers to a reviewer's first questions."""

from attn_research.core.errors import counted
from attn_research.report import caveats, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import listed

_SAME_SIZE = 0.01  # the share by which rows may differ in parameters without a remark
_SEEN = "Could it see the answer?"


def answers(report: Summary) -> list[tuple[str, str]]:
    base, rows = report.baseline, report.compared
    if base is None or not rows:
        return [(_SEEN, _causality(report))] if _leaky(report) else []
    found = [
        ("Was the baseline tuned?", _tuning(report, base)),
        ("Is it just more parameters?", _parameters(report, rows, base)),
        ("Is it just more compute?", _compute(report, rows, base)),
        ("Is it seed luck?", _luck(report, rows)),
    ]
    if "tokenizer_hash" in base.record.data:
        found.append((_SEEN, _causality(report)))
        found.append(("Was the text fresh?", f"{_overlap(report)} {_passes(report)}".strip()))
    return found


def _tuning(report: Summary, base: RowSummary) -> str:
    if not report.outline.tuned_from:
        return (
            "No. Each row trained at the one rate in its config, and another rate can reverse a "
            "verdict. --tune searches for each row's best."
        )
    lost = {x.row for row in report.rows for x in row.flaws if x.kind == "no best rate"}
    unknown = [row.name for row in report.rows if row.name not in report.searches]
    answer = "No: its search found no best rate" if base.name in lost else "Yes"
    if any(flaw.kind == "learnt nothing" for flaw in base.flaws):
        answer = "Not to any use: it did not beat a trivial model"
    text = (
        f"{answer}. Every row had the same search for its peak rate, in full-length runs on a seed "
        "that does not judge. Nothing else was tuned."
    )
    if (search := report.searches.get(base.name)) is not None and search.losses:
        rates = list(search.losses)
        span = f"from {rates[0]:.3g} to" if len(rates) > 1 else "of"
        text += (
            f" {base.name} tried {counted(len(rates), 'rate')} {span} "
            f"{rates[-1]:.3g}, and chose {base.record.peak_rate:.3g}."
        )
    if unknown:
        text += f" The tuning runs of {listed(unknown)} are not in this folder."
    if others := sorted(lost - {base.name}):
        text += f" No best rate was found for {listed(others)}."
    if not lost and not unknown and all(x.bracketed for x in report.searches.values()):
        text += " Each chosen rate has a worse one on both sides."
    return text


def _parameters(report: Summary, rows: list[RowSummary], base: RowSummary) -> str:
    ratios = {row.name: row.record.params / base.record.params - 1 for row in rows}
    apart = [
        f"{x} ({wording.signed(100 * r, 0)}%)" for x, r in ratios.items() if abs(r) > _SAME_SIZE
    ]
    text = (
        f"It may be for {listed(apart)}, whose parameters differ from {base.name}'s."
        if apart
        else f"No. Every row is within {_SAME_SIZE:.0%} of {base.name}'s {base.record.params:,}."
    )
    text += _scaled(report, "model", "d_ff", report.outline.matched_from)
    if any(row.record.position_params for row in (*rows, base)):
        text += " Position tables are not counted."
    return text


def _scaled(report: Summary, section: str, name: str, declared: dict[str, int]) -> str:
    scaled = [
        f"{row.name} from {declared[row.name]} to {row.record.config[section][name]}"
        for row in report.rows
        if row.name in declared
    ]
    by_params = "parameters" if name == "d_ff" else "the amount of data"
    what = {"flops": "FLOPs", "time": "time"}.get(report.outline.match, by_params)
    verb = "was" if name == "d_ff" else "were"
    return f" To match {what}, {name} {verb} scaled: {listed(scaled)}." if scaled else ""


def _compute(report: Summary, rows: list[RowSummary], base: RowSummary) -> str:
    over = {row.name: caveats.more(report, row, but="parameters") for row in rows}
    more = [f"{name} ({text})" for name, text in over.items() if text]
    text = (
        f"It may be for {listed(more)}."
        if more
        else f"No. No row took over {caveats.MORE - 1:.0%} more data or training FLOPs than "
        f"{base.name}'s {base.record.flops:.2e}."
    )
    if not base.record.flops:
        text = "This workload does not count its FLOPs."
    return text + _scaled(report, "train", "steps", report.outline.steps_from)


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


def _leaky(report: Summary) -> list[str]:
    runs = [(row.name, run.record) for row in report.rows for run in row.runs]
    runs += [(name, record) for name, tuned in report.tuning.items() for record in tuned.values()]
    return sorted({name for name, x in runs if (x.error or "").startswith("leak from the future")})


def _causality(report: Summary) -> str:
    checks = {row.name: {x.checks.get("causality", "") for x in row.done} for row in report.rows}
    leaky = _leaky(report)
    unchecked = [name for name, found in checks.items() if "" in found]
    texts = [f"Yes for {listed(leaky)}: a leak from the future was found."] if leaky else []
    if unchecked:
        texts.append(f"Not known for {listed(unchecked)}: runs were not checked after training.")
    if passed := [x for x, found in checks.items() if found and x not in leaky + unchecked]:
        what = "; ".join(sorted({text for name in passed for text in checks[name]}))
        texts.append(
            f"{f'Not for {listed(passed)}' if texts else 'No'}. With each run's trained weights, "
            f"changing later held-out tokens left the earlier predictions as they were ({what})."
        )
    return " ".join(texts)


def _overlap(report: Summary) -> str:
    split, facts = report.split, [record.data for row in report.rows for record in row.done]
    if any(split not in each.get("also_in_train", {}) for each in facts):
        return f"Not known: some runs did not look for the {split} text in their training text."
    found = [(x["also_in_train"][split], x.get("left_out", {}).get(split, 0)) for x in facts]
    if scored := max(shared - left_out for shared, left_out in found):
        lines = counted(scored, f"{split} line", "is", "are")
        return f"Not all: {lines} also in the training text, and the split is scored as it stands."
    answer = "Yes."
    if any(record.config["start"] for row in report.rows for record in row.done):
        answer = "Not known for the starting weights, whose text cannot always be searched."
    if left_out := max(left_out for _, left_out in found):
        lines = counted(left_out, f"{split} line")
        return f"{answer} What {lines} shared with the training text was not scored."
    return f"{answer} No {split} passage was found in the training text."


def _passes(report: Summary) -> str:
    if not (known := list(filter(None, (caveats.passes(row.record) for row in report.rows)))):
        return ""
    if max(known) <= 1:
        return "No run read its training text more than once."
    return f"Runs made up to {wording.passes(max(known))} over their training text."
