"""Answers to a reviewer's first questions."""

import statistics

from attn_research.core.errors import counted
from attn_research.report import caveats, wording
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import listed
from attn_research.runs.sweep_folder.results import has_leaked
from attn_research.trial.rows import Flaw

_SAME_SIZE = 0.01  # the share by which rows may differ in parameters without a remark
_SEEN = "Could it see the answer?"


def answers(report: Summary) -> list[tuple[str, str]]:
    base, rows = report.baseline, report.compared
    if base is None or not rows:
        return [(_SEEN, _causality(report))] if _leaky(report) else []
    if base.record.is_program:
        return [
            ("Was the baseline tuned?", _tuning(report, base)),
            ("Is it just more parameters or compute?", _program_times(rows, base)),
            ("Is it seed luck?", _luck(report, rows)),
            (_SEEN, "Not known: nothing checks a program's model, or the data that it scores."),
        ]
    found = [
        ("Was the baseline tuned?", _tuning(report, base)),
        ("Is it just more parameters?", _parameters(report, rows, base)),
        ("Is it just more compute?", _compute(report, rows, base)),
        ("Is it seed luck?", _luck(report, rows)),
    ]
    if "tokenizer_hash" in base.record.data:
        found.append((_SEEN, _causality(report)))
        found.append(("Was the text fresh?", f"{_overlap(report)} {_passes(report)}".strip()))
    elif base.record.is_on_arrays:
        found.append((_SEEN, _causality(report)))
        found.append(("Were the examples fresh?", _fresh_examples(report, base)))
    return found


def _fresh_examples(report: Summary, base: RowSummary) -> str:
    left_out = base.record.data["left_out"].get(report.split)
    text = f"Yes. No {report.split} example that is scored has an exact copy in the training set."
    if left_out is None:
        text = "Yes. The series is split by time, and scaled on its training part alone."
    return (
        f"{text} The baseline made {wording.passes(caveats.passes(base.record) or 0)} in training."
    )


def _tuning(report: Summary, base: RowSummary) -> str:
    if not report.outline.tuned_from and report.outline.programs:
        return "Not by this trial, as no program takes a rate. Another rate can reverse a verdict."
    if not report.outline.tuned_from:
        return (
            "No. Each row trained at the one rate in its config, and another rate can reverse a "
            "verdict. --tune searches for each row's best."
        )
    lost = {x.row for row in report.rows for x in row.flaws if x.kind == "no best rate"}
    answer = "No: its search found no best rate" if base.name in lost else "Yes"
    if any(x == Flaw(base.name, "learnt nothing") for row in report.rows for x in row.flaws):
        answer = "Not to any use: it did not beat a trivial model"
    tuned = ["its peak rate", *(x.name for x in report.outline.dials_of(base.name)[1:])]
    if len(rates := list(x.losses if (x := report.searches.get(base.name)) else ())) > 1:
        text = (
            f"{answer}. {base.name} was tuned in {listed(tuned)}, in full-length runs on a seed "
            f"that does not judge. It tried {counted(len(rates), 'rate')} from {rates[0]:.3g} to "
            f"{rates[-1]:.3g}, and chose {base.record.peak_rate:.3g}."
        )
    elif base.name in report.outline.known_rates:
        text = f"{answer}, beforehand: its settings were tuned for this very base and text."
    else:
        text = f"Not known: the tuning runs of {base.name} are not in this folder."
    others = [row for row in report.trained if row is not base]
    for row in others:
        if names := [x.name for x in report.outline.dials_of(row.name)[1:]]:
            text += f" {row.name} was tuned in its rate and in {listed(names)}."
    if early := [row.name for row in others if row.is_untuned]:
        text += f" No search was made for {listed(early)}."
    if len(early) < len(others):
        text += f" Every {'other ' * bool(early)}row had a search of the same kind for its rate."
    if unfound := sorted(lost - {base.name}):
        text += f" No best rate was found for {listed(unfound)}."
    searched = [x for x in report.searches.values() if len(x.losses) > 1]
    if searched and not lost and all(x.bracketed for x in searched):
        text += " Each search found a worse rate on both sides of its best."
    return text


def _program_times(rows: list[RowSummary], base: RowSummary) -> str:
    times = [
        f"{statistics.median(x.train_seconds for x in row.done):,.1f} s for {row.name}"
        for row in (base, *rows)
        if row.done
    ]
    took = f" A run took {listed(times)}." if times else ""
    return f"Not known: nothing counts or matches them in a program.{took}"


def _parameters(report: Summary, rows: list[RowSummary], base: RowSummary) -> str:
    ratios = {row.name: row.record.params / (row.against or base).record.params - 1 for row in rows}
    apart = [
        f"{x} ({wording.signed(100 * r, 0)}%)" for x, r in ratios.items() if abs(r) > _SAME_SIZE
    ]
    text = (
        f"It may be for {listed(apart)}, whose parameters differ from the other side's."
        if apart
        else f"No. Every row is within {_SAME_SIZE:.0%} of its other side. "
        f"{base.name} has {base.record.params:,}."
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
    if others := [
        x for x, y in report.outline.matched_on.items() if x in declared and y == "flops"
    ]:
        what += f" (or FLOPs, for {listed(others)})"
    return f" To match {what}, {name} {verb} scaled: {listed(scaled)}." if scaled else ""


def _compute(report: Summary, rows: list[RowSummary], base: RowSummary) -> str:
    over = {row.name: caveats.more(report, row, but="parameters") for row in rows}
    more = [f"{name} ({text})" for name, text in over.items() if text]
    text = (
        f"It may be for {listed(more)}."
        if more
        else f"No. No row took over {caveats.MORE - 1:.0%} more data or training FLOPs than "
        f"its other side. {base.name} took {base.record.flops:.2e}."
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
    rows_too = "each row alone" if report.outline.separate else "all rows"
    sample = "text" if "tokenizer_hash" in rows[0].record.data else "examples"
    covers = f"also covers the choice of {report.split} {sample}"
    if report.outline.programs:
        covers = "holds for the data that the programs scored"
    if report.outline.batches:
        return (
            f"Seldom. Each interval comes from {count} seeds that the screening never used, and "
            f"{covers}. Of the ideas that are called better, the share that is expected to be "
            "false is held to 5%, over every round of seeds and every command in this folder."
        )
    return (
        f"Not where a row is better or worse. Each interval comes from {count} seeds that both "
        f"sides share, and {covers}. Over {rows_too}{looks}, the chance of any false verdict in a "
        "metric is held to 5%. A failure too rare to show in these seeds is not in the interval."
    )


def _leaky(report: Summary) -> list[str]:
    runs = [(row.name, run.record) for row in report.rows for run in row.runs]
    runs += [(name, record) for name, tuned in report.tuning.items() for record in tuned]
    return sorted({name for name, x in runs if has_leaked(x)})


def _causality(report: Summary) -> str:
    checks = {row.name: {"".join(x.checks.values()) for x in row.done} for row in report.rows}
    leaky = _leaky(report)
    unchecked = [name for name, found in checks.items() if "" in found]
    texts = [f"Yes for {listed(leaky)}: a leak was found."] if leaky else []
    if unchecked:
        texts.append(f"Not known for {listed(unchecked)}: runs were not checked after training.")
    if passed := [x for x, found in checks.items() if found and x not in leaky + unchecked]:
        what = "; ".join(sorted({text for name in passed for text in checks[name]}))
        tried = f"changing later held-out tokens left the earlier predictions as they were ({what})"
        if report.rows[0].record.is_on_arrays:
            tried = (
                f"no output moved when these were changed: {what}. Whether the inputs themselves "
                "give it away is not checked"
            )
        answer = f"Not for {listed(passed)}" if texts else "No"
        texts.append(f"{answer}. With each run's trained weights, {tried}.")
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
