"""Each notebook from top to bottom, in a real kernel, with a tiny model in its SETTINGS."""

import importlib.metadata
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

from tests.support import (
    LONG,
    ROOT,
    SMALL_LANGUAGE_MODEL,
    TINY,
    environment,
    logged,
    record_of,
    table,
    wait_until,
)

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
IDEA, TABLE3 = ROOT / "notebooks/0_idea_to_verdict.ipynb", ROOT / "notebooks/2_table3.ipynb"
ARRAYS = ROOT / "notebooks/5_arrays.ipynb"
OTHERS = [path for path in NOTEBOOKS if path not in (IDEA, TABLE3, ARRAYS)]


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


def test_the_notebooks_start_alike():
    for text in ("def package_source", "DOCTOR ="):
        assert len({cell_with(text, path) for path in NOTEBOOKS}) == 1


def first_cell(*, importable=(), pip_says=""):
    """What it has pip install, if anything."""
    result = SimpleNamespace(returncode=bool(pip_says), stderr=pip_says)
    with (
        mock.patch("importlib.util.find_spec", lambda name: name in importable),
        mock.patch("subprocess.run", return_value=result) as run,
    ):
        exec(cell_with("def package_source"), {})
    if run.called:
        *_, pins, source = run.call_args.args[0]
        assert f"jax=={importlib.metadata.version('jax')}" in pins.read_text().split()
        return Path(source.removesuffix("[frames]"))


@pytest.fixture
def colab(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setitem(sys.modules, "google.colab", module := mock.Mock())
    return module


def test_the_first_cell_takes_what_is_installed_or_the_clone_that_it_is_in(colab, monkeypatch):
    assert first_cell(importable=["attn_research", "sacremoses"]) is None
    monkeypatch.chdir(ROOT / "notebooks")
    assert first_cell() == first_cell(importable=["attn_research"]) == ROOT.resolve()
    with pytest.raises(RuntimeError, match="no room"):
        first_cell(pip_says="no room")
    assert not colab.files.upload.called


@pytest.mark.parametrize("name", ["attn_research-1-py3-none-any.whl", "attn-research-main.zip"])
def test_on_colab_the_first_cell_asks_for_an_upload_once(name, colab, tmp_path):
    colab.files.upload.side_effect = lambda: {name: Path(name).write_bytes(b"")}
    assert first_cell() == first_cell() == tmp_path / name
    assert colab.files.upload.call_count == 1


def test_with_nothing_to_install_the_first_cell_says_what_it_needs(colab):
    colab.files.upload.return_value = {"notes.txt": b""}
    with pytest.raises(RuntimeError, match="put a wheel or zip"):
        first_cell()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stops_at_a_failing_doctor_before_it_starts_jax(path, tmp_path, capsys):
    cells = [cell.source for cell in nbformat.read(path, 4).cells]
    assert cells.index(cell_with("DOCTOR =", path)) < cells.index(cell_with("import jax\n", path))
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "failed: $*$FORCE_COLOR"; exit 1')
    python.chmod(0o755)
    names = {"sys": SimpleNamespace(executable=python, modules={}), "subprocess": subprocess}
    names["os"] = SimpleNamespace(environ={"FORCE_COLOR": "1"})
    with pytest.raises(RuntimeError, match="a check failed"):
        exec(cell_with("DOCTOR =", path), names)
    assert capsys.readouterr().out == "failed: -m attn_research doctor\n"


@pytest.mark.parametrize("kaggle", [False, True])
def test_drive_is_for_colab_alone_and_is_flushed_even_after_a_stop(kaggle, colab, monkeypatch):
    monkeypatch.setattr("attn_research.run_sweep", mock.Mock(side_effect=KeyboardInterrupt))
    if kaggle:
        monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    names = {"SCALE": "demo"}
    cells = [cell_with(text) for text in ("def package_source", "home =", "run_sweep(")]
    with pytest.raises(KeyboardInterrupt):
        exec("\n".join(cells), names)
    calls = [call[0] for call in colab.drive.method_calls]
    assert calls == ([] if kaggle else ["mount", "flush_and_unmount", "mount"])


def cells_of(path, settings, options=""):
    """`options` are added to the call that trains."""
    cells = nbformat.read(path, 4).cells
    chosen = {"SETTINGS": settings, "ROWS": ["base"], "SEEDS": 1, "DOCTOR": False, "LANES": 2}
    for cell in cells:
        for name, value in chosen.items():
            cell.source = re.sub(f"(?m)^{name} = .*", f"{name} = {value!r}", cell.source)
        cell.source = cell.source.replace(" settings=", f" {options} settings=")
    return cells


def client_for(*notebooks):
    """One kernel, which forgets its names between notebooks but keeps what it has compiled."""
    cells = [x for each in notebooks for x in (*each, nbformat.v4.new_code_cell("%reset -f"))]
    (notebook := nbformat.v4.new_notebook()).cells.extend(cells)
    return nbclient.NotebookClient(notebook, timeout=600)


def execute(client, folder):
    client.execute(cwd=str(folder), env=environment())


def assert_shows_results(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert re.search("so the (scale is demo|setting is brief)", outputs[0].text)
    assert [x for x in outputs if "image/png" in x.get("data", {}) or "<iframe" in str(x)]


@pytest.mark.slow
def test_the_notebooks_run_and_an_idea_gets_a_verdict_from_lanes(corpus, tmp_path):
    data = {"data.source": str(corpus)}
    notebooks = [
        cells_of(IDEA, SMALL_LANGUAGE_MODEL | data, "workers=0, max_seeds=2,"),  # as on a TPU
        *(cells_of(path, TINY | data, "workers=0,") for path in OTHERS),
        cells_of(ARRAYS, {"train.steps": 30, "model.layers": 1}, "workers=0, max_seeds=2,"),
    ]
    execute(client_for(*notebooks), tmp_path)
    for cells in notebooks:
        assert_shows_results(cells)
    [line] = table(tmp_path / "runs/idea-brief/differences.csv")
    assert line["row"] == "bilinear" and line["verdict"]
    lines = table(tmp_path / "runs/sensors-brief/differences.csv")
    assert (lines[0]["row"], lines[0]["metric"], lines[0]["seeds"]) == ("one head", "mse", "2")
    record = record_of(tmp_path / "runs/idea-brief/runs/bilinear/seed-0")
    assert record["environments"][0]["lanes"] == 2


@pytest.mark.slow
def test_the_table_continues_after_its_kernel_is_killed(corpus, tmp_path):
    settings = LONG | {"data.source": str(corpus)}
    client = client_for(cells_of(TABLE3, settings))
    run = tmp_path / "runs/table3-demo/runs/base/seed-0"

    def kill_after_a_save():
        wait_until(lambda: list(run.glob("checkpoints/*/manifest.json")))
        client.km.provisioner.process.kill()

    threading.Thread(target=kill_after_a_save, daemon=True).start()
    with pytest.raises(nbclient.exceptions.DeadKernelError):
        execute(client, tmp_path)
    assert record_of(run)["status"] == "running"
    execute(client_for(cells := cells_of(TABLE3, settings)), tmp_path)
    assert_shows_results(cells)
    assert record_of(run)["status"] == "done"
    assert logged(run, "step") == [[step] for step in range(1, 201)]
    assert "resuming" in (run / "log.txt").read_text()
