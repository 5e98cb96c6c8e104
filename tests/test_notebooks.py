"""Each notebook from top to bottom, in a real kernel, with a tiny model in its SETTINGS."""

import re
import threading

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


def client_for(path, settings):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        for name, value in {"SETTINGS": settings, "ROWS": ["base"], "SEEDS": 1}.items():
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
