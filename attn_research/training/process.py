"""Process-wide settings. Only the command and its workers make them, and before JAX starts."""

import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Sequence

from attn_research.core.errors import log
from attn_research.core.files import cache_folder, digest

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_QUICK_COMPILING = {
    # LLVM's first level compiles a third sooner, and the program runs as fast.
    "cpu": {"xla_backend_optimization_level": 1},
    # Building and timing many kernels for each product takes far longer than a small run trains.
    "gpu": {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
}
_KNOWN_UP_TO = (0, 12, 1)  # the newest jaxlib in which those options were tested


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(int(os.environ.get("PJRT_NPROC") or os.cpu_count() or 1)))


def confine_to(cores: Sequence[int]) -> None:
    """macOS cannot pin a process, but XLA there still starts no more threads than it is told."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    else:
        os.environ["PJRT_NPROC"] = str(len(cores))


def python_path() -> str:
    """The PYTHONPATH under which a worker can import whatever this process can."""
    return os.pathsep.join(map(os.path.abspath, sys.path))


def keep_freed_memory() -> None:
    """glibc otherwise returns XLA's scratch memory after each step, and faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def collect_garbage_seldom() -> None:
    """Importing and tracing make many objects that last, and each collection walks over them."""
    gc.set_threshold(50_000)


def cache_compiled_programs() -> None:
    """A folder for each kind of processor, as a shared home may serve several."""
    folder = cache_folder() / "compiled" / processor()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")


def compiler_options(backend: str) -> dict[str, int]:
    """Our options for XLA, less those that XLA_FLAGS sets, so that the user's choice wins."""
    options, flags = _QUICK_COMPILING.get(backend, {}), os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in options.items() if name not in flags and _is_known(name, x)}


def _flag(name: str, value: int) -> str:
    return f"--{name}={value}".lower()


@functools.cache
def _is_known(name: str, value: int) -> bool:
    """XLA aborts on a flag that it has dropped, so a newer XLA is tried in another process."""
    version = importlib.metadata.version("jaxlib")
    note = cache_folder() / "compiled" / f"jaxlib-{version}-knows-{name}"
    if tuple(map(int, re.findall(r"\d+", version)[:3])) <= _KNOWN_UP_TO or note.exists():
        return True
    code = f"import jax; jax.jit(abs, compiler_options={ {name: value} })(1)"
    settings = {
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": _flag(name, value),
        "PYTHONPATH": python_path(),
    }
    command = [sys.executable, "-c", code]
    if subprocess.run(command, env=os.environ | settings, capture_output=True).returncode:
        return False
    with contextlib.suppress(OSError):  # the note only saves time
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()
    return True


def compile_quickly_for_gpus() -> None:
    """Sets the options as flags too, as code that runs op by op takes no options."""
    if _has_cuda_plugin():
        flags = (_flag(name, value) for name, value in compiler_options("gpu").items())
        os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip()


def _has_cuda_plugin() -> bool:
    return any("cuda" in x.name for x in importlib.metadata.entry_points(group="jax_plugins"))


def processor() -> str:
    """Names the CPU by its instruction sets, since a cloud gives several generations one name."""
    from numpy._core._multiarray_umath import __cpu_features__

    return f"{platform.machine()}-{digest(__cpu_features__)[:8]}"


def local_gpus() -> tuple[str, ...]:
    """The NVIDIA GPUs that JAX would use, found without starting it."""
    if os.environ.get("JAX_PLATFORMS", "").startswith("cpu") or not shutil.which("nvidia-smi"):
        return ()
    if not _has_cuda_plugin():
        return ()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(name for name in visible.split(",") if name.strip() not in ("", "-1"))
    return tuple(_ask_driver("--query-gpu=uuid").split())


def gpu_kind(gpu: str) -> str:
    """As JAX names it; empty for a part of a GPU, which nvidia-smi does not list."""
    return _ask_driver(f"--id={gpu}", "--query-gpu=name")


def _ask_driver(*query: str) -> str:
    command = ["nvidia-smi", *query, "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return listing.stdout.strip() if listing.returncode == 0 else ""


def import_tensorboard_writer() -> None:
    """Hides the libraries that tensorboardX would spend seconds importing, and never use here."""
    hidden = {"torch", "boto3", "google.cloud.storage"} - sys.modules.keys()
    for name in hidden:
        sys.modules[name] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tensorboardX")
    finally:
        for name in hidden:
            del sys.modules[name]


def quieten_libraries() -> None:
    """Our notices go to our own handlers; the libraries' running commentary goes nowhere."""
    log.setLevel(logging.INFO)
    log.propagate = False
    for name in ("absl", "asyncio", "gcsfs"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.CRITICAL)
    sys.unraisablehook = _unless_an_abandoned_write
    # When a save fails, Orbax drops the writes that it had not begun.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)


def _unless_an_abandoned_write(event: "sys.UnraisableHookArgs") -> None:
    """Orbax drops its other writes when one fails, and each then complains. We report the first."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
