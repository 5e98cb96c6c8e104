"""What each row of Table 3 costs at `small` scale, from a few of its steps beside the base's.

python -m benchmarks.row_costs [DATA]
"""

import statistics
import sys
import time

from attn_research import load_sweep
from attn_research.training import process
from benchmarks.arena import Turn
from benchmarks.systems.ours import training

ROUNDS = 5


def seconds(turn: Turn) -> float:
    start = time.perf_counter()
    turn()
    return time.perf_counter() - start


def main(data: str) -> None:
    process.keep_freed_memory()
    process.cache_compiled_programs()
    sweep = load_sweep("table3")
    small = sweep.configs(None, scale="small", settings={"data.source": data})
    paper, base = sweep.configs(None, scale="paper", settings=None), training(small["base"], 1)
    print("| Row | Time ÷ base's | Minutes | PFLOP at `paper` scale |\n|---|--:|--:|--:|")
    for row, config in small.items():
        turn = training(config, 1)
        _, *rounds = ((seconds(turn), seconds(base)) for _ in range(ROUNDS + 1))
        ratio = statistics.median(own / bases for own, bases in rounds)
        minutes = statistics.median(own for own, _ in rounds) * config.train.steps / 60
        flops = paper[row].task.cost(paper[row]).flops / 1e15
        print(f"| {row} | {ratio:.2f} | {minutes:.0f} | {flops:,.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "multi30k")
