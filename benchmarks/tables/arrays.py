"""The figures of docs/arrays.md."""

import statistics

from benchmarks.tables.results import Results, table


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


def blocks(found: dict[str, Results]) -> dict[str, str]:
    return {"questions": questions(found["questions-images"])}
