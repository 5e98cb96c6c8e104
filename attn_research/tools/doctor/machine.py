"""The machine itself: its versions, its devices, their arithmetic and their speed."""

import importlib.metadata
import os
import platform
import re
import shutil
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attn_research.tools.doctor.findings import Failed, Skipped, within
from attn_research.training.mesh import Layout
from attn_research.training.peaks import peak_flops
from attn_research.training.process import usable_cores

_LIBRARIES = r"attn-research|jax|jaxlib|jax-cuda.*|libtpu|nvidia-cudnn.*|flax|optax|orbax.*|numpy"
_SETTINGS = r"XLA_.*|JAX_(?!.*CACHE).*|CUDA_VISIBLE_DEVICES|NVIDIA_TF32_OVERRIDE|ATTN_REPEATABLE"
_LEAST_SHARE = 0.25  # one large product reaches 60% or more on a healthy device


def description() -> list[str]:
    """What a bug report needs. It starts no device, as that may be what fails."""
    installed = {
        re.sub("_", "-", each.name or "").lower(): each
        for each in reversed(list(importlib.metadata.distributions()))
    }
    names = sorted(name for name in installed if re.fullmatch(_LIBRARIES, name))
    return [
        f"Python {platform.python_version()} on {platform.platform()}, {len(usable_cores())} cores",
        ", ".join(f"{name} {installed[name].version}" for name in names),
        *(f"{k}={v}" for k, v in sorted(os.environ.items()) if re.fullmatch(_SETTINGS, k)),
    ]


def every_axis() -> Layout:
    """All of this host's devices, on as many axes as their number allows."""
    count = jax.local_device_count()
    fsdp, tensor = (2 if count % n == 0 else 1 for n in (2, 4))
    sizes = f"data={count // (fsdp * tensor)},fsdp={fsdp},tensor={tensor}"
    return Layout.of(sizes, jax.local_devices())


def the_cpu() -> Layout:
    try:
        return Layout.of(devices=jax.local_devices(backend="cpu")[:1])
    except RuntimeError:
        raise Skipped("JAX_PLATFORMS leaves out the cpu, so there is no answer to hold") from None


def devices() -> str:
    """Every device adds its own number to a sum."""
    layout = Layout.of(devices=jax.local_devices())
    device, numbers = layout.device, np.arange(1, layout.mesh.size + 1, dtype=np.int32)
    if device.platform == "cpu" and _has_unused_gpu():
        raise Failed('this machine has an NVIDIA driver, and JAX no GPU; pip install ".[cuda]"')
    total = layout.jit(jnp.sum, out_shardings=layout.replicated)(layout.put_rows(numbers))
    if (total := int(total)) != numbers.sum():
        raise Failed(f"the devices summed 1 to {len(numbers)} as {total}")
    memory = (device.memory_stats() or {}).get("bytes_limit")
    size = f" with {memory / 2**30:.1f} GiB for JAX" if memory else ""
    host = f", on one of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{len(numbers)} × {device.device_kind}{size}{host}"


def _has_unused_gpu() -> bool:
    hidden = os.environ.get("JAX_PLATFORMS") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and shutil.which("nvidia-smi") is not None


def float32_products() -> str:
    """TF32 would be off by 3e-4, and bfloat16 by 2e-3."""
    layout = every_axis()
    a, b = np.random.default_rng(0).normal(size=(2, 256, 256)).astype(np.float32)

    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        with layout.tracing(jnp.float32):
            return a @ b

    exact = a.astype(np.float64) @ b
    return within(1e-5, {"a product": layout.jit(product)(a, b)}, {"a product": exact})


def share_of_peak() -> str:
    """Of one large matrix product, which no training step can beat."""
    device = jax.local_devices()[0]
    size, dtype, count = (
        (1024, "float32", 3) if device.platform == "cpu" else (8192, "bfloat16", 10)
    )
    if (peak := peak_flops(device.device_kind)) is None:
        size = min(size, 2048)
    corner = np.random.default_rng(0).normal(0, size**-0.5, (size, 1024)).astype(jnp.dtype(dtype))
    x, multiply = jax.device_put(np.tile(corner, size // 1024), device), jax.jit(jnp.matmul)

    def seconds() -> float:
        start = time.perf_counter()
        last: Any = None
        for _ in range(count):
            last = multiply(x, x if last is None else last)
        last.block_until_ready()
        return time.perf_counter() - start

    rate = count * 2 * size**3 / min(seconds() for _ in range(3))
    measured = f"a {dtype} product runs at {rate / 1e12:.3g} TFLOP/s"
    if peak is None:
        raise Skipped(f"no peak is known for this device; {measured}")
    measured += f", {rate / peak:.0%} of the maker's {peak / 1e12:,.0f}"
    if rate > 1.1 * peak:
        raise Failed(f"{measured}, so that figure is wrong, and `mfu` with it")
    if rate < _LEAST_SHARE * peak:
        raise Failed(f"{measured}; is the device shared or throttled?")
    return measured
