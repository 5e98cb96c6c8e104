"""Each notebook from top to bottom, in a real kernel, with a tiny model in its SETTINGS."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import nbclient
import nbformat
import pytest

from tests.support import ROOT, TINY, environment, logged, record_of, wait_until

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
TABLE3 = ROOT / "notebooks/2_table3.ipynb"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_output_and_uses_only_public_modules(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    modules = {
        name for cell in cells for name in re.findall(r"from attn_research(\S*)", cell.source)
    }
    assert modules <= {"", ".layers", ".analysis", ".testing"}


def cell_with(text, path=TABLE3):
    [source] = [cell.source for cell in nbformat.read(path, 4).cells if text in cell.source]
    return source


@pytest.mark.parametrize("beside", ["attn_research-1-py3-none-any.whl", None])
def test_the_first_cell_finds_a_wheel_or_asks_once(beside, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / (beside or "other.whl")).touch()
    ask = mock.Mock(return_value="git+URL ")
    with (
        mock.patch("importlib.util.find_spec", lambda _: None),
        mock.patch("subprocess.run") as run,
    ):
        exec(cell_with("SOURCE ="), {"input": ask})
    assert run.call_args.args[0][-1] == (str(tmp_path / beside) if beside else "git+URL")
    assert ask.call_count == (beside is None)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stops_at_a_failing_doctor_before_it_starts_jax(path, tmp_path, capsys):
    cells = [cell.source for cell in nbformat.read(path, 4).cells]
    assert cells.index(cell_with("DOCTOR =", path)) < cells.index(cell_with("import jax\n", path))
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "failed: $*"; exit 1')
    python.chmod(0o755)
    names = {"sys": SimpleNamespace(executable=python, modules={}), "subprocess": subprocess}
    with pytest.raises(RuntimeError, match="a check failed"):
        exec(cell_with("DOCTOR =", path), names)
    assert capsys.readouterr().out == "failed: -m attn_research doctor\n"


@pytest.mark.parametrize("kaggle", [False, True])
def test_drive_is_for_colab_alone_and_is_flushed_even_after_a_stop(kaggle, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab", colab := mock.Mock())
    monkeypatch.setattr("attn_research.run_sweep", mock.Mock(side_effect=KeyboardInterrupt))
    if kaggle:
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    names = {"sys": sys, "os": os, "Path": Path, "SCALE": "demo"}
    with pytest.raises(KeyboardInterrupt):
        exec(cell_with("on_colab =") + "\n" + cell_with("run_sweep("), names)
    calls = [call[0] for call in colab.drive.method_calls]
    assert calls == ([] if kaggle else ["mount", "flush_and_unmount", "mount"])


def client_for(path, settings):
    notebook = nbformat.read(path, 4)
    chosen = {"SETTINGS": settings, "ROWS": ["base"], "SEEDS": 1, "DOCTOR": False}
    for cell in notebook.cells:
        for name, value in chosen.items():
            cell.source = re.sub(f"(?m)^{name} = .*", f"{name} = {value!r}", cell.source)
    return nbclient.NotebookClient(notebook, timeout=600)


def execute(client, folder):
    client.execute(cwd=str(folder), env=environment())
    outputs = [output for cell in client.nb.cells for output in cell.get("outputs", [])]
    assert "so the scale is demo" in outputs[0].text
    assert [x for x in outputs if "image/png" in x.get("data", {}) or "<iframe" in str(x)]


@pytest.mark.slow
@pytest.mark.parametrize("path", [x for x in NOTEBOOKS if x != TABLE3], ids=lambda path: path.stem)
def test_a_notebook_runs(path, corpus, tmp_path):
    execute(client_for(path, TINY | {"data.source": str(corpus)}), tmp_path)


@pytest.mark.slow
def test_the_table_continues_after_its_kernel_is_killed(corpus, tmp_path):
    settings = TINY | {"data.source": str(corpus), "train.steps": 600}
    settings |= {"train.checkpoint_every": 200, "train.evaluate_every": 600}
    client, run = client_for(TABLE3, settings), tmp_path / "runs/table3-demo/runs/base/seed-0"

    def kill_after_a_save():
        wait_until(lambda: list(run.glob("checkpoints/*/manifest.json")))
        client.km.provisioner.process.kill()

    threading.Thread(target=kill_after_a_save, daemon=True).start()
    with pytest.raises(nbclient.exceptions.DeadKernelError):
        execute(client, tmp_path)
    assert record_of(run)["status"] == "running"
    execute(client_for(TABLE3, settings), tmp_path)
    assert record_of(run)["status"] == "done"
    assert logged(run, "step") == [[step] for step in range(3, 601, 3)]
    assert "resuming" in (run / "log.txt").read_text()
