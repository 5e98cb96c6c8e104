"""Every example in the docs runs, in order, in one folder for each page.

A Python block that starts with `# NAME.py` is saved under that name. A block after a comment
`<!-- needs ... -->` is planned as `tests/examples.py` says, and a `text` block is output.
"""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attn_research import RunConfig, UserError
from attn_research.cli.arguments import parser
from tests.examples import BLOCK, file_name, furnish, stop_before_data, try_python, try_shell
from tests.support import PAGES, ROOT, environment

OPTIMISED = "sweeps.md"  # its examples train, decode and score with a user's compiler settings
TRAINS = r"\battn (?:compare|screen|sweep|train|prepare|report|export) "


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page, *, dear=False):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [(kind, code) for needs, kind, code in blocks if bool(needs) == dear and kind != "text"]


@pytest.fixture
def planning(tmp_path, monkeypatch):
    furnish(tmp_path, PAGES)
    monkeypatch.chdir(tmp_path)
    stop_before_data(monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    for _, kind, code in BLOCK.findall(text):
        assert kind in ("sh", "python", "text")
        for line in re.findall(r"\battn (.*)", code.replace("\\\n", "") if kind == "sh" else ""):
            parser().parse_args(shlex.split(line, comments=True))
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


def test_a_page_trains_with_optimised_code():
    assert any(re.search("attn train ", code) for _, code in examples(ROOT / "docs" / OPTIMISED))


def test_every_config_field_is_documented():
    text, config = (ROOT / "docs/reference/config.md").read_text("utf-8"), RunConfig()
    sections = ("model", "task", "data", "optimizer", "train", "decode")
    paths = [x.name for x in dataclasses.fields(config) if x.name not in sections]
    paths += [f"{x}.{y.name}" for x in sections for y in dataclasses.fields(getattr(config, x))]
    assert [path for path in paths if f"`{path}`" not in text] == []


@pytest.mark.parametrize("page", [x for x in PAGES if examples(x, dear=True)], ids=name_of)
def test_examples_that_need_time_or_data_are_planned(page, planning, monkeypatch):
    program = ""
    for kind, code in examples(page, dear=True):
        if kind == "sh":
            assert try_shell(code, monkeypatch) >= len(re.findall(TRAINS, code))
        else:
            program += code
    if "report.frame(" in program:
        pytest.importorskip("pandas")
    assert try_python(program) == bool(re.search(r"\b(compare|screen|run_sweep|train)\(", program))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("attn compare swiglue", "swiglue"),
        ("attn compare swiglu --set model.layer=1", "model.layer"),
        ("attn compare swiglu --scale tiny", "tiny"),
        ("attn compare swiglu --sizes 0.001", "0.001"),
        ("attn compare idea.py:YourPart", "YourPart"),
        ("attn sweep table3 --rows base,A-h2", "A-h2"),
        ("attn sweep table5", "table5"),
        ("attn train --sweep modern --row lama --out x", "lama"),
        ("attn report runs/quick --split test --code fadin.py", "fadin.py"),
        ("attn report experiments/results/modern", "does not exist"),
        ("make test-quick", "unknown target"),
        ('pip install ".[cuda11]"', "unknown extra"),
        ("python -m benchmarks.sped", "does not exist"),
        ("python -m benchmarks.speed --part train-mini", "unknown flag"),
    ],
)
def test_a_wrong_command_is_caught(code, cause, planning, monkeypatch, capsys):
    with pytest.raises(AssertionError) as caught:
        try_shell(code, monkeypatch)
    assert cause in (capsys.readouterr().err if "exits" in str(caught.value) else str(caught.value))


@pytest.mark.parametrize(
    ("code", "error", "cause"),
    [
        ("print(1", SyntaxError, "never closed"),
        ("import transformers\nprint(tokeniser)", AssertionError, "tokeniser"),
        ("from attn_research import contrast", ImportError, "contrast"),
        ("import attn_research as a\na.compare('swiglu', seeds=3)", TypeError, "seeds"),
        ("import attn_research as a\na.compare({'a': {'model.deep': 6}})", UserError, "model.deep"),
    ],
)
def test_a_wrong_program_is_caught(code, error, cause, planning):
    with pytest.raises(error, match=cause):
        try_python(code)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name_of)
def test_examples_run(page, run, tmp_path):
    shutil.copytree(run, tmp_path / "runs/base")
    env, program = environment(**({"XLA_FLAGS": ""} if page.name == OPTIMISED else {})), ""
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"

    def execute(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    for kind, code in examples(page):
        if kind == "sh":
            execute("bash", "-eo", "pipefail", "-c", code)
        elif name := file_name(kind, code):
            assert code.count("\n") <= 30
            (tmp_path / name).write_text(code, "utf-8")
        else:
            program += code
    if program:
        execute(sys.executable, "-c", program)
    if name_of(page) == "docs/parts.md":
        assert "LearnedSharpness" in (tmp_path / "runs/sharpness/report.html").read_text("utf-8")
        variant = tmp_path / "sharpness.py"
        variant.write_text(variant.read_text().replace("jnp.exp(", "jnp.exp2("))
        with pytest.raises(AssertionError, match="cross_kernel has been edited"):
            execute("bash", "-c", re.search("attn sweep .*", page.read_text("utf-8"))[0])
