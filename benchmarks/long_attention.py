"""Blockwise attention: its memory beside plain's, and its time at a fixed window."""

import functools
import statistics
import time
from typing import Any

import jax
import numpy as np

from attn_research.layers import Blockwise, Causal, Context, Kernel, Mask, Places, Plain, Window

HEADS, WIDTH, ROUNDS = 4, 64, 5
LENGTHS = (2048, 4096, 8192, 16_384, 32_768)


def compiled_gradient(kernel: Kernel, mask: Mask, length: int) -> Any:
    def total(q: jax.Array, k: jax.Array, v: jax.Array, places: Places) -> jax.Array:
        return (kernel.attend({}, q, k, v, Context(places, places, WIDTH**-0.5, mask)) ** 2).sum()

    return jax.jit(jax.grad(total, (0, 1, 2))).lower(*inputs(length)).compile()


@functools.cache
def inputs(length: int) -> tuple[Any, ...]:
    arrays = np.random.default_rng(0).standard_normal((3, 1, HEADS, length, WIDTH), np.float32)
    q, k, v = map(jax.device_put, arrays)
    return q, k, v, Places.of(q[:, 0])


def main() -> None:
    for kernel in (Plain(), Blockwise()):
        memory = compiled_gradient(kernel, Causal(), 16_384).memory_analysis().temp_size_in_bytes
        print(f"{kernel}, causal, length 16,384, forward and backward: {memory / 2**20:,.0f} MiB")
    programs = {n: compiled_gradient(Blockwise(), Causal() & Window(256), n) for n in LENGTHS}
    seconds: dict[int, list[float]] = {length: [] for length in LENGTHS}
    for _ in range(ROUNDS):
        for length, program in programs.items():
            start = time.perf_counter()
            jax.block_until_ready(program(*inputs(length)))
            seconds[length].append(time.perf_counter() - start)
    for length, times in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(times, seconds[LENGTHS[0]], strict=True))
        print(f"window 256, length {length:>6,}: {statistics.median(times):.2f} s, {ratio:.1f}×")


if __name__ == "__main__":
    main()
