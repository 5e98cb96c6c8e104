"""Each notebook from top to bottom, in a real kernel, with a tiny model in its SETTINGS."""

import re

import nbclient
import nbformat
import pytest

from tests.support import ROOT, TINY, environment

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_output_and_uses_only_public_modules(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    modules = {
        name for cell in cells for name in re.findall(r"from attn_research(\S*)", cell.source)
    }
    assert modules <= {"", ".layers", ".analysis", ".testing"}


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, corpus, tmp_path):
    notebook = nbformat.read(path, 4)
    values = {"SETTINGS": TINY | {"data.source": str(corpus)}, "ROWS": ["base"], "SEEDS": 1}
    for cell in notebook.cells:
        for name, value in values.items():
            cell.source = re.sub(f"(?m)^{name} = .*", f"{name} = {value!r}", cell.source)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path), env=environment())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "so the scale is demo" in outputs[0].text
    pictures = [x for x in outputs if "image/png" in x.get("data", {}) or "<iframe" in str(x)]
    assert pictures
