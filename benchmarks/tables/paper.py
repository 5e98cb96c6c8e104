"""The figures of docs/results.md."""

import re

from benchmarks.tables.results import Results, table

SYMBOLS = {
    "model.layers": "N",
    "model.d_model": "d_model",
    "model.d_ff": "d_ff",
    "model.heads": "h",
    "model.d_k": "d_k",
    "model.d_v": "d_v",
    "model.dropout": "P_drop",
    "train.label_smoothing": "ε_ls",
    "model.positions": "positions",
}


def tiny(found: Results) -> str:
    [run], theirs = found.runs, found.outline["rows"]["base"]["BLEU"]
    dev, test = (f"{float(run[name]):.2f}" for name in ("dev_bleu", "test_bleu"))
    lines = [["published", "", f"{theirs:.2f}"], [f"here, seed {run['seed']}", dev, f"**{test}**"]]
    return table("Run | Dev BLEU | Test 2016 BLEU", "lrr", lines)


def table3(found: Results) -> str:
    settings = {run["row"]: run for run in found.runs}

    def change(row: str) -> str:
        changed = (path for path in SYMBOLS if settings[row][path] != settings["base"][path])
        return ", ".join(f"{SYMBOLS[x]} {settings[row][x].partition('(')[0]}" for x in changed)

    def scores(row: str, metric: str) -> list[str]:
        bold = "**" * (found.effect(row, "{verdict}", metric) in ("better", "worse"))
        effect = found.effect(row, "{change} {interval}", metric)
        return [found.mean(row, metric), bold + effect + bold]

    lines = (
        [
            *(row, change(row), found.rows[row]["seeds"], *scores(row, "ppl")),
            *(*scores(row, "bleu"), f"{paper['PPL']:.2f}", f"{paper['BLEU']:.1f}"),
        ]
        for row, paper in found.outline["rows"].items()
    )
    headings = "Row | Change | Seeds | PPL | Δ PPL | BLEU | Δ BLEU | Paper's PPL | Paper's BLEU"
    return table(headings, "llrrrrrrr", lines)


def listed(found: Results) -> list[str]:
    """The items of the lists in `report.md`."""
    text = (found.folder / "report.md").read_text("utf-8").replace("\\", "")
    return re.findall(r"^- (.*)", text, re.MULTILINE)


def conclusions(found: Results) -> str:
    words = {"agrees": "holds", "disagrees": "reverses", "unclear": "unclear"}
    judged = {x[2]: x[1] for item in listed(found) if (x := re.match(r"\*\*(\w+)\*\*: (.*)", item))}
    lines = (
        [claim["text"], ", ".join(claim["expects"]), words[judged[claim["text"]]]]
        for claim in found.outline["claims"]
    )
    return table("The paper's conclusion | Rows | Here", "lll", lines)


def devices(pairs: dict[str, tuple[Results, Results]]) -> str:
    lines = (
        [sweep, row, metric.upper(), cpu.mean(row, metric), gpu.mean(row, metric)]
        for sweep, (cpu, gpu) in pairs.items()
        for row in gpu.rows
        for metric in ("ppl", "bleu")
        if gpu.runs[0][f"dev_{metric}"]
    )
    return table("Sweep | Row | Metric | CPU | H100", "lllrr", lines)


def demo(found: Results) -> str:
    def scores(row: str, metric: str) -> list[str]:
        return [
            found.mean(row, metric),
            found.effect(row, "{change} {interval}, {verdict}", metric),
        ]

    lines = ([row, *scores(row, "ppl"), *scores(row, "bleu")] for row in found.rows)
    return table("Row | PPL | Δ PPL | BLEU | Δ BLEU", "lrlrl", lines)


def blocks(found: dict[str, Results]) -> dict[str, str]:
    paper, first = found["table3-multi30k"], found["compare-mini"]
    pairs = {"compare": (first, found["compare-h100"]), "table3": (paper, found["table3-h100"])}
    return {
        "table3": table3(paper),
        "conclusions": conclusions(paper),
        "ranks": next(x.partition(": ")[2] for x in listed(paper) if "Spearman" in x),
        "demo": demo(found["demo"]),
        "tiny": tiny(found["tiny-multi30k"]),
        "devices": devices(pairs),
        "swiglu-h100": f"> {found['compare-h100'].sentence()}",
        "big-h100": found["table3-h100"].effect("big", "{change} {interval}"),
    }
