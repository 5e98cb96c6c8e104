"""`attn plan` as text."""

from collections.abc import Callable
from typing import Any

from attn_research.report.formats import plain_table
from attn_research.report.table import column

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "size": ("size", "{:g}".format),
    "params": ("parameters", "{:,}".format),
    "position_params": ("position tables", lambda n: f"+{n:,}" if n else ""),
    "steps": ("steps", "{:,}".format),
    "tokens": ("tokens", "{:,}".format),
    "flops": ("FLOPs a run", "{:.2e}".format),
    "runs": ("runs", str),
    "runs_left": ("left", str),
    "fits": ("fits", lambda fits: "yes" if fits else "NO"),
    "memory_per_chip": ("GiB a chip", lambda size: f"{size / 2**30:.2f}"),
    "microbatches": ("microbatches", str),
    "hours": ("hours a run", "{:.1f}".format),
}


def plan_table(rows: list[dict[str, Any]], out: str) -> str:
    figures = (
        column(x, [row.get(key) for row in rows], show) for key, (x, show) in _COLUMNS.items()
    )
    names = column("row", [row["row"] for row in rows], kind="text")
    columns = [names, *(each for each in figures if any(each.cells))]
    left = sum(row["runs_left"] for row in rows)
    flops = sum(row["runs_left"] * row["flops"] for row in rows)
    remarks = [
        f"{left} run{'s' * (left != 1)} and {flops:.2e} FLOPs are left to train in {out}.",
        "Counts assume the full data.vocab_size; FLOPs are matrix products in training.",
        *dict.fromkeys(row["assumes"] for row in rows if row.get("assumes")),
        *(f"{row['row']}: {row['reason']}" for row in rows if row.get("reason")),
    ]
    return "\n".join([plain_table(columns), "", *remarks])
