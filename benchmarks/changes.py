"""The time of each change's step at `proxy`, at equal FLOPs, in turns with the base's.

python -m benchmarks.changes moe moe+model.feed_forward.count=8 delta-net
"""

import statistics
import sys

from attn_research.sweeps.comparison import DEFAULT_SCALE, selection_of
from attn_research.sweeps.selection import Trial
from attn_research.sweeps.sizing import matched
from attn_research.training import process
from benchmarks.row_costs import seconds
from benchmarks.systems.ours import training

ROUNDS, STEPS = 15, 4


def main(changes: list[str]) -> None:
    process.confine_to(process.usable_cores()[:1])
    process.keep_freed_memory()
    process.cache_compiled_programs()
    selection = selection_of(changes, DEFAULT_SCALE, {}, Trial(), "python -m benchmarks.changes")
    base = training(base_config := selection.config("base"), STEPS)
    print("| Change | d_ff | Time ÷ base's | Quartiles |\n|---|--:|--:|--:|")
    for change in changes:
        config = selection.config(change)
        turn = training(config := matched(config, base_config, "flops") or config, STEPS)
        _, *ratios = (seconds(turn) / seconds(base) for _ in range(ROUNDS + 1))
        low, median, high = statistics.quantiles(ratios)
        print(
            f"| {change} | {config.model.d_ff} | {median:.2f} | {low:.2f}–{high:.2f} |", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])
