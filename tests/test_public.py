"""What the manual teaches still works. `tests/stored/public.txt` lists it, in these forms:

| A line such as | Says that |
|---|---|
| `attn_research.layers.Sizes.heads` | the name, field or method exists |
| `attn_research.layers.Places.of(x, lengths=)` | `x` comes first, and `lengths` is a keyword |
| `--set model.heads` | the config has that path |
| `--set model.pre_norm=true` | that setting changes the config |
| `attn report --out --split` | the command has those flags |

A new thing needs no line. A line goes only with an upgrade step in the changelog.
"""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import json
import re

import pytest

from attn_research import ModelConfig, RunConfig, UserError, override
from attn_research.cli.main import main
from attn_research.layers import BlockConfig
from tests.support import PAGES, ROOT

LISTED = (ROOT / "tests/stored/public.txt").read_text("utf-8").splitlines()
MODULE = r"attn_research(?:\.(?:layers|parts|analysis|testing))?"
NAME = re.compile(rf"({MODULE})\.(\w+)(?:\.(\w+))?(?:\((.+)\))?")


def has_field(owner, name):
    """Declared, or set by its constructor."""
    declared = {x for base in owner.__mro__ for x in vars(base).get("__annotations__", ())}
    return name in declared or bool(re.search(rf"self\.{name}\b.* = ", inspect.getsource(owner)))


def check_name(line):
    module, name, member, arguments = NAME.fullmatch(line).groups()
    module = importlib.import_module(module)
    assert name in module.__all__
    value = getattr(module, name)
    if member and not hasattr(value, member):
        assert has_field(value, member) and not arguments
    elif arguments:
        words = arguments.split(", ")
        signature = inspect.signature(getattr(value, member) if member else value)
        leading = [x for x in words if not x.endswith("=")]
        assert [x for x in signature.parameters if x != "self"][: len(leading)] == leading
        assert {x.removesuffix("=") for x in words} <= set(signature.parameters)
        signature.bind_partial(*leading, **{x[:-1]: None for x in words if x.endswith("=")})


def check_setting(line):
    base, (path, _, text) = RunConfig(), line.removeprefix("--set ").partition("=")
    if text:
        assert override(base, {path: text == "true" or text}) != base
        assert main(["plan", "table3", "--rows", "base", *line.split()]) == 0
    else:
        assert override(base, {path: functools.reduce(getattr, path.split("."), base)}) == base


def check_command(line, capsys):
    _, command, *flags = line.split()
    capsys.readouterr()
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
    usage = capsys.readouterr().out.split("\n\n")[0]
    assert usage.startswith(f"usage: attn {command}")
    assert set(flags) <= set(re.findall(r"--[\w-]+", usage))


def works(line, capsys):
    try:
        if line.startswith("attn "):
            check_command(line, capsys)
        else:
            (check_setting if line.startswith("--set ") else check_name)(line)
    except (AssertionError, AttributeError, TypeError, UserError):
        return False
    return True


def code_in(page):
    """The words that a page or a notebook sets as code."""
    text = page.read_text("utf-8")
    if page.suffix == ".ipynb":
        cells = (
            (x["cell_type"] == "code", "".join(x["source"])) for x in json.loads(text)["cells"]
        )
        text = "\n".join(f"```\n{source}```" if is_code else source for is_code, source in cells)
    code = " ".join(map("".join, re.findall(r"(?s)```\w*\n(.*?)```|`([^`]+)`", text)))
    return {x for form in (r"\w+", r"--[\w-]+", r"[\w.]+") for x in re.findall(form, code)}


@functools.cache
def pages():
    found = [*PAGES, *ROOT.glob("notebooks/*.ipynb")]
    return [code_in(page) for page in found]


def is_taught(line):
    """An argument must be on a page with what takes it."""
    if found := NAME.fullmatch(line):
        owner = found[2] if found[3] in (None, "__call__") else found[3]
        groups = [{owner}, *({owner, x} for x in re.findall(r"\w+", found[4] or ""))]
    else:
        groups = [{word.partition("=")[0]} for word in line.split()]
    return all(any(group <= page for page in pages()) for group in groups)


def test_each_listed_line_works(capsys):
    assert [line for line in LISTED if not works(line, capsys)] == []


def test_each_listed_line_is_on_a_page():
    assert [line for line in LISTED if not is_taught(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "attn_research.trainer",
        "attn_research.layers.Sizes.hedas",
        "attn_research.layers.Mask.allows(query, clue)",
        "attn_research.compare(most_seeds=)",
        "--set model.hedas",
        "--set model.post_norm=true",
        "attn report --out --splat",
        "attn repert",
    ],
)
def test_a_line_that_is_wrong_is_caught(line, capsys):
    assert not works(line, capsys)
    assert not is_taught(line)


def test_arguments_in_another_order_are_caught(capsys):
    assert not works("attn_research.layers.Mask.allows(key, query)", capsys)


@pytest.mark.parametrize(
    ("name", "value"),
    [("pre_norm", True), ("norm", "rms"), ("activation", "gelu"), ("gated", True)],
)
def test_a_constructor_takes_the_shorthand_that_override_does(name, value):
    model, block = ModelConfig(**{name: value}), BlockConfig(**{name: value})
    assert model == override(RunConfig(), {f"model.{name}": value}).model != ModelConfig()
    assert block != BlockConfig()
    assert all(getattr(model, x.name) == getattr(block, x.name) for x in dataclasses.fields(block))
