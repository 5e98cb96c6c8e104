"""Rewrites the manual's figures from the records in experiments/results.

python -m benchmarks.tables

It fills what lies between `<!-- generated: NAME -->` and `<!-- end -->`. It also renews the
CSV files and the pictures that lie beside the records.
"""

import collections
import contextlib
import csv
import io
import json
import lzma
import math
import re
import shutil
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from attn_research import write_report
from attn_research.report.agreement import agreement
from attn_research.report.published import PUBLISHED
from benchmarks import ingredients, real_calibration

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "experiments/results"
_PAGE_NAMES = ("results", "proxy", "arrays", "reference/mini", "reference/calibration")
PAGES = [ROOT / f"docs/{name}.md" for name in _PAGE_NAMES]
SHAZEER = {"gelu": "+0.2%", "geglu": "−4.3%", "swiglu": "−4.0%"}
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
BLOCK = re.compile(r"(?s)(<!-- generated: ([\w-]+) -->\s*).*?(\s*<!-- end -->)")
Line = dict[str, str]


def read(path: Path) -> list[Line]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+.{digits}f}".replace("-", "−")


def table(headings: str, alignment: str, lines: Iterable[Iterable[str]]) -> str:
    """`alignment` has an l or an r for each column."""
    rule = "".join("--:|" if side == "r" else "---|" for side in alignment)
    body = ("|" + "".join(f" {x} |" if x else " |" for x in line) for line in lines)
    return "\n".join([f"| {headings} |", f"|{rule}", *body])


class Results:
    """A folder of `experiments/results`, reported anew into `scratch`."""

    def __init__(self, name: str, scratch: Path) -> None:
        self.source, self.folder = RESULTS / name, scratch / name
        self.report = write_report(self.source, out=self.folder)
        self.outline = json.loads((self.source / "sweep.json").read_text("utf-8"))
        self.rows = {line["row"]: line for line in read(self.folder / "rows.csv")}
        self.runs = read(self.folder / "results.csv")
        self.differences = {
            (line["row"], line["metric"]): line for line in read(self.folder / "differences.csv")
        }

    def mean(self, row: str, metric: str = "ppl") -> str:
        values = [float(run[f"dev_{metric}"]) for run in self.runs if run["row"] == row]
        if metric == "bleu":
            return f"{statistics.mean(values):.1f}"
        return f"{statistics.geometric_mean(values):.2f}"

    def effect(self, row: str, form: str, metric: str = "ppl") -> str:
        line = self.differences.get((row, metric))
        return worded(line, form) if line else ""

    def sentence(self) -> str:
        return " ".join(str(self.report).split("\n\n")[-1].split())

    def cost(self) -> str:
        """Of every run, those of tuning too."""
        texts = [path.read_bytes() for path in self.source.glob("*/*/*/record.json")]
        if (condensed := self.source / "records.jsonl.xz").exists():
            texts += lzma.decompress(condensed.read_bytes()).splitlines()[1:]
        hours = sum(json.loads(text)["train_seconds"] for text in texts) / 3600
        return f"{len(texts)} runs took {hours:.1f} hours"


def worded(line: Line, form: str) -> str:
    """A line of differences, in a form that names its change, interval or verdict."""
    ends, digits = (float(line["low"]), float(line["high"])), 1
    while any(end and not round(end, digits) for end in ends):  # to show its side of zero
        digits += 1
    return form.format(
        change=signed(float(line["difference"])) + "%" * (line["unit"] == "percent"),
        interval=f"[{signed(ends[0], digits)}, {signed(ends[1], digits)}]",
        verdict=line["verdict"],
        caveat=f", {line['caveat']}" * bool(line["caveat"]),
    )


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


def effects(found: Results) -> dict[str, float]:
    """In percent of perplexity, by row, on the first seed, which is the one that all rows have."""
    seed = str(found.outline["first_seed"])
    losses = {x["row"]: float(x["dev_loss"]) for x in found.runs if x["seed"] == seed}
    pairs = {row: found.outline["pairs"].get(row, (row, "base")) for row, _ in found.differences}
    return {row: 100 * math.expm1(losses[a] - losses[b]) for row, (a, b) in pairs.items()}


def beside_studies(trial: Results, kyoto: Results) -> str:
    other = effects(kyoto)
    lines = (
        [
            f"`{row}`",
            PUBLISHED[row].against,
            f"{signed(PUBLISHED[row].median)}%",
            trial.effect(row, "{change}"),
            trial.differences[row, "ppl"]["seeds"],
            trial.effect(row, "{verdict}"),
            f"{signed(other[row])}%",
        ]
        for row in sorted(other, key=lambda row: PUBLISHED[row].median)
    )
    headings = "Change | Against | Published median | `proxy` | Seeds | Verdict | On Kyoto"
    return table(headings, "llrrrlr", lines)


def order_and_error(trial: Results, checks: Results, kyoto: Results) -> str:
    rows = list(effects(kyoto))
    medians = np.array([PUBLISHED[row].median for row in rows])
    ours = np.array([float(trial.differences[row, "ppl"]["difference"]) for row in rows])
    untuned, other = (np.array([effects(x)[row] for row in rows]) for x in (checks, kyoto))
    pairs = {
        "**the trial, beside the published medians**": (ours, medians),
        "one untuned seed, beside the published medians": (untuned, medians),
        "that seed on Kyoto, beside the published medians": (other, medians),
        "that seed on Kyoto, beside itself on the default text": (other, untuned),
        "that seed on Kyoto, beside the trial": (other, ours),
    }
    scores = {name: agreement(*map(list, pair)) for name, pair in pairs.items()}
    lines = [[name, f"{x.order:.2f}", f"{x.error:.1f}"] for name, x in scores.items()]
    lines.append(["guessing no effect", "", f"{abs(medians).mean():.1f}"])
    return table("Effects | Order (Spearman) | Mean error, in points", "lrr", lines)


def own_settings(checks: Results) -> str:
    found = {row: f"{signed(x)}%" for row, x in effects(checks).items() if row not in PUBLISHED}
    return table(" | ".join(found), "r" * len(found), [found.values()])


def spread(checks: Results) -> str:
    found = [float(x["dev_ppl"]) for x in checks.runs if x["row"] == "base"]
    return f"{len(found)} seeds of the base end between {min(found):.1f} and {max(found):.1f}"


def questions(found: Results) -> str:
    def accuracy(row: str) -> str:
        values = (float(run["dev_accuracy"]) for run in found.runs if run["row"] == row)
        return f"{statistics.mean(values):.1f}%"

    lines = (
        [
            row,
            line["seeds"],
            accuracy(row),
            found.effect(row, "{change} {interval}, {verdict}{caveat}"),
        ]
        for row, line in found.rows.items()
    )
    return table("Row | Seeds | Dev accuracy | Δ perplexity", "lrrl", lines)


def demo(found: Results) -> str:
    def scores(row: str, metric: str) -> list[str]:
        return [
            found.mean(row, metric),
            found.effect(row, "{change} {interval}, {verdict}", metric),
        ]

    lines = ([row, *scores(row, "ppl"), *scores(row, "bleu")] for row in found.rows)
    return table("Row | PPL | Δ PPL | BLEU | Δ BLEU", "lrlrl", lines)


def real_trials(found: Results) -> str:
    trial = real_calibration.stored(found.source)
    kinds = {
        "a placebo against the base": real_calibration.as_judged(*trial, "placebo-"),
        "scaled weights against the base": real_calibration.as_judged(*trial, "scaled-by-"),
        "any two of those rows, alone": list(real_calibration.as_lone_trials(*trial)),
    }
    lines = ([name, *real_calibration.counts(x)] for name, x in kinds.items())
    return table("Trial | Trials | False verdict | Covered", "lrrr", lines)


def real_screen(screened: Results, trials: Results) -> str:
    fates = {x["row"]: x["fate"] for x in read(screened.folder / "screening.csv")}
    changes = [row for row in fates if not real_calibration.is_equal_row(row)]
    changes.sort(key=lambda row: float(trials.differences[row, "ppl"]["difference"]))
    lines = [
        [f"`{row}`", trials.effect(row, "{change} {interval}, {verdict}{caveat}"), fates[row]]
        for row in changes
    ]
    placebos = collections.Counter(fate for row, fate in fates.items() if row not in changes)
    counted = (f"{placebos[x]} {x}" for x in ("confirmed", "not confirmed", "dropped"))
    lines.append([f"{placebos.total()} placebos", "", ", ".join(counted)])
    runs = (real_calibration.stored(x.source)[1] for x in (trials, screened))
    lines.append(["runs", *(str(sum(x.row in ("base", *fates) for x in each)) for each in runs)])
    return table("Idea | Full trial | Screen", "lll", lines)


def read_all(scratch: Path) -> dict[str, Results]:
    return {x.name: Results(x.name, scratch) for x in sorted(RESULTS.iterdir()) if x.is_dir()}


def blocks(found: dict[str, Results]) -> dict[str, str]:
    modern, today, ladder = (found[f"{name}-mini"] for name in ("modern", "today", "ladder"))
    paper, first = found["table3-multi30k"], found["compare-mini"]
    pairs = {"compare": (first, found["compare-h100"]), "table3": (paper, found["table3-h100"])}
    checks, kyoto = found["checks-proxy"], found["kyoto-proxy"]
    return {
        "beside-studies": beside_studies(found["published"], kyoto),
        "order-and-error": order_and_error(found["published"], checks, kyoto),
        "real-trials": real_trials(found["calibration"]),
        "real-screen": real_screen(found["calibration-screen"], found["calibration"]),
        "own-settings": own_settings(checks),
        "spread": spread(checks),
        "questions": questions(found["questions-images"]),
        "changes": changes(modern),
        "decided": decided(modern),
        "changes-cost": modern.cost(),
        "published": published(found["narang-mini"], modern),
        "alibi": found["alibi-8-heads"].effect("alibi", "{change} {interval}"),
        "demo": demo(found["demo"]),
        "today": f"{today.mean('today')} against the paper's {today.mean('2017')}",
        "ingredients": ingredients_of(modern, today),
        "held": held(ladder, modern),
        "sizes": sizes(ladder),
        "contexts": contexts(found["long-context-mini"]),
        "tiny": tiny(found["tiny-multi30k"]),
        "table3": table3(paper),
        "conclusions": conclusions(paper),
        "ranks": next(x.partition(": ")[2] for x in listed(paper) if "Spearman" in x),
        "devices": devices(pairs),
        "swiglu-h100": f"> {found['compare-h100'].sentence()}",
        "big-h100": found["table3-h100"].effect("big", "{change} {interval}"),
    }


def rewritten(text: str, generated: dict[str, str]) -> str:
    return BLOCK.sub(lambda x: x[1] + generated[x[2]] + x[3], text)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        generated = blocks(found := read_all(Path(scratch)))
        for results in found.values():
            for path in (*results.source.glob("*.csv"), *results.source.glob("*.svg")):
                shutil.copyfile(results.folder / path.name, path)
    for page in PAGES:
        text = rewritten(page.read_text("utf-8"), generated)
        page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
