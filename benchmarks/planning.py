"""How the time to plan a sweep grows with its rows: python -m benchmarks.planning"""

import tempfile
import time
from pathlib import Path

from attn_research import Sweep, grid
from attn_research.sweeps.plan import plan
from attn_research.sweeps.selection import Selection
from attn_research.text import counts


def seconds(rows: int) -> float:
    """From the declaration on, with no traced model kept from an earlier plan."""
    counts._traced_counts.cache_clear()
    started = time.perf_counter()
    axes = {"model.heads": [1, 2, 4], "model.d_ff": range(130, 130 + rows // 3)}
    with tempfile.TemporaryDirectory() as out:
        plan(Selection(Sweep(rows=grid(axes))), Path(out))
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds(3)  # JAX starts
    few, many = seconds(300), seconds(3000)
    print(f"300 rows: {few:.1f} s; 3,000 rows: {many:.1f} s; {many / few:.1f} times as long")
