"""Every example in the docs runs, in order, in one folder for each page.

A Python block that starts with `# NAME.py` is saved under that name. A block after a comment
`<!-- needs ... -->` is only parsed, and a `text` block is output.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attn_research import RunConfig
from attn_research.cli.arguments import parser
from attn_research.core.specs.overrides import _paths
from tests.support import ROOT, environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- needs .*? -->\n)?```(\w+)\n((?s:.*?))```")


def examples(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [(kind, code) for needs, kind, code in blocks if not needs and kind != "text"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    for _, kind, code in BLOCK.findall(text):
        assert kind in ("sh", "python", "text")
        for line in re.findall(r"\battn (.*)", code.replace("\\\n", "") if kind == "sh" else ""):
            parser().parse_args(shlex.split(line, comments=True))
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


def test_every_config_field_is_documented():
    text = (ROOT / "docs/config.md").read_text("utf-8")
    leaves = [path for path in _paths(RunConfig(), "") if "." in path]
    assert [path for path in leaves if f"`{path}`" not in text] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, run, tmp_path):
    shutil.copytree(run, tmp_path / "runs/base")
    env, program = environment(XLA_FLAGS=""), ""
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"

    def execute(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    for kind, code in examples(page):
        if kind == "sh":
            execute("bash", "-eo", "pipefail", "-c", code)
        elif named := re.match(r"# (\w+\.py)\n", code):
            assert code.count("\n") <= 30
            (tmp_path / named[1]).write_text(code, "utf-8")
        else:
            program += code
    if program:
        execute(sys.executable, "-c", program)
    if page.name == "layers.md":
        assert "LearnedSharpness" in (tmp_path / "runs/sharpness/report.html").read_text("utf-8")
        variant = tmp_path / "sharpness.py"
        variant.write_text(variant.read_text().replace("jnp.exp(", "jnp.exp2("))
        with pytest.raises(AssertionError, match="cross_kernel has been edited"):
            execute("bash", "-c", re.search("attn sweep .*", page.read_text("utf-8"))[0])
