"""The list of checks, and running each whatever became of the others."""

import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import jax

from attn_research.core.errors import describe
from attn_research.layers import Blockwise, CuDNN, Plain, Splash
from attn_research.tools.doctor import kernels, machine, model
from attn_research.tools.doctor.findings import Failed, Skipped


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    seconds: float


def _blockwise_in_bfloat16() -> str:
    if jax.default_backend() == "cpu":
        raise Skipped("it needs a GPU or a TPU")
    return kernels.attention(Blockwise(), "bfloat16")


# The vendors' kernels come last: a fault in one can leave the device unusable.
CHECKS: dict[str, Callable[[], str]] = {
    "devices": machine.devices,
    "share of peak": machine.share_of_peak,
    "float32 is float32": machine.float32_products,
    "training step, float32": partial(model.gradient, "float32"),
    "training step, bfloat16": partial(model.gradient, "bfloat16"),
    "repeatable bits": model.repeatable_bits,
    "save and restore": model.save_and_restore,
    "search": model.search,
    "whole run": model.whole_run,
    "Plain kernel, float32": partial(kernels.attention, Plain(), "float32"),
    "Blockwise kernel, float32": partial(kernels.attention, Blockwise(), "float32"),
    "Blockwise kernel, bfloat16": _blockwise_in_bfloat16,
    "CuDNN kernel, bfloat16": partial(kernels.attention, CuDNN(), "bfloat16"),
    "Splash kernel, bfloat16": partial(kernels.attention, Splash(), "bfloat16"),
}


def examine(name: str) -> Finding:
    start = time.perf_counter()
    status: Literal["ok", "failed", "skipped"]
    try:
        status, detail = "ok", CHECKS[name]()
    except Skipped as reason:
        status, detail = "skipped", str(reason)
    except Failed as reason:
        status, detail = "failed", str(reason)
    except Exception as error:
        if os.environ.get("ATTN_TRACEBACK"):
            traceback.print_exc()
        status, detail = "failed", f"{' '.join(describe(error).split())[:500]} ({_place(error)})"
    return Finding(name, status, detail, round(time.perf_counter() - start, 1))


def _place(error: Exception) -> str:
    """The last line of our own that the error passed through."""
    package = Path(__file__).parents[2]
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = (frame for frame in frames if Path(frame.filename).is_relative_to(package))
    return f"{Path(last.filename).relative_to(package).as_posix()}:{last.lineno}"
