"""Training steps of runs one at a time, against the same runs as lanes of one program."""

import argparse
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax

from attn_research import SCALES
from attn_research.runs import datasets
from attn_research.training.mesh import Layout
from attn_research.training.peaks import peak_flops
from benchmarks.systems.ours import training


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lanes", description=__doc__)
    parser.add_argument("--scales", nargs="+", choices=SCALES, default=["mini", "small"])
    parser.add_argument("--lanes", nargs="+", type=int, default=[1, 8, 16])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    kind = Layout.of("data=1").device.device_kind
    print(f"{kind}, JAX {jax.__version__}")
    print("| Scale | Lanes | Steps a dispatch | Runs an hour | Ratio | Share of peak |")
    print("|---|--:|--:|--:|--:|--:|")
    for scale in options.scales:
        config = SCALES[scale]
        flops = config.task.cost(config, datasets.prepared(config)).flops
        setups = [(1, False), *((lanes, True) for lanes in options.lanes)]
        with ThreadPoolExecutor() as threads:  # which compile side by side
            turns = list(
                threads.map(
                    lambda x, c=config: training(c, options.steps, x[0], several=x[1]), setups
                )
            )
        rates: list[list[float]] = [[] for _ in turns]
        for _, (turn, each) in itertools.product(
            range(options.rounds + 1), zip(turns, rates, strict=True)
        ):
            start = time.perf_counter()
            each.append(turn() / (time.perf_counter() - start))
        tokens = config.train.steps * config.train.batch_tokens
        hourly = [3600 * statistics.median(each[1:]) / tokens for each in rates]
        for (lanes, several), runs in zip(setups, hourly, strict=True):
            share = f"{runs / 3600 * flops / peak:.1%}" if (peak := peak_flops(kind)) else ""
            steps = "many" if several else "1"
            print(
                f"| {scale} | {lanes} | {steps} | {runs:,.0f} | {runs / hourly[0]:.1f} | {share} |"
            )


if __name__ == "__main__":
    main()
