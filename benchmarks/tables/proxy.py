"""The figures of docs/proxy.md."""

import math
from collections.abc import Mapping

from attn_research.report import agreement, wording
from attn_research.report.agreement import Beside
from attn_research.report.published import PUBLISHED
from attn_research.report.summary import read_report
from attn_research.text.metrics.measures import PPL
from benchmarks.tables.results import Results, signed, table

# The paper's block is not what these were published against.
_MINI_SIDES = {"muon": "adamw", "parallel-block": "pre-norm", "dynamic-tanh": "pre-norm"}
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


def beside_studies(proxy: Forecasts, mini: Forecasts, half: str) -> str:
    ours = {row: proxy[row].difference for row in _changes_of(half) if row in proxy}
    lines = (
        [
            f"`{row}`",
            f"{signed(PUBLISHED[row].median)}%",
            f"{wording.change(PPL, ours[row])} {wording.interval(PPL, ours[row])}",
            str(ours[row].seeds),
            ours[row].verdict or "",
            f"{signed(mini[row].forecast)}%" if row in mini else "",
        ]
        for row in sorted(ours, key=lambda row: PUBLISHED[row].median)
    )
    return table("Change | Published | `proxy` | Seeds | Verdict | `mini`", "lrrrlr", lines)


def scores(proxy: Forecasts, mini: Forecasts) -> str:
    def line(half: str, name: str, forecasts: Forecasts, changes: list[str]) -> list[str]:
        found, guess, reversals = agreement.score([forecasts[x] for x in changes])
        figures = signed(found.order, 2), f"{found.error:.1f}", f"{guess:.1f}", str(len(reversals))
        return [half, name, str(len(changes)), *figures]

    lines = []
    for half in ("all", "choose", "check"):
        changes = _changes_of(half)
        if not proxy.keys() >= {*changes}:  # clear gains end first, so a part would flatter it
            continue
        shared = [x for x in changes if x in mini]
        lines.append(line(f"**{half}**", "**`proxy`**", proxy, changes))
        if shared != changes:
            lines.append(line("", "`proxy`, on the changes of `mini`", proxy, shared))
        lines.append(line("", "`mini`", mini, shared))
    headings = "Half | Scale | Changes | Order | Error | Error of guessing no effect | Reversed"
    return table(headings, "llrrrrr", lines)


def other_text(checks: Results, kyoto: Results) -> str:
    other, own = effects(kyoto), effects(checks)
    found = agreement.agreement(list(other.values()), [own[x] for x in other])
    return f"correlate at {found.order:.2f}, and differ by {found.error:.1f} points on average"


def own_settings(checks: Results) -> str:
    found = {row: f"{signed(x)}%" for row, x in effects(checks).items() if row not in PUBLISHED}
    return table(" | ".join(found), "r" * len(found), [found.values()])


def spread(checks: Results) -> str:
    found = [float(x["dev_ppl"]) for x in checks.runs if x["row"] == "base"]
    return f"{len(found)} seeds of the base end between {min(found):.1f} and {max(found):.1f}"


def blocks(found: dict[str, Results]) -> dict[str, str]:
    trial, checks = found["published"], found["checks-proxy"]
    proxy = {x.row.name: x for x in agreement.scored(trial.report)}
    mini = at_mini(found["modern-mini"], found["narang-mini"])
    return {
        "scores": scores(proxy, mini),
        **{half: beside_studies(proxy, mini, half) for half in ("choose", "check")},
        "other-text": other_text(checks, found["kyoto-proxy"]),
        "own-settings": own_settings(checks),
        "spread": spread(checks),
    }
