"""File systems and operating systems other than the one under the tests."""

import errno
import fcntl
import os
import subprocess
import sys
import threading

import pytest

from attn_research import UserError
from attn_research.core.files import building
from attn_research.training import process
from tests.support import environment, wait_until


def without_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


def build(folder):
    with building(folder) as scratch:
        (scratch / "text").touch()


def test_a_marker_left_by_another_node_is_named_and_deleting_it_is_the_way_out(
    tmp_path, monkeypatch, caplog
):
    without_flock(monkeypatch, errno.ENOSYS)
    (marker := tmp_path / ".data.lock").write_text("1234\nanother-node\n")
    (builder := threading.Thread(target=build, args=[tmp_path / "data"], daemon=True)).start()
    wait_until(lambda: "delete that file" in caplog.text or not builder.is_alive())
    assert f"{marker} is taken" in caplog.text
    assert not (tmp_path / "data").exists()
    marker.unlink()
    builder.join()
    assert (tmp_path / "data/text").exists()


def test_a_file_system_that_refuses_locks_is_named(tmp_path, monkeypatch):
    without_flock(monkeypatch, errno.ENOLCK)
    with pytest.raises(UserError, match=r"cannot lock .*\.data\.lock, as its file system has no"):
        build(tmp_path / "data")


def test_windows_is_pointed_to_wsl_before_anything_is_built(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="use WSL"):
        patch.setattr(sys, "platform", "win32")
        build(tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_without_affinity_a_worker_still_keeps_to_its_share_of_the_cores():
    program = """
import os, sys
del os.sched_setaffinity, os.sched_getaffinity
from attn_research.training import process
process.confine_to(range(int(sys.argv[1])))
import jax, psutil
jax.devices()
print(len(process.usable_cores()), psutil.Process().num_threads())
"""
    few, many = (
        subprocess.check_output([sys.executable, "-c", program, n], env=environment()).split()
        for n in ("1", "9")
    )
    assert (int(few[0]), int(many[0])) == (1, 9)
    assert int(many[1]) >= int(few[1]) + 8


def test_a_newer_xla_is_given_only_the_flags_that_it_knows(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTN_CACHE", str(tmp_path))
    monkeypatch.setattr(process, "_KNOWN_UP_TO", (0,))
    monkeypatch.setattr(process, "_is_known", process._is_known.__wrapped__)
    monkeypatch.setattr(process, "_has_cuda_plugin", lambda: True)
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_long_gone": 1}
    monkeypatch.setitem(process._QUICK_COMPILING, "gpu", options)
    monkeypatch.setenv("XLA_FLAGS", "")
    process.compile_quickly_for_gpus()
    assert os.environ["XLA_FLAGS"] == "--xla_gpu_autotune_level=0"
    monkeypatch.delattr(subprocess, "run")
    assert process._is_known("xla_gpu_autotune_level", 0)  # from the cache
