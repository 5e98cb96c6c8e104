"""What a reader must know before quoting the table."""

import math
import shlex

from attn_research.core.errors import counted
from attn_research.report import caveats, ladder, screening, speed, wording
from attn_research.report.claims import rank_correlation, withheld
from attn_research.report.summary import RowSummary, Summary
from attn_research.report.wording import listed
from attn_research.runs.record import Record
from attn_research.runs.settings import setting
from attn_research.runs.sweep_folder.results import SOLVED
from attn_research.text.data.sources import label
from attn_research.text.metrics.measures import BITS
from attn_research.trial.intervals import look_from
from attn_research.trial.plan import MAX_SEEDS
from attn_research.trial.screening import is_hopeful
from attn_research.trial.verdicts import undecided


def measured_on(report: Summary) -> str:
    """Names the data, so that no figure passes for one measured elsewhere."""
    outline, sets = report.outline, {}
    if outline.programs:
        return (
            "Measured by the loss that each program gave, in nats; perplexity is e to that power."
        )
    for row in [row for row in report.rows if row.scores] or report.rows:
        record = row.record
        pair = f" {record.config['data']['pair']}" if "bleu" in record.sentences else ""
        unit = "line" if "tokenizer_hash" in record.data else "example"
        sets[record.data["name"] + pair] = counted(
            record.data["examples"].get(report.split, 0), unit
        )
    data = " and ".join(f"{name} ({report.split} set of {size})" for name, size in sets.items())
    is_named = outline.scale and ".py" not in outline.scale  # a figure names no file
    scale = f", at {outline.scale} scale" if is_named else ""
    return f"Measured on {data}{scale}{f', size {outline.size:g}' * (outline.size != 1)}."


def subtitle(report: Summary) -> str:
    outline, text = report.outline, measured_on(report)
    names = {row.record.data["name"] for row in report.rows}
    if any(row.published for row in report.rows):
        text += f" The paper's figures are from {outline.published_on or 'its own setting'}"
        if label("synthetic") in names:
            return f"{text}; made-up text says nothing for or against them."
        same = outline.scale == "paper" and names == {label("wmt14")}
        text += "." if same or not outline.scale else "; compare directions with them, not levels."
    return text


def notes(report: Summary) -> list[str]:
    return [*_unsettled(report), *_baselines(report), *for_paper(report), *ladder.notes(report)]


def for_paper(report: Summary) -> list[str]:
    """Without the advice on what to run next."""
    found = (*_flaws(report), *_problems(report), *_method(report), *_conditions(report))
    return list(map(wording.without_folders, found))


def _baselines(report: Summary) -> list[str]:
    """What simple methods score on the same held-out set."""
    found = []
    for name, scores in report.rows[0].record.data.get("baselines", {}).items():
        figures = (
            f"{measure.name} {figure:.4g}"
            for measure in report.measures
            if (figure := scores.get(f"{report.split}_{measure.key}")) is not None
        )
        found.append(f"{name} ({', '.join(figures)})")
    return [f"For comparison, on the same examples: {listed(found)}."] if found else []


def _method(report: Summary) -> list[str]:
    outline, found = report.outline, screening.method(report)
    name = "the row that it is set against" if report.has_other_sides else outline.baseline
    judged = [m for m in report.measures if any(x.verdict for x in report.differences(m).values())]
    if judged:
        logs = [
            m.name for m in report.measures if m.is_log and (m is report.main or not m.per_token)
        ]
        ratios = f"; for {listed(logs)}, the ratio of geometric means" if logs else ""
        margins = listed(f"±{wording.size(m, m.tie)} in {m.label}" for m in judged)
        choice = ", the choice of rate" * bool(outline.tuned_from)
        sample = f" and the sampling of the {report.split} set"
        if outline.programs:
            choice = choice.replace(",", " and")
            sample = ", but not the choice of held-out data: there is no sample to resample"
        widened = ["ideas (Benjamini-Hochberg)" if outline.batches else "rows (Holm)"]
        widened = widened * (not outline.separate) + ["rounds"] * bool(outline.in_rounds)
        usual = [
            f"{wording.size(m, sd, 1)} in {m.label}"
            for m in judged
            if (sd := report.usual_noise.get(m.key)) is not None
        ]
        sentences = [
            f"Δ is a row's mean difference from {name} over the seeds that they share{ratios}.",
            f"Each interval covers seed noise{choice}{sample}.",
            usual and f"A row's own noise is weighed with the usual SD of {listed(usual)}.",
            widened
            and f"Intervals are widened from 95% for the number of {' and of '.join(widened)}.",
            outline.separate and "Each row has its own 5% chance of a false verdict.",
            "A row is better or worse when that interval excludes zero.",
            f"Failing that, it is equal if its 95% interval, then shown, is within {margins}.",
        ]
        found.append(" ".join(x for x in sentences if isinstance(x, str)))
    found += [
        f"{row.name} has the runs of {row.runs_of}, which is the same model."
        for row in report.rows
        if row.runs_of != row.name
    ]
    if any(row.solved for row in report.rows):
        found.append(
            f"A seed has solved the task if its dev loss is under {SOLVED:.0%} of a trivial "
            "model's. The others count in full. Where some seeds solve it and some do not, a "
            "verdict needs a rank test too, and a mean describes no single seed."
        )
    if judged and (dropped := report.outline.dropped):
        found.append(f"Rows that are no longer declared count among them: {listed(dropped)}.")
    if report.outline.in_rounds and (extra := [m.label for m in judged if m.extra]):
        found.append(f"No seeds were added to decide a row in {listed(extra)}.")
    if any(search.sensitivity is not None for search in report.searches.values()):
        found.append(
            f"Rate sensitivity is the {report.main.name} that a row loses on average over three "
            "rates that span a factor of 2 around its best, on the tuning seed."
        )
    ranks = [
        f"{wording.signed(ranked[0], 2)} in {measure.label} ({ranked[1]} rows)"
        for measure in report.measures
        if (ranked := rank_correlation(report, measure)) is not None
    ]
    if ranks:
        found.append(f"Rank correlation with the paper's figures (Spearman): {listed(ranks)}.")
    if report.outline.claims and (reason := withheld(report)):
        found.append(f"The sweep's claims are not judged, as {reason}.")
    elif report.outline.claims and judged:
        found.append(
            "The claims share a 5% error rate among themselves, and not with the other rows, so a "
            "claim may be settled where its row is not."
        )
    return found


def _settling_command(report: Summary, rows: list[RowSummary]) -> str:
    outline = report.outline
    seeds = max(MAX_SEEDS, *(look_from(len(row.runs) + 1) for row in rows))
    names, option = [row.name for row in rows], "max_seeds"
    if outline.baseline != report.declared.baseline:  # rounds stop by the declared one
        names, option = [outline.baseline, *names], "seeds"
    names = [name for name in names if name != report.declared.baseline]
    command, flag = outline.command, f"--{option.replace('_', '-')} {seeds}"
    if outline.programs:
        return f"the same trial with --max-seeds {seeds} (in Python, max_seeds={seeds})"
    if command in ("compare()", "screen()"):
        return f"{command[:-1]}..., max_seeds={seeds})"
    if command == "run_sweep()":
        return f"run_sweep(..., rows={[report.declared.baseline, *names]}, {option}={seeds})"
    for start in filter(command.startswith, ("attn compare", "attn screen")):
        return f"{start} {shlex.join(names)}{command.removeprefix(start)} --max-seeds {seeds}"
    chosen = shlex.quote(",".join([report.declared.baseline, *names]))
    rows_flag = "" if any("," in name for name in names) else f" --rows {chosen}"
    return f"{command}{rows_flag} {flag}"


def _unsettled(report: Summary) -> list[str]:
    base = report.baseline
    if base is None or not base.scores:
        return [
            f"The baseline, {report.outline.baseline}, has no finished run, so nothing is compared."
        ]
    sound = [row for row in report.compared if not row.flaws and not row.unsound]
    single = [row for row in sound if caveats.shared_seeds(row) < 2]
    names = undecided(report.measures, {row.name: row.differences for row in report.rows})
    if report.outline.batches:
        main = report.main
        names = [name for name, x in report.differences(main).items() if is_hopeful(x, main)]
    found = []
    if single:
        found.append(
            f"No interval or verdict for {listed(row.name for row in single)}: it takes two seeds "
            "shared with the other side to measure a row's noise. To settle that: "
            f"{_settling_command(report, single)}"
        )
    if names:
        found.append(
            "No clear difference is not equality. For more seeds: "
            f"{_settling_command(report, [row for row in report.rows if row.name in names])}"
        )
    for measure in report.measures:
        if bare := [
            row.name
            for row in sound
            if row not in single
            and (x := row.differences.get(measure.key))
            and not x.verdict
            and not row.is_untuned
        ]:
            found.append(
                f"No interval in {measure.label} for {listed(bare)}: the {report.split} set is too "
                "small to resample, or the records hold the score without its counts."
            )
    return found


def _flaws(report: Summary) -> list[str]:
    """Each with its way forward."""
    found, main = [], report.main
    others = {row.against.name for row in report.rows if row.against}
    for flaw in dict.fromkeys(flaw for row in report.rows for flaw in row.flaws):
        name, kind = flaw.row, flaw.kind
        if kind == "learnt nothing" and (base := report.row(name)):
            record, level = base.record, main.level(base.values(f"dev_{main.key}"))
            counted_model = record.trivial is not None
            trivial = "a counted unigram model" if counted_model else "a guess"
            score = (record.trivial if counted_model else record.chance) or 0
            why = (
                f"its dev {main.name} of {level:.4g} does not beat the "
                f"{math.exp(score) if main.is_log else score:.4g} of "
                f"{next(iter(record.data.get('baselines', [trivial])))}. Train it for longer"
            )
        elif kind == "no best rate":
            why = (
                "its search found no best rate, as the loss was flat or least at an end. Start "
                f"from another {'rate' if report.outline.programs else 'optimizer.peak_rate'}, or "
                "train for longer"
            )
        elif kind == "edited":
            why = (
                "its runs are of earlier code, which has been edited since. Compare it again in "
                "another folder"
            )
        elif kind == "leak":
            why = "its trained weights could see what must be hidden from them"
        elif kind == "one loss":
            why = (
                "its seeds all gave the same loss, so its noise is unknown. Have it use the seed, "
                "and give its loss with more digits"
            )
        elif kind == "untuned":
            why = "it was judged at its first rate, and another may suit it better"
        else:
            why = "the seeds that did not fail would flatter it. The same command tries again"
        whom = "against" if name in others else "for"
        found.append(f"No verdict {whom} {name}: {why}.")
    if unchecked := [row.name for row in report.rows if row.name in report.outline.unchecked]:
        found.append(
            f"The code of {listed(unchecked)} was not checked for edits, as the last command "
            "could not load it. Name it among the changes to have it checked."
        )
    return found


def _ending(record: Record) -> str:
    if record.is_program and record.status == "failed":  # the reason, and then its output
        reason, *output = (record.error or "").strip().splitlines()
        last = f", and its output ends `{output[-1].strip()}`" if output else ""
        return f"failed: {reason}{last * (not reason.startswith('it raised'))}"
    return record.status + (f": {wording.error(record.error)}" if record.error else "")


def _problems(report: Summary) -> list[str]:
    found, main = [], report.main
    for row in report.rows:
        base = row.against
        for run in row.runs if row.runs_of == row.name else ():
            record, name = run.record, f"{row.name}, seed {run.seed}"
            if record.status != "done":
                said = " It is left out." * (record.status != "failed")
                found.append(f"{name}, {_ending(record)}.{said}")
            elif run.seed in row.unsound:
                score = record.metrics.get(f"dev_{main.key}", math.nan)
                found.append(f"{name}, collapsed: its {main.name} is {score:.4g}. It is left out.")
            elif report.split == "test" and f"test_{main.key}" not in record.metrics:
                found.append(f"{name}, has no test scores, and no weights or test set to get them.")
        found += [
            f"{row.name} cannot be scored in {measure.label}: {wording.error(why)}."
            for measure in report.measures
            if (why := row.unscored.get(measure.key))
        ]
        if row.undeclared:
            found.append(
                f"{row.name} is not compared, as it is not the row that this sweep declares: "
                f"{'; '.join(row.undeclared)}."
            )
        elif base is not None and _same_runs(row, base):
            found.append(f"{row.name} scores exactly as {base.name}: its change does nothing here.")
        elif base is not None:
            found += [
                f"{row.name} is not compared in {measure.label}: it was scored on other "
                f"{'tokens' if measure.per_token else 'sentences'} or by other rules."
                for measure in report.measures
                if measure.key in row.scores.keys() & base.scores.keys() - row.differences.keys()
                and measure is not BITS
            ]
    cliffs = {name: x.cliff for name, x in report.searches.items() if x.cliff is not None}
    if cliffs:
        where = [f"{name} at {rate:g}" for name, rate in cliffs.items()]
        found.append(
            f"The chosen rate is beside a cliff, as the next does far worse: {listed(where)}. "
            "There, a few runs in a hundred can collapse, which these seeds may have missed."
        )
    if report.set_aside:
        found.append(
            f"The first seeds of {listed(report.set_aside)} ran before any search, and are left "
            "out, as the search then chose another rate."
        )
    unjudged = [] if report.outline.batches else [x for x in report.searches if not report.row(x)]
    for name in unjudged:
        errors = [_ending(x) for x in report.tuning[name] if x.status == "failed"]
        first = f" One {errors[0]}." if errors else ""
        found.append(f"{name} has tuning runs, but none yet that judges it.{first}")
    tests = {record.data.get("test_hash") for row in report.rows for record in row.done} - {None}
    return found + ["The test scores are not all of the same text."] * (len(tests) > 1)


def _same_runs(row: RowSummary, base: RowSummary) -> bool:
    """To the last bit."""
    theirs = {run.seed: run.record.metrics for run in base.runs if run.record.metrics}
    same = [run.record.metrics == theirs[run.seed] for run in row.runs if run.seed in theirs]
    return bool(same) and all(same)


def _conditions(report: Summary) -> list[str]:
    records = [record for row in report.trained for record in row.done]
    found = []
    cooldown = setting(report.rows[0].record.config, "optimizer.cooldown")
    if cooldown and report.outline.published_on:
        found.append(
            f"The learning rate is scaled down to 0 over the last {cooldown:.0%} of the steps. "
            "This cooldown is not in the paper."
        )
    starts = {row.name: x for row in report.rows if (x := row.record.config.get("start"))}
    for digest, source in {x["digest"]: x["source"] for x in starts.values()}.items():
        names = [name for name, start in starts.items() if start["digest"] == digest]
        found.append(
            f"Every seed of {'every row' if len(names) == len(report.rows) else listed(names)} "
            f"starts from the same weights, those of {source}. Tokens and FLOPs leave out their "
            "training, and no interval covers its luck."
        )
    if report.compared and not report.outline.tuned_from:
        found.append("The learning rates are not tuned, so a verdict holds for these rates only.")
    for signature in dict.fromkeys(r.signatures["bleu"] for r in records if "bleu" in r.signatures):
        found.append(f"BLEU is sacreBLEU ({signature}).")
    if any(record.position_params for record in records):
        found.append("Parameter counts leave out position tables, as the paper's do.")
    if (times := speed.step_times(report)).setup is not None:
        others = [row.name for row in report.trained if row.done and row.name not in times.seconds]
        untimed = f" There was no such run of {listed(others)}." if others else ""
        found.append(f"The time of a step is the median of a row's runs {times.setup}.{untimed}")
    environments = [each for record in records for each in record.environments]
    for key, what in {"device": "devices", "precision": "precisions", "code": "code"}.items():
        if len(kinds := sorted({each[key] for each in environments})) > 1:
            found.append(f"The runs were made with different {what}: {', '.join(kinds)}.")
    data = dict.fromkeys(notice for record in records for notice in record.notices)
    return found + [f"Data: {notice}." for notice in data]
