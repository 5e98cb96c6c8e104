"""The real runs on which verdicts are calibrated.

attn sweep tests/tools/pool.py --out runs/pool
python -m tests.tools.pool runs/pool    # writes tests/report/pool.json
"""

import json
import sys
from pathlib import Path

import numpy as np

from attn_research import SCALES, Sweep
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.trial.measures import in_blocks

sweep = Sweep(
    title="Seeds for calibration",
    base=SCALES["mini"],
    seeds=24,
    rows={
        "steady": {"model.pre_norm": True, "optimizer.peak_rate": 8.49e-3},
        "near-cliff": {"optimizer.peak_rate": 8.49e-3},
        "on-cliff": {"optimizer.peak_rate": 1e-2},
    },
)

if __name__ == "__main__":
    lines = []
    for row, runs in read_sweep([Path(sys.argv[1])]).runs.items():
        blocks = np.array([in_blocks(np.array(run.record.sentences["ppl"])) for run in runs])
        seeds = ",\n".join(json.dumps(x, separators=",:") for x in blocks[..., 0].round(1).tolist())
        lines.append(f'"{row}": [\n{seeds}]')
    tokens = json.dumps(blocks[0, :, 1].astype(int).tolist(), separators=",:")
    losses = ",\n".join(lines)
    text = f'{{"tokens": {tokens},\n"losses": {{\n{losses}}}}}\n'
    (Path(__file__).parent.parent / "report/pool.json").write_text(text)
