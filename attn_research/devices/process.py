"""Process-wide settings. Only the command and its workers make them, and before JAX starts."""

import ctypes
import os
import platform

from attn_research.files import cache_folder

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def keep_freed_memory() -> None:
    """glibc otherwise returns XLA's scratch memory after each step, and faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)


def cache_compiled_programs() -> None:
    """A folder for each kind of processor, as a shared home may serve several."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled" / _cpu()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")


def _cpu() -> str:
    from numpy._core._multiarray_umath import __cpu_features__

    from attn_research.files import digest

    return f"{platform.machine()}-{digest(__cpu_features__)[:8]}"
