"""The figures of docs/reference/mini.md."""

import contextlib
import io
import math

from attn_research.report.wording import signed
from benchmarks import ingredients
from benchmarks.tables.results import Line, Results, read, table, worded

SHAZEER = {"gelu": "+0.2%", "geglu": "−4.3%", "swiglu": "−4.0%"}


def changes(modern: Results) -> str:
    ranked = sorted(modern.differences, key=lambda x: float(modern.differences[x]["difference"]))
    lines = (
        [
            row,
            modern.rows[row]["seeds"],
            f"{float(modern.rows[row]['peak_rate']):.3g}",
            modern.mean(row),
            *(modern.effect(row, form) for form in ("{change}", "{interval}", "{verdict}{caveat}")),
            f"{float(modern.rows[row]['rate_sensitivity']):.1f}%",
        ]
        for row in ["base", *(row for row, metric in ranked if metric == "ppl")]
    )
    headings = (
        "Change | Seeds | Peak rate | PPL | Δ | Interval | Verdict | "
        "[Rate sensitivity](report.md#time-and-sensitivity)"
    )
    return table(headings, "lrrrrrlr", lines)


def decided(modern: Results) -> str:
    verdicts = [modern.effect(row, "{verdict}") for row in modern.rows if row != "base"]
    count = sum(verdict in ("better", "worse", "equal") for verdict in verdicts)
    return f"{len(verdicts)} changes, {count} are decided"


def published(narang: Results, modern: Results) -> str:
    losses = {row: theirs["loss"] for row, theirs in narang.outline["rows"].items()}
    lines = (
        [
            row,
            f"{signed(100 * math.expm1(loss - losses['base']))}%",
            SHAZEER.get(row, ""),
            narang.effect(row, "{change} {interval}, {verdict}{caveat}"),
            modern.effect(row, "{change}, {verdict}{caveat}"),
        ]
        for row, loss in losses.items()
        if row != "base"
    )
    headings = (
        "Published change | Narang et al. | Shazeer | Here, on their baseline | "
        "Here, on the paper's block"
    )
    return table(headings, "lrrll", lines)


def ingredients_of(modern: Results, today: Results) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ingredients.main(modern.source, today.source, today.folder / "ingredients.svg")
    return printed.getvalue().strip()


def by_row(ladder: Results) -> dict[str, list[Line]]:
    """Each row at each size, smallest first."""
    lines = sorted(read(ladder.folder / "sizes.csv"), key=lambda line: float(line["size"]))
    return {row: [line for line in lines if line["row"] == row] for row in ladder.rows}


def sizes(ladder: Results) -> str:
    base = (rows := by_row(ladder)).pop("base")
    ranked = sorted(rows, key=lambda row: float(rows[row][-1]["difference"]))
    lines = [
        ["parameters", *(f"{int(x['params']):,}" for x in base)],
        ["tokens", *(f"{int(x['tokens']):,}" for x in base)],
        ["training FLOPs", *(f"{float(x['flops']):.2e}" for x in base)],
        ["base's PPL", *(f"{math.exp(float(x['loss'])):.2f}" for x in base)],
        *([x, *(worded(y, "{change} {interval}, {verdict}") for y in rows[x])] for x in ranked),
    ]
    names = (f"{float(x['size']):g}" + " (`mini`)" * (float(x["size"]) == 1) for x in base)
    return table(" | ".join(["Size", *names]), "l" + "r" * len(base), lines)


def held(ladder: Results, modern: Results) -> str:
    rows = {row: lines for row, lines in by_row(ladder).items() if row != "base"}
    smaller, larger = (
        sum(
            worded(x[end], "{verdict}") == modern.effect(row, "{verdict}")
            for row, x in rows.items()
        )
        for end in (0, -1)
    )
    return (
        f"{larger + smaller} of {2 * len(rows)} trials: {larger} of {len(rows)} at the larger "
        f"size, and {smaller} of {len(rows)} at the smaller"
    )


def contexts(found: Results) -> str:
    def at(row: str, metric: str) -> list[str]:
        return [found.mean(row, metric), found.effect(row, "{change} {interval}", metric)]

    lines = (
        [row, line["seeds"], found.mean(row), *at(row, "ppl_2x"), *at(row, "ppl_4x")]
        for row, line in found.rows.items()
    )
    return table("Positions | Seeds | PPL | At 2× | Δ at 2× | At 4× | Δ at 4×", "lrrrrrr", lines)


def blocks(found: dict[str, Results]) -> dict[str, str]:
    modern, today, ladder = (found[f"{name}-mini"] for name in ("modern", "today", "ladder"))
    return {
        "changes": changes(modern),
        "decided": decided(modern),
        "changes-cost": modern.cost(),
        "published": published(found["narang-mini"], modern),
        "alibi": found["alibi-8-heads"].effect("alibi", "{change} {interval}"),
        "today": f"{today.mean('today')} against the paper's {today.mean('2017')}",
        "ingredients": ingredients_of(modern, today),
        "held": held(ladder, modern),
        "sizes": sizes(ladder),
        "contexts": contexts(found["long-context-mini"]),
    }
