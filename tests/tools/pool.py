"""The real runs on which verdicts are calibrated.

attn sweep tests/tools/pool.py --out runs/pool
python -m tests.tools.pool runs/pool    # writes tests/report/pool.json
python -m tests.tools.pool --curves FOLDER ...    # tuned sweeps; writes tests/report/curves.json
"""

import json
import math
import sys
from pathlib import Path

import numpy as np

from attn_research import SCALES, Sweep
from attn_research.runs.sweep_folder.reading import read_sweep
from attn_research.runs.sweep_folder.results import loss_of
from attn_research.trial.measures import in_blocks

KEPT = Path(__file__).parent.parent / "report"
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


def write_curves(folders):
    """Each search as pairs: steps of √2 from its best rate, and the loss over the best."""
    curves = set()
    for runs in (x for folder in folders for x in read_sweep([folder]).tuning.values()):
        losses = dict(sorted((run.record.peak_rate, loss_of(run.record)) for run in runs))
        best = min(losses, key=losses.get)
        steps = (round(2 * math.log2(rate / best)) for rate in losses)
        over = (round(min(loss - losses[best], 3), 4) for loss in losses.values())
        curves.add(json.dumps(list(zip(steps, over, strict=True))))
    (KEPT / "curves.json").write_text("[\n" + ",\n".join(sorted(curves)) + "\n]\n")


def write_pool(folder):
    lines = []
    for row, runs in read_sweep([folder]).runs.items():
        blocks = np.array([in_blocks(np.array(run.record.sentences["ppl"])) for run in runs])
        seeds = ",\n".join(json.dumps(x, separators=",:") for x in blocks[..., 0].round(1).tolist())
        lines.append(f'"{row}": [\n{seeds}]')
    tokens = json.dumps(blocks[0, :, 1].astype(int).tolist(), separators=",:")
    losses = ",\n".join(lines)
    text = f'{{"tokens": {tokens},\n"losses": {{\n{losses}}}}}\n'
    (KEPT / "pool.json").write_text(text)


if __name__ == "__main__":
    if sys.argv[1] == "--curves":
        write_curves(map(Path, sys.argv[2:]))
    else:
        write_pool(Path(sys.argv[1]))
