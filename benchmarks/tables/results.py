"""A folder of records as the manual quotes it."""

import csv
import json
import lzma
import statistics
from collections.abc import Iterable
from pathlib import Path

from attn_research import write_report
from attn_research.report.wording import signed

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "experiments/results"
Line = dict[str, str]


def read(path: Path) -> list[Line]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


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


def read_all(scratch: Path) -> dict[str, Results]:
    return {x.name: Results(x.name, scratch) for x in sorted(RESULTS.iterdir()) if x.is_dir()}
