"""The figures of docs/proxy.md and docs/reference/proxy.md."""

import math
from collections.abc import Mapping

from attn_research.parts.catalogue import CATALOGUE
from attn_research.report import agreement, wording
from attn_research.report.agreement import Beside
from attn_research.report.published import PUBLISHED
from attn_research.report.summary import read_report
from attn_research.report.wording import signed
from attn_research.text.metrics.measures import PPL
from benchmarks.tables.results import Results, table

# The paper's block is not what these were published against.
_MINI_SIDES = {"muon": "adamw", "parallel-block": "pre-norm", "dynamic-tanh": "pre-norm"}
_EXPERIMENTS = {
    "delta-net-hybrid+context-256": "a context of 256, not 32",
    "moe+32-experts": "32 experts, not 4",
    "wsd+long-cooldown": "a cooldown over 60% of the steps, not 20%",
    "kv-conv+context-256": "a context of 256, not 32",
    "qk-norm+2-heads": "heads of 32 features, not 8",
    "soap+double-rate": "twice the rate",
    "value-residual+8-layers": "8 layers, not 3",
    "no-biases+width-128": "a width of 128, not 64",
}
Forecasts = Mapping[str, Beside]  # by change


def at_mini(modern: Results, narang: Results) -> Forecasts:
    """Its two heads make `gqa` the same as `mqa`, and only `narang` has `moe` at equal FLOPs."""
    rows = {x.name: x for x in modern.report.compared}
    rows |= {"mqa": rows["gqa"], "moe": narang.report.named["moe"]}
    for row, side in _MINI_SIDES.items():
        rows[row] = read_report([modern.source], baseline=side).named[row]
    return {
        x: Beside(rows[x], rows[x].differences["ppl"], PUBLISHED[x]) for x in PUBLISHED if x in rows
    }


def effects(found: Results) -> dict[str, float]:
    """In percent of perplexity, by row, on the first seed, which is the one that all rows have."""
    seed = str(found.outline["first_seed"])
    losses = {x["row"]: float(x["dev_loss"]) for x in found.runs if x["seed"] == seed}
    pairs = {row: found.outline["pairs"].get(row, (row, "base")) for row, _ in found.differences}
    return {row: 100 * math.expm1(losses[a] - losses[b]) for row, (a, b) in pairs.items()}


def _changes_of(half: str) -> list[str]:
    return [change for change, published in PUBLISHED.items() if half in ("all", published.half)]


def beside_studies(proxy: Forecasts, quarter: Forecasts, mini: Forecasts, half: str) -> str:
    ours = {row: proxy[row].difference for row in _changes_of(half)}
    lines = (
        [
            f"`{row}`",
            f"{signed(PUBLISHED[row].median)}%",
            f"{wording.change(PPL, ours[row])} {wording.interval(PPL, ours[row])}",
            str(ours[row].seeds),
            ours[row].verdict or "",
            *(f"{signed(x[row].forecast)}%" if row in x else "" for x in (quarter, mini)),
        ]
        for row in sorted(ours, key=lambda row: PUBLISHED[row].median)
    )
    headings = "Change | Published | `proxy` | Seeds | Verdict | Size 0.25 | `mini`"
    return table(headings, "lrrrlrr", lines)


def scores(proxy: Forecasts, first: Forecasts, quarter: Forecasts, mini: Forecasts) -> str:
    def line(half: str, name: str, forecasts: Forecasts, changes: list[str]) -> list[str]:
        rows = [forecasts[x] for x in changes]
        found, guess, reversals = agreement.score(rows)
        count = str(len(reversals)) if any(x.difference.verdict for x in rows) else ""
        figures = signed(found.order, 2), f"{found.error:.1f}", f"{guess:.1f}", count
        return [half, name, str(len(changes)), *figures]

    lines = []
    for half in ("all", "check", "choose"):
        changes = _changes_of(half)
        lines.append(line(f"**{half}**", "**`proxy`**", proxy, changes))
        if first.keys() & {*changes}:
            lines.append(line("", "with the first `dynamic-tanh`", {**proxy, **first}, changes))
        lines.append(line("", "at size 0.25", quarter, changes))
        if (shared := [x for x in changes if x in mini]) != changes:
            lines.append(line("", "on the changes of `mini`", proxy, shared))
        lines.append(line("", "`mini`", mini, shared))
    headings = "Half | Scale | Changes | Order | Error | Error of guessing no effect | Reversed"
    return table(headings, "llrrrrr", lines)


def misses(proxy: Forecasts, trial: Results, checks: Results) -> str:
    found = effects(checks)
    # The base is itself a constant rate with a cooldown, and shares its seeds with `cosine`.
    long = read_report([trial.source], baseline="cosine").named["base"].differences[PPL.key]
    found["wsd+long-cooldown"] = PPL.shown(long.estimate)
    lines = []
    for row, experiment in _EXPERIMENTS.items():
        change = row.partition("+")[0]
        figures = PUBLISHED[change].median, proxy[change].forecast, found[row]
        published, here, then = (f"{signed(x)}%" for x in figures)
        lines.append([f"`{change}`", published, here, experiment, then])
    return table("Change | Published | `proxy` | With | It is", "lrrlr", lines)


def other_changes(checks: Results) -> str:
    found, pairs = effects(checks), checks.outline["pairs"]
    others = sorted(found.keys() & CATALOGUE.keys() - PUBLISHED.keys(), key=found.__getitem__)
    lines = ([f"`{x}`", pairs.get(x, (x, "base"))[1], f"{signed(found[x])}%"] for x in others)
    return table("Change | Against | Δ perplexity", "llr", lines)


def other_text(checks: Results, kyoto: Results) -> str:
    other, own = effects(kyoto), effects(checks)
    found = agreement.agreement(list(other.values()), [own[x] for x in other])
    return f"correlate at {found.order:.2f}, and differ by {found.error:.1f} points on average"


def own_settings(checks: Results) -> str:
    settings = (x for x in effects(checks).items() if x[0].partition("+")[0] not in CATALOGUE)
    found = {row: f"{signed(x)}%" for row, x in settings}
    return table(" | ".join(found), "r" * len(found), [found.values()])


def spread(checks: Results) -> str:
    found = [float(x["dev_ppl"]) for x in checks.runs if x["row"] == "base"]
    return f"{len(found)} seeds of the base end between {min(found):.1f} and {max(found):.1f}"


def blocks(found: dict[str, Results]) -> dict[str, str]:
    trial, checks = found["published"], found["checks-proxy"]
    proxy, first, quarter = (
        {x.row.name: x for x in agreement.scored(found[name].report)}
        for name in ("published", "first-dynamic-tanh", "quarter-proxy")
    )
    mini = at_mini(found["modern-mini"], found["narang-mini"])
    return {
        "scores": scores(proxy, first, quarter, mini),
        "first-dynamic-tanh": f"{first['dynamic-tanh'].forecast:.0f}%",
        "misses": misses(proxy, trial, checks),
        **{half: beside_studies(proxy, quarter, mini, half) for half in ("choose", "check")},
        "other-changes": other_changes(checks),
        "other-text": other_text(checks, found["kyoto-proxy"]),
        "own-settings": own_settings(checks),
        "spread": spread(checks),
    }
