"""This project beside PyTorch and stock Flax, at the same work in turns."""

import argparse
import dataclasses
import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable

from benchmarks.arena import Entry, contest

PARTS = ("train-proxy", "train-mini", "train-small", "train-paper", "start")
NAMES = {
    "ours.train": "attn-research",
    "pytorch.eager": "PyTorch, eager",
    "pytorch.compiled": "PyTorch, compiled",
    "stock_flax.train": "Stock Flax",
}
# The tokens of a step and the steps of a turn, on a CPU and elsewhere.
TURNS = {
    "proxy": ((768, 20), (768, 200)),
    "mini": ((1024, 20), (1024, 200)),
    "small": ((2000, 4), (2000, 100)),
    "paper": ((1000, 1), (25_000, 20)),
}
Rates = dict[Entry, list[float]]


def set_ups(system: str, library: str, platform: str, *, plain: bool = True) -> list[Entry]:
    """`plain` adds the set-up without the allocator setting, which `attn` itself never uses."""
    entry = Entry(system, library)
    if importlib.util.find_spec(library) is None or (platform == "tpu" and library != "jax"):
        print(f"{system} is left out: {library} is not installed or has no device here")
        return []
    if platform != "cpu":
        return [entry]
    without = [dataclasses.replace(entry, allocator=False)] if plain else []
    return [*without, entry, dataclasses.replace(entry, per_core=True)]


def best(rates: Rates, prefix: str) -> list[float]:
    fitting = (each for entry, each in rates.items() if entry.system.startswith(prefix))
    return max(fitting, key=statistics.median)


def ratio(above: Iterable[float], below: Iterable[float]) -> str:
    each = [a / b for a, b in zip(above, below, strict=True)]
    return f"{statistics.median(each):.2f} ({min(each):.2f}–{max(each):.2f})"


def show(rates: Rates, unit: str, flops: float | None = None) -> None:
    """Medians. Each ratio is taken within a round, and has its range beside it."""
    columns = [
        "System",
        "Allocator setting",
        "Processes",
        unit,
        "Our best ÷ this",
        "Ours, as many processes ÷ this",
    ]
    columns += ["Share of peak"] * (flops is not None)
    ours = {
        entry.per_core: each for entry, each in rates.items() if entry.system.startswith("ours")
    }
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for entry, each in rates.items():
        if entry.system in NAMES:
            cells = [NAMES[entry.system], "yes" if entry.allocator else "no", len(entry.homes())]
            cells += [f"{statistics.median(each):,.1f}", ratio(best(rates, "ours"), each)]
            cells += [ratio(ours[entry.per_core], each)]
            if flops is not None:
                cells += [ratio([flops * rate for rate in each], best(rates, "peak"))]
            print(f"| {' | '.join(map(str, cells))} |")


def train(shape: str, options: argparse.Namespace, platform: str) -> None:
    from benchmarks.work import Training

    on_cpu, elsewhere = TURNS[shape]
    work = Training(shape, options.data, *(on_cpu if platform == "cpu" else elsewhere))
    flops = work.flops_per_token()
    entries = [
        *set_ups("ours.train", "jax", platform, plain=False),
        *set_ups("peak.products", "jax", platform, plain=False),
        *set_ups("pytorch.eager", "torch", platform),
        *set_ups("pytorch.compiled", "torch", platform),
    ]
    if not work.config.model.decoder_only:
        entries += [x for x in set_ups("stock_flax.train", "jax", platform) if not x.per_core]
    entries = [x for x in entries if x.system.partition(".")[0] not in options.without]
    rates = contest(entries, work, options.rounds)
    peak = statistics.median(best(rates, "peak"))
    print(f"{work.tokens:,} tokens an update, each of {flops / 1e6:.1f} MFLOP")
    print(f"the matrix-product peak is {peak / 1e9:,.0f} GFLOP/s")
    show(rates, "Real target tokens/s", flops)


def child_platform() -> str:
    """Asked of a child, as this process must not take the accelerator."""
    asking = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.check_output(asking, text=True).strip()


def first_line(arguments: list[str]) -> float:
    start, command = time.perf_counter(), [sys.executable, "-m", "attn_research", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin is not None and child.stdout is not None
        child.stdin.write(b"A man is riding a bicycle.\n")
        child.stdin.close()
        child.stdout.readline()
        seconds = time.perf_counter() - start
        child.stdout.read()
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("run", nargs="?", help="for `start`, a finished run of the small base")
    parser.add_argument("--without", nargs="+", choices=["pytorch", "stock_flax"], default=[])
    parser.add_argument("--data", default="multi30k")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if "start" in options.parts and options.run is None:
        parser.error("the part `start` needs a run")
    platform = child_platform()
    for part in options.parts:
        print(f"\n{part}, on {platform}", flush=True)
        if part == "start":
            for arguments in (["--help"], ["translate", options.run]):
                _, *warm = (first_line(arguments) for _ in range(options.rounds + 1))
                print(f"attn {arguments[0]}: first line after {statistics.median(warm):.2f} s")
        else:
            train(part.removeprefix("train-"), options, platform)


if __name__ == "__main__":
    main()
