"""What a reader must know before quoting the table."""

import math

from attn_research.report.claims import rank_correlation
from attn_research.report.summary import Report, comparable
from attn_research.report.table import BORROWED, signed


def measured_on(report: Report) -> str:
    """Names the data, so that no figure passes for one measured elsewhere."""
    outline, sets = report.outline, {}
    for row in [row for row in report.rows if row.done] or report.rows:
        record = row.record
        pair = f" {record.config['data']['pair']}" if "bleu" in record.sentences else ""
        sets[record.data["name"] + pair] = record.data["examples"]["dev"]
    data = " and ".join(f"{name} (dev set of {size:,} lines)" for name, size in sets.items())
    return f"Measured on {data}" + (f", at {outline.scale} scale." if outline.scale else ".")


def subtitle(report: Report) -> str:
    outline, text = report.outline, measured_on(report)
    if any(row.published for row in report.rows):
        text += f" The paper's figures are from {outline.published_on or 'its own setting'}"
        same = outline.scale == "paper" and all(
            row.record.data["name"] == "WMT14" for row in report.rows
        )
        text += "." if same or not outline.scale else "; compare directions with them, not levels."
    return text


def notes(report: Report) -> list[str]:
    return [*_method(report), *_agreement(report), *_problems(report), *_conditions(report)]


def _method(report: Report) -> list[str]:
    baseline, name = report.baseline, report.outline.baseline
    if baseline is None or not baseline.done:
        return [f"The baseline, {name}, has no finished run, so nothing is compared."]
    known = {m: noise for m in report.measures if (noise := report.noise.get(m.key)) is not None}
    if not known:
        return [
            "Seed noise is unknown, as no row has two finished seeds, so there are no intervals "
            "and no verdicts. Run again with --seeds 2 or more."
        ]
    if len(baseline.record.sentences["ppl"]) < 2:
        return ["The dev set is too small to resample, so there are no intervals and no verdicts."]
    spreads = (
        f"{m.shown(math.sqrt(noise.variance)):.2f}{'%' * m.is_log} in {m.label} "
        f"({noise.freedom} degree{'s' * (noise.freedom > 1)} of freedom)"
        for m, noise in known.items()
    )
    found = [f"Seed noise, as a standard deviation pooled over rows: {' and '.join(spreads)}."]
    if report.comparisons:
        found.append(
            f"Δ is a row's mean less that of {name}; for perplexity, the ratio of geometric means. "
            "Each interval covers seed noise and dev-set sampling. Verdicts are stricter than the "
            f"intervals: they are corrected for all {report.comparisons} comparisons (Bonferroni)."
        )
    if report.comparisons and min(noise.freedom for noise in known.values()) < 5:
        found.append(
            "With so few repeated runs only very large effects get a verdict. More seeds, of any "
            "rows, sharpen every row's."
        )
    if any(each.borrowed for row in report.rows for each in row.differences.values()):
        found.append(f"{BORROWED} One seed: the row borrows the seed noise of the others.")
    return found


def _agreement(report: Report) -> list[str]:
    found = [
        f"{signed(ranked[0], 2)} in {measure.label} ({ranked[1]} rows)"
        for measure in report.measures
        if (ranked := rank_correlation(report, measure)) is not None
    ]
    text = f"Rank correlation with the paper's figures (Spearman): {' and '.join(found)}."
    return [text] if found else []


def _problems(report: Report) -> list[str]:
    found, baseline = [], report.baseline
    for row in report.rows:
        for run in row.runs:
            if run.record.status != "done":
                reason = f": {run.record.error}" if run.record.error else ""
                rest = " The row's figures are of its other seeds only." if row.done else ""
                found.append(f"{row.name}, seed {run.seed}, {run.record.status}{reason}.{rest}")
        if baseline is not None and baseline.done and row.done:
            found += [
                f"{row.name} is not compared in {measure.label}: it was scored on other "
                f"{'tokens' if measure.key == 'ppl' else 'sentences or by other rules'}."
                for measure in report.measures
                if not comparable(row, baseline, measure)
            ]
    return found


def _conditions(report: Report) -> list[str]:
    records = [record for row in report.rows for record in row.done]
    found = []
    if cooldown := report.rows[0].record.config["optimizer"]["cooldown"]:
        found.append(
            f"The learning rate is scaled down to 0 over the last {cooldown:.0%} of the steps. "
            "This cooldown is not in the paper."
        )
    for signature in dict.fromkeys(r.signatures["bleu"] for r in records if "bleu" in r.signatures):
        found.append(f"BLEU is sacreBLEU ({signature}).")
    if any(record.position_params for record in records):
        found.append("Parameter counts leave out position tables, as the paper's do.")
    environments = [each for record in records for each in record.environments]
    for key, what in {"device": "devices", "precision": "precisions", "code": "code"}.items():
        if len(kinds := sorted({each[key] for each in environments})) > 1:
            found.append(f"The runs were made with different {what}: {', '.join(kinds)}.")
    data = dict.fromkeys(notice for record in records for notice in record.notices)
    return found + [f"Data: {notice}." for notice in data]
