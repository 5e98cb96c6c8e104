"""Each row of a sweep's folder, timed in short turns that alternate with the baseline's.

python -m benchmarks.step_times FOLDER
"""

import statistics
import sys
from pathlib import Path

from attn_research import RunConfig
from attn_research.core.specs import from_json
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.training import process
from benchmarks.row_costs import seconds
from benchmarks.systems.ours import training

ROUNDS, STEPS = 15, 4


def main(folder: Path) -> None:
    process.keep_freed_memory()
    process.cache_compiled_programs()
    stored = read_sweep([folder])
    configs = {x: from_json(RunConfig, runs[0].record.config) for x, runs in stored.runs.items()}
    base = training(configs[stored.outline.baseline], STEPS)
    print("| Row | Time ÷ baseline's |\n|---|--:|")
    for row, config in configs.items():
        turn = training(config, STEPS)
        _, *ratios = (seconds(turn) / seconds(base) for _ in range(ROUNDS + 1))
        print(f"| {row} | {statistics.median(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
